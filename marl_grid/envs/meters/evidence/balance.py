"""The balance of each interval: whose reports does a feeder's missing energy follow?

Arrays are (episodes, feeders, homes, days, intervals), or lack the homes.
"""

from typing import NamedTuple

import numpy as np

from marl_grid.core.arrays import Arrays, Bools, Floats, Ints
from marl_grid.envs.meters.days import MOST_MISSING
from marl_grid.envs.meters.evidence.clues import Clue, Doubt, both_ways, median, products
from marl_grid.envs.meters.evidence.steps import LEAST_INTERVALS, night, steps, surprises

_REPORTS, _STUCK = Doubt(0.01, 0.02), Doubt(0.02)
LOSSES, _USUAL_LOSSES = (-0.03, 0.12), 0.03  # shares of a feeder's energy; meters err too
_FEW = 12  # homes
_MOST_ABSENT = 0.2  # share of a feeder's homes, beyond which an interval says too little


class Gap(NamedTuple):
    """What a feeder's meter shows beyond its homes' reports."""

    homes: Ints
    kwh: Floats  # NaN unless all of them reported most of the day
    reported: Floats
    moves: Floats  # of the gap, the reports' sum and that sum's square, along a new last axis

    @classmethod
    def of(cls, kwh: Floats, moves: Floats, homes: Ints, supplied: Floats) -> Gap:
        """`homes` is how many each feeder has, since the others' places are empty."""
        present = np.isfinite(kwh)
        count = present.sum(axis=-1, keepdims=True, dtype=np.float32)
        given = np.where(present, kwh, 0)
        # With many homes, some reading is missing in most intervals. The day's mean stands in.
        filled = np.where(present, kwh, given.sum(axis=-1, keepdims=True) / count.clip(min=1))
        whole = (count >= (1 - MOST_MISSING) * kwh.shape[-1]).sum(axis=2) == homes[..., None, None]
        reported = filled.sum(axis=2)
        if supplied.shape[-1] != kwh.shape[-1]:
            reported = reported.sum(axis=-1, keepdims=True)
            return cls(
                homes,
                np.where(whole, supplied - reported, np.nan),
                reported,
                np.zeros((*reported.shape[:3], 0, 3)),
            )
        enough = present.sum(axis=2) >= (1 - _MOST_ABSENT) * homes[..., None, None]
        usable = np.where(enough, supplied, np.nan)
        total, known = moves.sum(axis=2), np.isfinite(np.diff(usable))
        parts = steps(usable) - total, total, total * (reported[..., 1:] + reported[..., :-1])
        gap = np.where(whole, supplied - reported, np.nan)
        return cls(homes, gap, reported, np.stack(parts, axis=-1) * known[..., None])

    def excess(self, losses: Floats) -> Floats:
        """The gap beyond technical losses, in each interval."""
        linear, square = losses[..., 0, None, None], losses[..., 1, None, None]
        return self.kwh - self.reported * (linear + square * self.reported)


def fit_losses(gap: Gap, suspects: Floats | None = None) -> Floats:
    """A feeder's losses for each kWh and for its square. Thieves' steps count as outliers, unless
    they are among `suspects`, which holds further steps along its last axis."""
    lead = gap.kwh.shape[:2]
    if gap.kwh.shape[-1] < LEAST_INTERVALS:
        shares = gap.kwh / np.where(gap.reported > 0, gap.reported, np.nan)
        usual = np.nan_to_num(median(shares.reshape(*lead, -1), -1))
        return np.concatenate([usual.clip(*LOSSES), np.zeros_like(usual)], axis=-1)
    moves = gap.moves if suspects is None else np.concatenate([gap.moves, suspects], axis=-1)
    known = gap.moves.any(axis=-1, keepdims=True)
    # Stolen use keeps the same hours as all other use, and would pass for losses.
    routine = moves.sum(axis=2, keepdims=True) / np.maximum(known.sum(axis=2, keepdims=True), 1)
    rows = ((moves - routine) * known).reshape(*lead, -1, moves.shape[-1]).astype(float)
    target, causes, weighted = rows[..., :1], rows[..., 1:], rows[..., 1:]
    for _ in range(4):
        gram = weighted.mT @ causes
        slopes = np.linalg.solve(
            gram + np.eye(gram.shape[-1]) * (1e-6 * gram + 1e-12), weighted.mT @ target
        )
        size = np.abs(target - causes @ slopes)
        weighted = causes / (size + size.mean(axis=2, keepdims=True) + 1e-9)
    losses = slopes[..., :2, 0]
    share = losses[..., 0] + losses[..., 1] * gap.reported.mean(axis=(2, 3))
    # Among few homes, one thief's share of the gap would pass for losses.
    absurd = (share < LOSSES[0]) | ((share > LOSSES[1]) & (gap.homes <= _FEW))
    return np.where(absurd[..., None], [_USUAL_LOSSES, 0], losses)


