"""A home against its own past, its peers and the season, and against its feeder's daily gap.

Theft lowers all of a home's use. An empty home loses its peaks and keeps its base load, and solar
panels leave the night alone.
"""

from typing import NamedTuple

import numpy as np

from marl_grid.core.arrays import Array, Arrays, Bools, Floats, Ints
from marl_grid.envs.meters.days import MOST_MISSING
from marl_grid.envs.meters.evidence.clues import NONE, Clue, median
from marl_grid.envs.meters.evidence.steps import LEAST_INTERVALS, night

LEAST_PEERS = 10
LEAST_DAYS = 7  # before a change, to measure it against
_WINDOW = 21  # days on each side of a change. Further off, the season has moved on
_DRIFT = 0.12  # by which an honest home's level moves between two windows, as a share
_PASSED = -2.0  # the most log odds for a fall and a neighbour's rise, which may be chance
_BASE = 2.0  # kWh a day of base load, where there are no peers to tell
_FLOOR = 0.2  # kWh a day, added before taking logarithms
# Odd days, and the highest log odds that a spell of them gives: if it's new, and if it never
# was otherwise. Empty homes have some such days too.
ODD = {
    "dead": (1.5, -2.0),
    "flat": (3.0, 2.0),
    "idle": (-1.0, -2.0),
    "gapped": (2.0, 0.5),
    "dark": (-3.5, -5.0),
}


def daily_levels(kwh: Floats) -> Arrays:
    """From (episodes, meters, days, intervals). A day that lacks over a quarter of them is NaN."""
    intervals, present = kwh.shape[-1], np.isfinite(kwh)
    share = present.mean(axis=-1, dtype=np.float32)
    use = np.fmax(kwh, 0).sum(axis=-1) / np.where(share >= 1 - MOST_MISSING, share, np.nan)
    base = peak = use
    odd = np.zeros((*use.shape, len(ODD)), np.float32)
    odd[..., 0] = ~(np.abs(kwh) > 0).any(axis=-1)
    if intervals >= LEAST_INTERVALS:
        dark = np.sort(kwh[..., night(intervals)])
        ranks = (np.isfinite(dark).sum(axis=-1, keepdims=True) * [0.2, 0.9]).astype(int)
        picked = np.take_along_axis(dark, ranks, axis=-1).clip(min=0) * intervals
        base, peak = np.moveaxis(picked + 0 * use[..., None], -1, 0)
        top, usual = (
            np.fmax.reduce(kwh, axis=-1),
            np.nan_to_num(_peers(base, _BASE), nan=_BASE) / intervals,
        )
        level = (top > 0) & ((kwh == top[..., None]).sum(axis=-1) >= intervals / 3)
        lively, zeros = top > 2 * usual, (kwh == 0).sum(axis=-1) >= intervals / 12
        # A tiny load and solar panels fade to zero. A meter that is switched off jumps there.
        jumps = ~((kwh > 0) & (kwh < 0.3 * usual[..., None])).any(axis=-1)
        unlit = (dark == 0).any(axis=-1)
        kinds = level & lively, level & ~lively, lively & zeros & jumps & unlit, lively & unlit
        odd[..., 1:] = np.stack(kinds, axis=-1)
        if kwh.shape[1] >= LEAST_PEERS:  # coarse meters make such days common
            odd[..., 1:] *= odd[..., 1:].mean(axis=1, keepdims=True) < 0.3
    logs = np.log(np.stack([use, base, peak], axis=-1) + np.float32(_FLOOR))
    season = _peers(logs, 0.0)
    return {
        "levels": logs - season,
        "use": np.stack(np.broadcast_arrays(use, np.exp(season[..., 0])), axis=-1),
        "odd": odd + 0 * use[..., None],
    }


def _peers(values: Floats, otherwise: float) -> Floats:
    if values.shape[1] < LEAST_PEERS:
        return np.full_like(values[:, :1], otherwise)
    enough = np.isfinite(values).sum(axis=1, keepdims=True) >= LEAST_PEERS
    return np.where(enough, median(values, 1), np.nan)


