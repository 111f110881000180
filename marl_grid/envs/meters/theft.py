"""What a thief can report in place of a true day. Arrays have a row per thief-day."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from marl_grid.core.arrays import Floats, Ints
from marl_grid.core.draws import Draws
from marl_grid.envs.meters.days import rounded
from marl_grid.envs.meters.households import Library

BETA = 0.1, 0.4  # the evasion paper's range
PERCENTS = 101


class Day(NamedTuple):
    kwh: Floats  # true readings, (rows, intervals)
    keep: Floats  # the share of them that it means to report, (rows, 1)
    beta: Floats  # (rows, 1)
    uniforms: Floats  # uniform numbers, (rows, intervals)
    past: Ints  # the rows of the home's own days that it has on record, (rows, days)


class Archive(NamedTuple):
    kwh: Floats  # all meter-days
    means: Floats
    library: Library


def _mean(day: Day) -> Floats:
    return day.kwh.mean(axis=1, keepdims=True)


def _jitter(day: Day) -> Floats:
    """Factors around `keep`. At 0.45 they are Jokar's, from 0.1 to 0.8."""
    return day.keep + np.minimum(day.keep * 7 / 9, 1 - day.keep) * (2 * day.uniforms - 1)


def _window(day: Day, archive: Archive) -> Floats:
    intervals = day.kwh.shape[1]
    since = (np.arange(intervals) - (day.uniforms[:, :1] * intervals).astype(int)) % intervals
    return day.kwh * (since >= np.rint((1 - day.keep) * intervals))


def _cap(day: Day, archive: Archive) -> Floats:
    rank = np.rint(day.keep * (day.kwh.shape[1] - 1)).astype(int)
    return np.minimum(day.kwh, np.take_along_axis(np.sort(day.kwh, axis=1), rank, axis=1))


def _peaks(day: Day, archive: Archive) -> Floats:
    base = day.kwh.min(axis=1, keepdims=True)
    return base + day.keep * (day.kwh - base)


def _replay(day: Day, archive: Archive) -> Floats:
    rows, kwh = archive.library
    # One of its neighbours in the library, so that the same day doesn't keep coming back.
    place = np.searchsorted(kwh, (day.keep * _mean(day))[:, 0].astype(kwh.dtype))
    place += (day.uniforms[:, 0] * max(1, len(rows) // 200)).astype(int)
    return archive.kwh[rows[np.minimum(place, len(rows) - 1)]]


def _repeat(day: Day, archive: Archive) -> Floats:
    nearest = np.abs(archive.means[day.past] - day.keep * _mean(day)).argmin(axis=1)
    return archive.kwh[day.past[np.arange(len(nearest)), nearest]]


def _bypass(day: Day, archive: Archive) -> Floats:
    """Whole appliances are wired round the meter: quiet readings stand in for some busy spells."""
    intervals, ordered = day.kwh.shape[1], np.sort(day.kwh, axis=1)
    quiet = (intervals + 1) // 2  # so many readings are at or below the median
    busy = day.kwh > ordered[:, quiet - 1, None]
    # A spell's fate is drawn at the quiet interval before it, or at the day's first.
    before = np.maximum.accumulate(np.arange(intervals) * ~busy, axis=1)
    hidden = busy & (np.take_along_axis(day.uniforms, before, axis=1) > day.keep)
    picks = (day.uniforms * 2**20 % 1 * quiet).astype(int)  # from digits that decided nothing
    return np.where(hidden, np.take_along_axis(ordered, picks, axis=1), day.kwh)


SHAPES: dict[str, Callable[[Day, Archive], Floats]] = {
    "scale": lambda day, _: day.keep * day.kwh,
    "window": _window,
    "jitter": lambda day, _: _jitter(day) * day.kwh,
    "noisy_mean": lambda day, _: _jitter(day) * _mean(day),
    "mean": lambda day, _: day.keep * _mean(day),
    "reverse": lambda day, _: day.keep * day.kwh[:, ::-1],
    "cap": _cap,
    "peaks": _peaks,
    "replay": _replay,
    "repeat": _repeat,
    # The paper's: β-theft, multiplied by 1 + percent / 10.
    "beta": lambda day, _: (11 - 10 * day.keep) * day.beta * day.kwh,
    "bypass": _bypass,
}
COVERS = "none", "neighbour", "voltage", "both"
NEIGHBOUR, VOLTAGE = 1, 2  # bits of a cover's number
# With tricks, an action is TRICKS[cover, shape, percent to hide]. Action 0 reports the truth.
TRICKS = np.arange(len(COVERS) * len(SHAPES) * PERCENTS).reshape(-1, len(SHAPES), PERCENTS)
MOVES = TRICKS[0, :-1]  # without tricks: no cover and no bypass
MENUS = {
    "reports": MOVES[:, ::5],
    "multipliers": MOVES[-1, [0, 5, 10, 15, 20, 30, 40, 60, 90]],  # 1, 1.5, 2, 2.5, 3, 4, 5, 7, 10
}
TRICK_MENUS = MENUS | {"tricks": np.moveaxis(TRICKS[..., ::5], 0, -1).copy()}


def betas(draws: Draws, *shape: int) -> Floats:
    low, high = BETA
    return low + (high - low) * draws.uniform(*shape)


def move(shape: str, percent: Ints | int, cover: str = "none") -> Ints:
    return TRICKS[COVERS.index(cover), list(SHAPES).index(shape), percent]


def cover_of(moves: Ints) -> Ints:
    return moves // TRICKS[0].size


def forge(
    moves: Ints, kwh: Floats, beta: Floats, uniforms: Floats, past: Ints, archive: Archive
) -> Floats:
    moves = moves % TRICKS[0].size
    shape, percent = np.divmod(moves, PERCENTS)
    day = Day(kwh, 1 - percent[:, None] / 100, beta[:, None], uniforms, past)
    forged = kwh.copy()
    for place, rule in enumerate(SHAPES.values()):
        if len(rows := np.flatnonzero((shape == place) & (moves > 0))):
            forged[rows] = rule(Day._make(part.take(rows, axis=0) for part in day), archive)
    return forged


def framed(kwh: Floats, hidden: Floats, cover: Ints, resolution: float) -> Floats:
    """A neighbour's report, with what the thief hides added where that is the thief's cover."""
    added = hidden * (cover & NEIGHBOUR > 0)[..., None]
    return rounded(np.maximum(kwh + added, 0), resolution)


def allowed(
    forged: Floats, kwh: Floats, budget: Floats, prices: Floats, resolution: float
) -> Floats:
    """The report that goes out: drawn back towards the truth until it hides at most `budget` of
    the day's bill, and then rounded. With no budget it is the truth."""
    hidden, most = (kwh - forged) @ prices, budget * (kwh @ prices)
    share = np.divide(most, hidden, out=np.ones(hidden.shape), where=hidden > most) * (budget > 0)
    return rounded(np.maximum(kwh + share[..., None] * (forged - kwh), 0), resolution)
