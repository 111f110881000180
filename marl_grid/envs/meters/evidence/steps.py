"""Steps from one interval to the next. Neighbours' levels rise and fall together, but their steps
are their own, so a step that shows elsewhere says whose it is."""

import numpy as np

from marl_grid.core.arrays import Bools, Floats

_SEASON = 28  # days over which a home's daily routine is taken to stay the same
LEAST_INTERVALS = 12  # in a day


def night(intervals: int, dusk: int = 20, dawn: int = 6) -> Bools:
    """The intervals between these hours, in which solar panels change little."""
    hours = np.arange(intervals) * 24 / intervals
    return (hours < dawn) | (hours >= dusk)


def steps(values: Floats) -> Floats:
    """Along the last axis, and 0 where either end is missing."""
    found = np.diff(values)
    found[np.isnan(found)] = 0
    return found


def surprises(moves: Floats, routine: Floats | None) -> tuple[Floats, Floats]:
    """Steps (..., days, intervals) less those of the daily routine, with large ones damped.

    Without a `routine` it is learned from these days, and the latest is returned.
    """
    if routine is None:
        parts = np.array_split(moves, max(moves.shape[-2] // _SEASON, 1), axis=-2)
        routines = [part.mean(axis=-2, keepdims=True) for part in parts]
        found = np.concatenate([p - r for p, r in zip(parts, routines, strict=True)], axis=-2)
        routine = routines[-1]
    else:
        found = moves - routine
    found *= moves != 0  # a missing or stuck reading is no news
    size = np.abs(found)
    usual = 3 * size.mean(axis=-1, keepdims=True) + np.float32(1e-9)
    return found * (usual / (usual + size)), routine
