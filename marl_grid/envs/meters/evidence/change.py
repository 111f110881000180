"""A home against its own past, its peers and the season, and against its feeder's daily gap.

Theft lowers all of a home's use. An empty home loses its peaks and keeps its base load, and solar
panels leave the night alone.
"""

import numpy as np

from marl_grid.core.arrays import Arrays, Bools, Floats, Ints
from marl_grid.envs.meters.evidence.clues import NONE, Clue, median
from marl_grid.envs.meters.evidence.steps import LEAST_INTERVALS, night

LEAST_PEERS = 10
LEAST_DAYS = 7  # before a change, to measure it against
_WINDOW = 21  # days on each side of a change. Further off, the season has moved on
_DRIFT = 0.12  # by which an honest home's level moves between two windows, as a share
_FLOOR = 0.2  # kWh a day, added before taking logarithms
# Odd days, and the highest log odds that a spell of them gives: if it's new, and if it never
# was otherwise. Empty homes have some such days too.
ODD = {
    "dead": (1.5, -2.0),
    "flat": (3.0, 2.0),
    "idle": (-1.0, -2.0),
    "gapped": (2.0, 0.5),
    "dark": (-2.7, -3.0),
}


def daily_levels(kwh: Floats) -> Arrays:
    """From (episodes, meters, days, intervals). A day that lacks over a quarter of them is NaN."""
    intervals, present = kwh.shape[-1], np.isfinite(kwh)
    share = present.mean(axis=-1, dtype=np.float32)
    use = np.fmax(kwh, 0).sum(axis=-1) / np.where(share >= 0.75, share, np.nan)
    base = peak = use
    odd = np.zeros((*use.shape, len(ODD)), np.float32)
    odd[..., 0] = ~(np.abs(kwh) > 0).any(axis=-1)
    if intervals >= LEAST_INTERVALS:
        dark = np.sort(kwh[..., night(intervals)])
        ranks = (np.isfinite(dark).sum(axis=-1, keepdims=True) * [0.2, 0.9]).astype(int)
        picked = np.take_along_axis(dark, ranks, axis=-1).clip(min=0) * intervals
        base, peak = np.moveaxis(picked + 0 * use[..., None], -1, 0)
        top, usual = np.fmax.reduce(kwh, axis=-1), _peers(base, 2.0) / intervals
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
    return median(values, 1)


class Around:
    """A daily series' means on each side of each day. Arrays are (columns, days, ...)."""

    def __init__(self, series: Floats) -> None:
        """`series` is (..., days, columns), with NaN for unknown days."""
        values = np.ascontiguousarray(np.moveaxis(series, (-1, -2), (0, 1)), np.float32)
        self.known, self._day = np.isfinite(values), np.arange(values.shape[1])
        self._sums, self._counts = (
            np.cumulative_sum(part, axis=1, dtype=np.float32, include_initial=True)
            for part in (np.where(self.known, values, 0), self.known)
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


def change_clues(days: Arrays, feeder: Ints, solved: Bools | bool) -> dict[str, Clue]:
    """`feeder` is each meter's place in `days["gap"]`, if there is one, or -1."""
    levels, whole = Around(days["levels"]), days["levels"].shape[2]
    (before, count), (after, later) = levels.within(-_WINDOW), levels.within(_WINDOW)
    spread = 1 / count[0].clip(min=1) + 1 / later[0].clip(min=1)
    (earlier, _), (since, length) = levels.within(-whole), levels.within(whole)
    # It must be sudden, and last.
    fall = np.minimum(before, earlier) - np.maximum(after, since)
    errors = fall / np.sqrt(_DRIFT**2 + levels.variance * spread)
    emptied = 4 * np.maximum(fall[2] - fall[1] - 0.5, 0) + 6 * np.maximum(
        since[1] - since[2] - 0.6, 0
    )
    brief = 6 * np.exp(-length[0] / 20)  # it may be a holiday
    odds = {
        "fell": np.minimum(0.6 * (errors.min(axis=0) + errors.mean(axis=0)) - 6.5, 3)
        - emptied
        - brief,
        "lower": -3 - 16 / (2 + np.maximum(errors[0], 0)),
    }
    cleared = loaded = np.zeros(spread.shape, np.float32)
    if "gap" in days:
        odds["matched"], cleared, loaded = _against_gap(days, feeder, solved, errors[0], spread)
        odds["matched"] -= np.minimum(emptied, 3) + 2 * (loaded < 1)
    measurable = (count[0] >= LEAST_DAYS) & levels.known[0]
    cleared = cleared * measurable
    # Where intervals are balanced, a fall or a zero that hid energy would show there.
    covered = 5 * (loaded != 0)
    odds["fell"], odds["lower"] = (
        odds["fell"] - cleared - covered,
        odds["lower"] - cleared - covered,
    )
    odds = {name: np.where(measurable, own, NONE) for name, own in odds.items()}
    clues = {name: Clue(own.max(axis=0), own.argmax(axis=0)) for name, own in odds.items()}

    odd = Around(days["odd"])
    (share, length), (usual, past) = odd.within(whole), odd.within(-whole)
    for n, (name, (new, always)) in enumerate(ODD.items()):
        # A spell runs to the last day, and starts where that gives the most odd days.
        weight = (share[n] - 0.4) * length[n] * odd.known[n]
        most = np.where((past[n] >= LEAST_DAYS) & (usual[n] < 0.1), new, always)
        own = np.minimum(weight - 7, most) - cleared + loaded
        start = weight.argmax(axis=0)
        own = np.take_along_axis(own, start[None], axis=0)[0]
        clues[name] = Clue(np.where(weight.max(axis=0) > 0, own, NONE), start)
    return clues


def _against_gap(
    days: Arrays, feeder: Ints, solved: Bools | bool, errors: Floats, spread: Floats
) -> tuple[Floats, Floats, Floats]:
    """Log odds: that a fall matches a rise in the feeder's gap, that the gap rules it out, and that
    the feeder carries a load which nobody reports. The last two are 0 where that is unknown."""
    use, gaps = Around(days["use"]), Around(days["gap"])
    (before, count), (after, later) = gaps.within(-_WINDOW), gaps.within(_WINDOW)
    noise = (
        gaps.variance[0] * (1 / count[0].clip(min=1) + 1 / later[0].clip(min=1))
        + (0.001 * before[1]) ** 2
        + 1e-6
    )
    (_, _, lasting, usual), length = gaps.within(days["gap"].shape[2])
    loaded = np.minimum(
        2 * np.log(np.maximum(lasting / usual.clip(min=1e-9), 0.01) / 0.2), 2.5 - 2 * solved
    )
    parts = after[0] - before[0], noise, (count[0] >= 3) & (later[0] > 0), loaded * (length[2] >= 3)
    risen, noise, known, loaded = (np.take_along_axis(part, feeder[None], axis=2) for part in parts)

    (before, season), (after, now) = use.within(-_WINDOW)[0], use.within(_WINDOW)[0]
    lost = before * now / season.clip(min=1e-9) - after
    known &= (feeder >= 0) & (lost > 0)
    unlike = (risen - lost) ** 2 / (noise + use.variance[0] * spread + (_DRIFT * before) ** 2) / 2
    # Several thieves may start at once, so a gap that is too large says little.
    unlike = np.minimum(unlike, np.where(risen < lost, 12, 3))
    matched = 1.3 * np.minimum(errors, risen / np.sqrt(noise)) - 8 - unlike
    cleared = np.minimum(np.maximum(lost / 2 - risen, 0) ** 2 / noise / 2, 12)
    return np.where(known, matched, NONE), cleared * known, loaded * (feeder >= 0)