class Around:
    """A daily series' means on each side of each day. Arrays are (columns, days, ...)."""

    def __init__(self, series: Floats) -> None:
        """`series` is (..., days, columns), with NaN for unknown days."""
        values = np.ascontiguousarray(np.moveaxis(series, (-1, -2), (0, 1)), np.float32)
        self.known, self._day = np.isfinite(values), np.arange(values.shape[1])
        self._sums, self._counts = (
            np.cumulative_sum(part, axis=1, include_initial=True)
            for part in (np.where(self.known, values, 0), self.known.astype(np.float32))
        )
        moves = np.abs(np.diff(values, axis=1))
        pairs = np.isfinite(moves).sum(axis=1, keepdims=True, dtype=np.float32)
        # Days resemble their neighbours, which about doubles the variance of their mean.
        self.variance = (
            np.pi / 2 * (np.fmax(moves, 0).sum(axis=1, keepdims=True) / pairs.clip(min=1)) ** 2
        )

    def within(self, days: int) -> tuple[Floats, Floats]:
        """The mean and the count of so many days from each day on, or if negative, before it."""
        other, sign = (self._day + days).clip(0, len(self._day)), np.float32(np.sign(days))
        total, count = (
            sign * (part[:, other] - part[:, :-1]) for part in (self._sums, self._counts)
        )
        return total / np.maximum(count, 1), count


class Streets(NamedTuple):
    feeder: Ints  # of each meter, or -1
    seats: Ints  # each feeder's meters, filled up with -1
    solved: Bools | bool  # whether another clue has found a thief on it


class Balance(NamedTuple):
    """What a feeder's daily gap says of each meter and start day, as log odds."""

    matched: Floats  # that the meter's fall is the gap's rise
    passed: Floats  # that it is a neighbour's rise
    cleared: Floats  # against theft, since the gap didn't rise
    loaded: Floats  # that the feeder carries a load which nobody reports, or 0 if unknown


def change_clues(days: Arrays, streets: Streets | None) -> dict[str, Clue]:
    levels, whole = Around(days["levels"]), days["levels"].shape[2]
    (before, count), (after, later) = levels.within(-_WINDOW), levels.within(_WINDOW)
    (earlier, _), (since, length) = levels.within(-whole), levels.within(whole)
    spread = 1 / count[0].clip(min=1) + 1 / later[0].clip(min=1)
    fall = np.minimum(before, earlier) - np.maximum(after, since)  # it must be sudden, and last
    errors = fall / np.sqrt(_DRIFT**2 + levels.variance * spread)
    # The peaks fell further than the base load, or are now hardly above it.
    emptied = 4 * (fall[2] - fall[1] - 0.5).clip(min=0) + 6 * (since[1] - since[2] - 0.6).clip(
        min=0
    )
    brief = 6 * np.exp(-length[0] / 20)  # it may be a holiday
    throughout = np.minimum(0.6 * (errors.min(axis=0) + errors.mean(axis=0)) - 6.5, 3)
    odds = {"fell": throughout - emptied - brief, "lower": -3 - 16 / (2 + errors[0].clip(min=0))}
    measurable = (count[0] >= LEAST_DAYS) & levels.known[0]
    support = np.zeros(spread.shape, np.float32)
    if streets:
        balance = _against_gap(days, streets, errors[0], spread)
        # Where intervals are balanced, a fall that hid energy would show there.
        odds = {
            name: own - balance.cleared - 5 * (balance.loaded != 0) for name, own in odds.items()
        }
        odds["matched"] = balance.matched - np.minimum(emptied, 3) - 2 * (balance.loaded < 1)
        odds["passed"], support = balance.passed, balance.loaded - balance.cleared * measurable
    odds = {name: np.where(measurable, own, NONE) for name, own in odds.items()}
    clues = {name: Clue(own.max(axis=0), own.argmax(axis=0)) for name, own in odds.items()}
    return clues | _spells(days["odd"], support)


