"""Images for `hailomz --calib-path`, which applies the network's recipe to them once more."""

from itertools import count
from typing import Any

import numpy as np

from calibkit.preprocess.feed import to_picture, to_sample
from calibkit.preprocess.geometry import Photo, central_margin, square_side
from calibkit.spec import Array, InputSpec, Recipe, Size

_NOT_UNDOABLE = ("fast_depth", "espcn", "affine", "affine_box", "affine_box_udp")


def needs_whole_photo(recipe: Recipe) -> bool:
    """True if no finished picture survives the recipe, so that the photo itself has to be written."""
    return recipe.method in _NOT_UNDOABLE


def with_margin(picture: Array, recipe: Recipe) -> Array:
    """The picture inside exactly the margin that the recipe crops away, so that nothing is resampled."""
    size_hw: Size = (picture.shape[0], picture.shape[1])
    if recipe.method == "crop":
        outer = [recipe.short_side or max(size_hw)] * 2
    elif recipe.method == "central_crop":
        outer = [next(n for n in count(side) if n - 2 * central_margin(n) == side) for side in size_hw]
    elif recipe.method == "square_crop":
        outer = [next(n for n in count(max(size_hw)) if square_side(n, size_hw) >= max(size_hw))] * 2
    else:
        return picture
    slack = [whole - side for whole, side in zip(outer, size_hw, strict=True)]
    before = [(extra + (recipe.method == "square_crop")) // 2 for extra in slack]
    return np.pad(
        picture, [*((first, extra - first) for first, extra in zip(before, slack, strict=True)), (0, 0)], "edge"
    )


def as_hailomz_feeds(photo: Photo, spec: InputSpec, recipe: Recipe, dtype: np.dtype[Any]) -> Array:
    """The sample that `hailomz` makes of an RGB image. It never swaps channels."""
    return to_sample(to_picture(photo, spec, recipe).picture, spec, dtype)
