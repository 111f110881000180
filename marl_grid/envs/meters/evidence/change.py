"""A home against its own past, its peers and the season, and against its feeder's daily gap.

Theft lowers all of a home's use. An empty home loses its peaks and keeps its base load, and solar
panels leave the night alone.
"""

import numpy as np

from marl_grid.core.arrays import Arrays, Floats, Ints
from marl_grid.core.jit import compiled
from marl_grid.envs.meters.evidence.clues import NONE, Clue, median
from marl_grid.envs.meters.evidence.steps import LEAST_INTERVALS

LEAST_PEERS = 10
LEAST_DAYS = 7  # before a change, to measure it against
_WINDOW = 21  # days on each side of a change. Further off, the season has moved on
_FLOOR = 0.2  # kWh a day, added before taking logarithms
# Odd days, and the highest log odds that a spell of them gives: if it's new, and if it never
# was otherwise. Empty homes have such days too.
ODD = {"dead": (1.5, -2.0), "flat": (3.0, 2.0), "idle": (-1.5, -3.0), "dark": (0.5, -2.5)}


def daily_levels(kwh: Floats) -> Arrays:
    """From (episodes, meters, days, intervals). A day that lacks over a quarter of them is NaN."""
    intervals, present = kwh.shape[-1], np.isfinite(kwh)
    share = present.mean(axis=-1, dtype=np.float32)
    use = kwh.sum(axis=-1, where=kwh > 0) / np.where(share >= 0.75, share, np.nan)
    base = peak = use
    odd = np.zeros((*use.shape, len(ODD)), np.float32)
    odd[..., 0] = ~kwh.any(axis=-1, where=present)
    if intervals >= LEAST_INTERVALS:
        night = np.sort(np.delete(kwh, slice(intervals // 4, intervals * 5 // 6), axis=-1))
        count = np.isfinite(night).sum(axis=-1, keepdims=True)
        picked = np.take_along_axis(night, (count * [0.2, 0.9]).astype(int), axis=-1)
        base, peak = np.moveaxis(picked.clip(min=0) * intervals + 0 * use[..., None], -1, 0)
        top = np.fmax.reduce(kwh, axis=-1)
        level = (top > 0) & ((kwh == top[..., None]).sum(axis=-1) >= intervals / 3)
        lively = top * intervals > 2 * _peers(base, 2.0)
        dark = ((night == 0).sum(axis=-1) > 1) & (top * intervals > 2 * _peers(base, 2.0))
        odd[..., 1:] = np.stack([level & lively, level & ~lively, dark], axis=-1)
        if kwh.shape[1] >= LEAST_PEERS:  # coarse meters make such days common
            odd[..., 1:] *= odd[..., 1:].mean(axis=1, keepdims=True) < 0.3
    logs = np.log(np.stack([use, base, peak], axis=-1) + _FLOOR)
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


def change_clues(days: Arrays, gaps: Floats, feeder: Ints) -> dict[str, Clue]:
    """`gaps` is `balance.daily_gap`, and `feeder` each meter's place in it, or -1."""
    shape = days["use"].shape[:2]
    series = np.concatenate([days["levels"], days["use"], days["odd"]], axis=-1)
    odds, since = _scan(series.astype(np.float32), gaps, feeder, np.array([*ODD.values()]))
    names = "fell", "lower", "matched", *ODD
    return {
        name: Clue(odds[n].reshape(shape), since[n].reshape(shape)) for n, name in enumerate(names)
    }


@compiled
def _running(series: Floats) -> tuple[Floats, Floats, Floats]:
    """Sums and counts before each day, and the variance from day to day, for each column."""
    days, columns = series.shape
    sums, counts = np.zeros((days + 1, columns)), np.zeros((days + 1, columns))
    variance = np.zeros(columns)
    for column in range(columns):
        last, moved = np.nan, 0.0
        for day in range(days):
            value = series[day, column]
            known = not np.isnan(value)
            sums[day + 1, column] = sums[day, column] + (value if known else 0.0)
            counts[day + 1, column] = counts[day, column] + known
            if known:
                moved, last = moved + (0.0 if np.isnan(last) else abs(value - last)), value
        # Days resemble their neighbours, which about doubles the variance of their mean.
        variance[column] = 2 * np.pi / 4 * (moved / max(counts[days, column] - 1, 1)) ** 2
    return sums, counts, variance


@compiled
def _mean(sums: Floats, counts: Floats, column: int, start: int, end: int) -> tuple[float, float]:
    count = counts[end, column] - counts[start, column]
    return (sums[end, column] - sums[start, column]) / max(count, 1), count


@compiled
def _scan(series: Floats, gaps: Floats, feeder: Ints, most: Floats) -> tuple[Floats, Ints]:
    episodes, meters, days, _ = series.shape
    odds = np.full((3 + len(most), episodes, meters), NONE)
    since, found = np.zeros(odds.shape, np.int64), np.empty(len(odds))
    fall, errors = np.empty(3), np.empty(3)
    for e in range(episodes):
        feeders = [_running(gaps[e, f]) for f in range(gaps.shape[1])]
        for meter in range(meters):
            sums, counts, variance = _running(series[e, meter])
            gap_sums, gap_counts, gap_variance = feeders[feeder[e, meter]]
            best = np.zeros(len(most))
            for day in range(days):
                if np.isnan(series[e, meter, day, 0]):
                    continue
                start, end = max(day - _WINDOW, 0), min(day + _WINDOW, days)
                before, count = _mean(sums, counts, 3, start, day)
                after, later = _mean(sums, counts, 3, day, end)
                found[:], cleared = NONE, 0.0
                if count >= LEAST_DAYS:
                    spread = 1 / count + 1 / later
                    for n in range(3):
                        # It must be sudden, and last.
                        high = min(
                            _mean(sums, counts, n, start, day)[0], sums[day, n] / counts[day, n]
                        )
                        low = max(
                            _mean(sums, counts, n, day, end)[0],
                            _mean(sums, counts, n, day, days)[0],
                        )
                        fall[n] = high - low
                        errors[n] = fall[n] / np.sqrt(0.12**2 + variance[n] * spread)
                    emptied = 4 * max(fall[2] - fall[1] - 0.4, 0)
                    found[0] = min(1.6 * errors.min() - 7, 4 + errors.min() / 10) - emptied
                    found[1] = -2 - 20 / (2 + max(errors[0], 0))
                    season = (
                        _mean(sums, counts, 4, day, end)[0] / _mean(sums, counts, 4, start, day)[0]
                    )
                    lost = before * season - after
                    gap_before, gap_count = _mean(gap_sums, gap_counts, 0, start, day)
                    gap_after, gap_later = _mean(gap_sums, gap_counts, 0, day, end)
                    if gap_count >= 3 and gap_later and lost > 0:
                        risen, load = (
                            gap_after - gap_before,
                            _mean(gap_sums, gap_counts, 1, start, end)[0],
                        )
                        noise = (
                            gap_variance[0] * (1 / gap_count + 1 / gap_later)
                            + (0.001 * load) ** 2
                            + 1e-6
                        )
                        own = variance[3] * spread + (0.12 * before) ** 2 + 1e-6
                        cleared = min(max(lost / 2 - risen, 0) ** 2 / noise / 2, 12)
                        # Several thieves may start at once, so a larger gap says little.
                        unlike = min(
                            (risen - lost) ** 2 / (noise + own) / 2, 12 if risen < lost else 3
                        )
                        found[2] = 1.6 * min(errors[0], risen / np.sqrt(noise)) - 7 - unlike
                        found[:2] -= cleared
                lasting, known = _mean(gap_sums, gap_counts, 2, day, days)
                usual = _mean(gap_sums, gap_counts, 3, day, days)[0]
                loaded = 0.0  # whether the feeder carries a load that nobody reports
                if known >= 3 and usual > 0:
                    loaded = min(2 * np.log(max(lasting / usual, 1e-2) / 0.2), 2.5)
                for n in range(len(most)):
                    share, length = _mean(sums, counts, 5 + n, day, days)
                    earlier = sums[day, 5 + n] / max(counts[day, 0], 1)
                    # A spell runs to the last day, and starts where that gives most odd days.
                    weight = (share - 0.4) * length
                    if weight > best[n]:
                        new = counts[day, 0] >= LEAST_DAYS and earlier < 0.1
                        best[n], since[3 + n, e, meter] = weight, day
                        odds[3 + n, e, meter] = min(weight - 5, most[n, 1 - new]) + loaded - cleared
                for n in range(3):
                    if found[n] > odds[n, e, meter]:
                        odds[n, e, meter], since[n, e, meter] = found[n], day
    return odds, since
