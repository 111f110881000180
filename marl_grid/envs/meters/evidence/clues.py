"""A clue is one way in which theft shows. It is weighed for each day that theft may have begun."""

from functools import partial
from typing import NamedTuple

import numpy as np

from marl_grid.core.arrays import Array, Floats, Ints
from marl_grid.core.jit import compiled

NONE = -30.0  # the log odds where a clue has nothing to go on
# Before any evidence: few homes steal, and the best of many start days is taken.
_PRIOR = -9.0
_MONTH = 30  # days
_SURE = 4.0  # standard errors, beyond which errors are no longer taken to be normal
OVERLAP = 1.4  # neighbouring steps share a reading, which adds to their sum's variance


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
    # People's hours agree more over longer intervals, so those count as several half-hours.
    count = np.count_nonzero(each, axis=-1) * max(47 / each.shape[-1], 1)
    sums = each.sum(axis=-1), np.vecdot(each, each), count
    unit = np.zeros_like(sums[0]) if scale is None else np.vecdot(lead, scale)
    return np.stack([*sums, unit], axis=-1, dtype=np.float32)


def both_ways(sums: Floats, doubt: Doubt) -> tuple[Clue, Clue]:
    """That the products have been above 0 since some day, and that they have been below it."""
    rows = np.ascontiguousarray(sums).reshape(-1, *sums.shape[-2:])
    errors, since = _scan(rows, *doubt)
    for end in range(rows.shape[1] - _MONTH, _MONTH - 1, -_MONTH):  # the theft may have stopped
        earlier, start = _scan(np.ascontiguousarray(rows[:, :end]), *doubt)
        since = np.where(better := earlier - 0.5 > errors, start, since)
        errors = np.where(better, earlier - 0.5, errors)
    errors, since = (part.reshape(2, *sums.shape[:-2]) for part in (errors, since))
    return Clue(log_odds(errors[0]), since[0]), Clue(log_odds(errors[1]), since[1])


def log_odds(errors: Floats) -> Floats:
    normal = np.minimum(errors, _SURE)
    return _PRIOR + normal * (errors - normal / 2)


def of_homes(values: Array, homes: Ints) -> Array:
    """The values of these homes of each feeder. Both begin with (episodes, feeders, homes)."""
    return values[(*np.indices(homes.shape, sparse=True)[:2], homes)]


def median(values: Floats, axis: int) -> Floats:
    """Without NaN, and much faster than NumPy's. The axis is kept."""
    count = np.isfinite(values).sum(axis=axis, keepdims=True)
    return np.take_along_axis(np.sort(values, axis=axis), np.maximum(count - 1, 0) // 2, axis)


@partial(compiled, error_model="numpy")
def _scan(sums: Floats, correlation: float, slope: float) -> tuple[Floats, Ints]:
    """The most standard errors that a sum to the last day reaches, and its likeliest start."""
    found, since = np.zeros((2, len(sums))), np.zeros((2, len(sums)), np.int64)
    for row in range(len(sums)):
        total = variance = count = unit = highest = lowest = above = below = 0.0
        rise = fall = 0
        for day in range(sums.shape[1] - 1, -1, -1):
            if not sums[row, day, 2]:
                continue
            total, variance = total + sums[row, day, 0], variance + OVERLAP * sums[row, day, 1]
            count, unit = count + sums[row, day, 2], unit + sums[row, day, 3]
            lasting, square = (
                variance * count * correlation**2 + (slope * unit) ** 2,
                total * abs(total),
            )
            errors, fit = square / (variance + lasting + 1e-30), square / (variance + 1e-30)
            highest, lowest = max(highest, errors), min(lowest, errors)
            if not day:  # "all along" is one story, and a later start is one of many
                fit = 1.02 * fit + 4 * np.sign(fit)
            rise, fall = day if fit >= above else rise, day if fit <= below else fall
            above, below = max(above, fit), min(below, fit)
        found[0, row], found[1, row], since[0, row], since[1, row] = highest, -lowest, rise, fall
    return np.sqrt(found), since
