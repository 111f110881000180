"""A clue is one way in which theft shows. Each is weighed for every day that theft may have begun."""

from typing import NamedTuple

import numpy as np

from marl_grid.core.arrays import Floats, Ints
from marl_grid.core.jit import compiled

NONE = -30.0  # the log odds where a clue has nothing to go on
# Before any evidence: few homes steal, and the best of many start days is taken.
PRIOR = -9.0
_SURE = 4.0  # standard errors, beyond which errors are no longer taken to be normal
_OVERLAP = 1.4  # neighbouring steps share a reading, which adds to their sum's variance


class Clue(NamedTuple):
    odds: Floats  # log odds of theft, for each meter
    since: Ints  # the likeliest first day of it


class Doubt(NamedTuple):
    """Errors that more days don't shrink."""

    correlation: float  # that honest homes reach, since people keep the same hours
    slope: float = 0.0  # in kWh a reported kWh: meters' tolerance, and each home's own losses


def products(lead: Floats, follower: Floats, scale: Floats | None = None) -> Floats:
    """Each day's sums for asking whether one series follows another, (..., days, 4).

    They are the products, their squares, their number, and the products with `scale`, which
    `follower` would equal at a slope of 1.
    """
    each = lead * follower
    sums = each.sum(axis=-1), np.vecdot(each, each), np.count_nonzero(each, axis=-1)
    unit = np.zeros_like(sums[0]) if scale is None else np.vecdot(lead, scale)
    return np.stack([*sums, unit], axis=-1, dtype=np.float32)


def both_ways(sums: Floats, doubt: Doubt) -> tuple[Clue, Clue]:
    """That the products have been above 0 since some day, and that they have been below it."""
    rows = np.ascontiguousarray(sums).reshape(-1, *sums.shape[-2:])
    errors, since = (part.reshape(2, *sums.shape[:-2]) for part in _scan(rows, *doubt))
    normal = np.minimum(errors, _SURE)
    odds = PRIOR + normal * (errors - normal / 2)
    return Clue(odds[0], since[0]), Clue(odds[1], since[1])


def median(values: Floats, axis: int) -> Floats:
    """Without NaN, and much faster than NumPy's. The axis is kept."""
    count = np.isfinite(values).sum(axis=axis, keepdims=True)
    return np.take_along_axis(np.sort(values, axis=axis), np.maximum(count - 1, 0) // 2, axis)


@compiled
def _scan(sums: Floats, correlation: float, slope: float) -> tuple[Floats, Ints]:
    """The most standard errors that a sum to the last day reaches, and its likeliest start."""
    found, since = np.zeros((2, len(sums))), np.zeros((2, len(sums)), np.int64)
    likeliest = np.zeros((2, len(sums)))
    for row in range(len(sums)):
        total = squares = count = unit = 0.0
        for day in range(sums.shape[1] - 1, -1, -1):
            total, squares = total + sums[row, day, 0], squares + sums[row, day, 1]
            count, unit = count + sums[row, day, 2], unit + sums[row, day, 3]
            if squares <= 0:
                continue
            side, variance = int(total < 0), _OVERLAP * squares
            lasting = variance * count * correlation**2 + (slope * unit) ** 2
            found[side, row] = max(found[side, row], abs(total) / np.sqrt(variance + lasting))
            fit = total**2 / variance
            if not day:  # "all along" is one story, and a later start is one of many
                fit = 1.02 * fit + 4
            if fit >= likeliest[side, row]:
                likeliest[side, row], since[side, row] = fit, day
    return found, since