def _spells(flags: Floats, support: Floats) -> dict[str, Clue]:
    """A spell of odd days runs to the last day, and starts where that gives the most of them."""
    some, whole, clues = (flags > 0).reshape(*flags.shape[:2], -1).any(axis=2), flags.shape[2], {}
    odd = Around(flags[some])
    (share, length), (usual, past) = odd.within(whole), odd.within(-whole)
    for n, (name, (new, always)) in enumerate(ODD.items()):
        weight = (share[n] - 0.4) * length[n] * odd.known[n]
        most = np.where((past[n] >= LEAST_DAYS) & (usual[n] < 0.1), new, always)
        odds = np.where(weight > 0, np.minimum(weight - 7, most) + support[:, some], NONE)
        clues[name] = clue = Clue(np.full(some.shape, NONE), np.zeros(some.shape, int))
        clue.since[some] = start = weight.argmax(axis=0)
        clue.odds[some] = odds[start, np.arange(len(start))]
    return clues


def _against_gap(days: Arrays, streets: Streets, errors: Floats, spread: Floats) -> Balance:
    feeder, seats, solved = streets
    use, gaps = Around(days["use"]), Around(days["gap"])
    (before, count), (after, later) = gaps.within(-_WINDOW), gaps.within(_WINDOW)
    noise = gaps.variance[0] * (1 / count[0].clip(min=1) + 1 / later[0].clip(min=1))
    noise += (0.001 * before[1]) ** 2 + 1e-6
    (_, _, lasting, usual), length = gaps.within(days["gap"].shape[2])
    loaded = 2 * np.log(np.maximum(lasting / usual.clip(min=1e-9), 0.002) / 0.06)
    known = length[2] >= np.maximum(3, np.arange(len(loaded), 0, -1) / 2)[:, None, None]
    loaded = np.minimum(loaded, 2.5 - 2 * solved) * known
    parts = after[0] - before[0], noise, (count[0] >= 3) & (later[0] > 0), loaded
    risen, noise, known, loaded = (_by_meter(part, feeder) for part in parts)

    (before, season), (after, now) = use.within(-_WINDOW)[0], use.within(_WINDOW)[0]
    lost = before * now / season.clip(min=1e-9) - after
    doubt = use.variance[0] * spread + (_DRIFT * before) ** 2 + 1e-6
    known &= (feeder >= 0) & (lost > 0)
    # Several thieves may start at once, so a gap that is too large says little.
    unlike = np.minimum((risen - lost) ** 2 / (noise + doubt) / 2, np.where(risen < lost, 12, 3))
    matched = 1.3 * np.minimum(errors, risen / np.sqrt(noise)) - 8 - unlike
    cleared = np.minimum(np.maximum(lost / 2 - risen, 0) ** 2 / noise / 2, 12)

    # The home on each feeder whose use rose most clearly on that day.
    gained = -lost / np.sqrt(doubt)
    seated = np.where(seats >= 0, gained[:, np.arange(len(seats))[:, None, None], seats], -np.inf)
    riser = np.take_along_axis(seats[None], seated.argmax(axis=3, keepdims=True), 3)[..., 0]
    riser = _by_meter(riser, feeder)
    gained, theirs, unsure = (
        np.take_along_axis(part, riser, axis=2) for part in (gained, -lost, doubt)
    )
    unlike = (theirs - lost) ** 2 / (doubt + unsure) / 2
    passed = np.minimum(np.minimum(errors, gained) - 8.5 - unlike, _PASSED)
    return Balance(
        np.where(known, matched, NONE),
        np.where(known, passed, NONE),
        cleared * known,
        loaded * (feeder >= 0),
    )


def _by_meter(values: Array, feeder: Ints) -> Array:
    return values[:, np.arange(len(feeder))[:, None], feeder]
