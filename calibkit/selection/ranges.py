"""`--select model`: a prefix whose activation ranges suit the pool, from one pass of the float model.

One outlier among the first samples widens a layer's range for every picture, while a range that is too narrow clips.
"""

import numpy as np

from calibkit.spec import Array

_STEPS = 255
CLIP_WEIGHT = 30.0
_SWEEPS = 3


def choose_prefix(ranges: Array, size: int) -> list[int]:
    """Positions of the samples to put first. `ranges` is (samples, tensors, 3): lowest, highest, number of values."""
    if len(ranges) <= size:
        return list(range(len(ranges)))
    # Each tensor has two ends, measured from 0, which a quantized range always includes.
    ends = np.nan_to_num(np.maximum(ranges[..., :2] * (-1, 1), 0), posinf=0)
    typical = np.median(ends.sum(axis=2), axis=0)
    ends = ends[:, typical > 0] / typical[typical > 0, None]
    values = ranges[0, typical > 0, 2]
    # What all samples would lose by clipping if a range ended where this sample's does. It falls as the end grows.
    clipping = np.stack([np.square(np.maximum(ends - own, 0)).mean(axis=0) for own in ends])
    clipping *= CLIP_WEIGHT * 12 * _STEPS**2 / values[:, None]

    def cost_with_each(chosen: list[int]) -> Array:
        """The error of all tensors, in units of typical rounding noise, if each sample in turn were added."""
        reach, clipped = ends[chosen].max(axis=0, initial=0), clipping[chosen].min(axis=0, initial=np.inf)
        error = np.square(np.maximum(ends, reach).sum(axis=2)) + np.minimum(clipping, clipped).sum(axis=2)
        cost: Array = np.log(error + 1e-12).sum(axis=1)
        cost[chosen] = np.inf
        return cost

    chosen: list[int] = []
    for _ in range(size):
        chosen.append(int(cost_with_each(chosen).argmin()))
    for _ in range(_SWEEPS * size):  # swap the oldest choice for the best one there is now
        chosen = chosen[1:]
        chosen.append(int(cost_with_each(chosen).argmin()))
    return sorted(chosen)