def unexplained(gap: Gap, learned: Arrays) -> tuple[Floats, Floats]:
    """The gap's steps beyond losses, and the weight of each, which is low where noise is high."""
    found = gap.moves[..., 0] - np.vecdot(gap.moves[..., 1:], learned["losses"][:, :, None, None])
    level = np.abs(gap.reported[..., 1:])
    if "noise" not in learned:
        sizes = np.where(found != 0, np.abs(found), np.nan).reshape(*found.shape[:2], -1)
        learned["noise"] = np.nan_to_num(median(sizes, -1)[..., None]) + 1e-4
        learned["level"] = level.mean(axis=(2, 3), keepdims=True) + 1e-4
    noise = learned["noise"] * (0.5 + level / learned["level"])
    return found.astype(np.float32), (1 / (noise * (noise + np.abs(found) / 2))).astype(np.float32)


def daily_gap(gap: Gap, losses: Floats, kwh: Floats) -> Floats:
    """For each feeder-day: the kWh beyond losses, the kWh reported, and how much of that excess
    lasts from one interval to the next, as a load does and noise doesn't, against a usual home."""
    excess = gap.excess(losses)
    known = np.isfinite(excess)
    share = known.mean(axis=-1)
    total = excess.sum(axis=-1, where=known) / np.where(share >= 1 - MOST_MISSING, share, np.nan)
    lasting = usual = np.full(total.shape, np.nan)
    if excess.shape[-1] >= LEAST_INTERVALS:
        lasting, usual = _lasting(excess), median(_lasting(kwh), 2)[:, :, 0]
    return np.stack([total, gap.reported.sum(axis=-1), lasting, usual], axis=-1)


def _lasting(values: Floats) -> Floats:
    centred = values - values.mean(axis=-1, keepdims=True)
    return np.vecdot(centred[..., 1:], centred[..., :-1])


def stuck_readings(kwh: Floats) -> Bools:
    """Zeros, and a day's highest value where that keeps coming back."""
    top = kwh == np.fmax.reduce(kwh, axis=-1, keepdims=True)
    return (kwh == 0) | (top & (top.sum(axis=-1, keepdims=True) > 2))


def daily_sums(
    kwh: Floats, moves: Floats, news: Floats, gap: Floats, weight: Floats, learned: Arrays
) -> Arrays:
    stuck, zero = stuck_readings(kwh), kwh == 0
    # Solar panels cause zeros too, but none at night.
    unlit = zero[..., night(kwh.shape[-1], 22, 4)].any(axis=-1, keepdims=True)
    wakes, learned["wakes"] = surprises(-np.diff(zero.astype(np.float32)), learned.get("wakes"))
    small = np.abs(moves).mean(axis=-1, keepdims=True)
    weight, gap = weight[:, :, None], gap[:, :, None]
    return {
        "reports": products(news * weight, gap, moves),
        # Noise that a thief adds to its report turns the slope round, but only for small steps.
        "small": products(np.sign(news) * (np.abs(moves) < small) * weight, gap, moves),
        "large": products(news * (np.abs(moves) > 2 * small) * np.sqrt(weight), gap, moves),
        "stuck": products(np.diff(stuck.astype(np.float32)) * (moves != 0), gap * weight),
        # Where a meter counts a fixed amount too little, it hides less while it reads zero.
        "floor": products(wakes * unlit, gap * weight),
    }


def balance_clues(days: Arrays) -> dict[str, Clue]:
    scaled, invented = both_ways(_against_the_rest(days["reports"]), _REPORTS)
    clues = {
        "scaled": scaled,
        "invented": invented,
        "noisy": both_ways(_against_the_rest(days["small"]), _REPORTS)[1],
        "peaks": both_ways(_against_the_rest(days["large"]), _REPORTS)[0],
    }
    for name, sums in (("clipped", days["stuck"]), ("offset", days["floor"])):
        # Few honest meters do this on most days, so less evidence is needed of those that do.
        odds, since = both_ways(sums, _STUCK)[0]
        during = np.arange(sums.shape[-2]) >= since[..., None]
        clues[name] = Clue(odds + 3 * (sums[..., 2] > 0).mean(axis=-1, where=during), since)
    return clues


def _against_the_rest(sums: Floats) -> Floats:
    """Most homes are honest, so the slope that they share is an error in the losses."""
    total, unit = sums[..., 0].sum(axis=-1), sums[..., 3].sum(axis=-1)
    slopes = total / np.where(unit > 0, unit, np.nan)
    shared = np.where(np.isfinite(slopes).sum(axis=2, keepdims=True) > 4, median(slopes, 2), 0)
    found = sums.copy()
    found[..., 0] -= shared[..., None] * sums[..., 3]
    return found
