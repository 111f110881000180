"""Meter-days as detectors take them, in the simulation and in `detect` alike."""

from typing import NamedTuple

import numpy as np

from marl_grid.core.arrays import Bools, Floats, Ints
from marl_grid.data.readings import Readings

MOST_MISSING = 0.25  # share of a day's readings
QUANTILES = (0.1, 0.5, 0.9)
STATISTICS = 1 + len(QUANTILES)


class Days(NamedTuple):
    """A row per usable meter-day, sorted by meter and date."""

    rows: Ints  # in the readings
    kwh: Floats  # (rows, intervals), with gaps filled
    missing: Floats  # share of the day that was filled


def usable_days(readings: Readings) -> Days:
    """Gaps are interpolated within their day. Days with large ones are left out."""
    missing = np.isnan(readings.kwh).mean(axis=1, dtype=np.float32)
    rows = np.flatnonzero(missing <= MOST_MISSING)
    kwh, places = readings.kwh[rows], np.arange(readings.kwh.shape[1])
    for row in np.flatnonzero(missing[rows]):
        known = ~np.isnan(kwh[row])
        kwh[row] = np.interp(places, places[known], kwh[row, known])
    return Days(rows, kwh, missing[rows])


def dead_days(kwh: Floats, total: Floats) -> Bools:
    """One value all day may be a fault or an empty home. Only its feeder can tell."""
    return (total == 0) | ((kwh.shape[-1] >= 24) & (kwh == kwh[..., :1]).all(axis=-1))


def quantile_ranks(intervals: int) -> list[int]:
    return [int(quantile * intervals) for quantile in QUANTILES]


def statistics(kwh: Floats) -> Floats:
    """What history keeps of a day: its mean reading, and its low, middle and high ones."""
    picked = np.sort(kwh, axis=-1).take(quantile_ranks(kwh.shape[-1]), axis=-1)
    return np.concatenate([kwh.mean(axis=-1, keepdims=True), picked], axis=-1)


def rounded(kwh: Floats, resolution: float) -> Floats:
    """As a meter shows it. Unrounded theft would give itself away by lying off this grid."""
    return (np.rint(kwh / np.float64(resolution)) * resolution).astype(np.float32)
