"""`geometry`: was somebody else's set framed as the target's recipe frames it?"""

from collections.abc import Iterator

import numpy as np

from calibkit.checks.pictures import FLAT_CONTRAST
from calibkit.checks.survey import Survey
from calibkit.findings import Finding
from calibkit.spec import Array

_FEWEST_SAMPLES = 8
_PADDED_AT_LEAST, _MOST = 0.1, 0.5
_BAR_PIXELS, _PAD_LEVELS = 4, 3
_FILLS_THE_FRAME = ("stretch", "crop", "central_crop", "square_crop", "fast_depth")


def geometry(survey: Survey) -> Iterator[Finding]:
    recipe, traits = survey.spec.recipe, survey.traits
    pictures = traits["contrast"] >= FLAT_CONTRAST
    if recipe is None or pictures.sum() < _FEWEST_SAMPLES:
        return
    before, after = traits["top"] + traits["left"], traits["bottom"] + traits["right"]
    padded = (before + after >= _BAR_PIXELS) & pictures
    share = padded.sum() / pictures.sum()

    def finding(message: str, mask: Array, measured: float, threshold: float) -> Finding:
        fix = f"Rebuild the set with `calibkit build`, which applies {recipe}."
        return survey.roster.finding("geometry", "warning", message, fix, mask, measured, threshold)

    if recipe.method in _FILLS_THE_FRAME and share > _MOST:
        message = (
            f"{padded.sum()} of {len(padded)} samples have bars of padding, but the model expects a {recipe.method}."
        )
        yield finding(message, padded, share, _MOST)
    if not recipe.letterboxes:
        return
    if share < _PADDED_AT_LEAST:
        message = (
            f"Only {padded.sum()} of {len(padded)} samples have padding, but the model expects a letterbox. "
            "They were stretched or cropped, unless the photos have the network's own aspect ratio."
        )
        yield finding(message, pictures & ~padded, share, _PADDED_AT_LEAST)
        return
    wrong_value = padded & (np.abs(traits["pad"] - recipe.pad) > _PAD_LEVELS)
    if wrong_value.sum() > _MOST * padded.sum():
        value = np.median(traits["pad"][wrong_value])
        message = f"The padding has the value {value:.0f}, but the model expects {recipe.pad}."
        yield finding(message, wrong_value, wrong_value.sum() / padded.sum(), _MOST)
    wrong_side = padded & ((np.abs(before - after) if recipe.centred else before) > _BAR_PIXELS)
    if wrong_side.sum() > _MOST * padded.sum():
        expected = "on both sides, around a centred picture" if recipe.centred else "at the bottom and right only"
        message = f"In {wrong_side.sum()} samples the padding is on the wrong side: the model expects it {expected}."
        yield finding(message, wrong_side, wrong_side.sum() / padded.sum(), _MOST)
