"""Figures over episodes and training seeds, with 95% intervals."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from marl_grid.core.arrays import Floats, Ints, Ratio

_RESAMPLES, _BLOCKS = 1000, 200


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def show(self, digits: int = 1, unit: str = "") -> str:
        value, low, high = (f"{number:z.{digits}f}" for number in self)
        interval = "" if np.isnan(self.low) else f" ({low} to {high})"
        return "–" if np.isnan(self.value) else f"{value}{unit}{interval}"


def stacked(seeds: Sequence[Ratio]) -> Ratio:
    return Ratio(*(np.stack(part) for part in zip(*seeds, strict=True)))


def estimate(ratio: Ratio) -> Estimate:
    """From sums with shape (episodes,) or (seeds, episodes)."""
    total, weight = np.atleast_2d(*ratio)
    measured = weight.sum(axis=1) != 0
    if not measured.any():
        return Estimate(np.nan, np.nan, np.nan)
    total, weight = total[measured], weight[measured]
    several = len(total) > 1
    found = _over_seeds(total, weight) if several else _over_episodes(Ratio(total[0], weight[0]))
    return _bounded(found, total, weight)


def mean(values: Floats) -> Estimate:
    return estimate(Ratio.per_episode(values))


def share(part: Floats, whole: Floats) -> Ratio:
    """`part` as a percentage of the size of `whole`, paired by episode."""
    return Ratio(100 * part, whole * np.sign(whole.sum(axis=-1, keepdims=True)))


def percent(part: Floats, whole: Floats) -> Estimate:
    return estimate(share(part, whole))


def improvement(first: Floats, second: Floats) -> float:
    """The chance that a seed of the first scores more than a seed of the second."""
    return float((np.sign(np.subtract.outer(first, second)).mean() + 1) / 2)


def _bounded(found: Estimate, total: Floats, weight: Floats) -> Estimate:
    """An interval stops at zero, a whole or 100%, where no episode lies beyond that."""
    value, low, high = found
    for bound in (0.0, 1.0, 100.0):
        beyond, slack = total - bound * weight, 1e-9 * bound * abs(weight)
        if not bound and value >= 0 and (beyond >= 0).all():
            low = max(low, 0.0)
        if (beyond <= slack).all():
            high = min(high, max(bound, value))
    return Estimate(value, low, high)


def _over_episodes(ratio: Ratio) -> Estimate:
    """Student's interval for a ratio of sums, by the delta method.

    Episodes are the independent units: agents and steps within one are not.
    """
    value, count = ratio.mean(), len(ratio.total)
    residuals = (ratio.total - value * ratio.weight) / ratio.weight.mean()
    margin = float(stdtrit(count - 1, 0.975) * residuals.std(ddof=1) / np.sqrt(count))
    return Estimate(value, value - margin, value + margin)


def _over_seeds(total: Floats, weight: Floats) -> Estimate:
    """The interquartile mean, with a bootstrap over seeds and, within them, episodes.

    All seeds play the same episodes, so they share each resample of those. A plain bootstrap of
    three seeds misses the truth one time in four, so their part is widened to Student's interval.
    """
    seeds, episodes = total.shape
    starts = np.unique(np.arange(_BLOCKS) * episodes // _BLOCKS)
    counts, picks = _resamples(len(starts), seeds)
    values = total.sum(axis=1) / weight.sum(axis=1)
    sums, weights = (counts @ np.add.reduceat(part, starts, axis=1).T for part in (total, weight))
    again = np.divide(sums, weights, out=np.tile(values, (_RESAMPLES, 1)), where=weights != 0)
    value, by_seed = _interquartile_mean(values), _interquartile_mean(values[picks])
    by_episode = _interquartile_mean(np.take_along_axis(again, picks, axis=1)) - by_seed
    widening = np.sqrt(seeds / (seeds - 1)) * stdtrit(seeds - 1, 0.975) / ndtri(0.975)
    low, high = np.quantile(widening * (by_seed - value) + by_episode, [0.025, 0.975])
    return Estimate(float(value), float(value + min(low, 0)), float(value + max(high, 0)))


def _interquartile_mean(values: Floats) -> Floats:
    count = values.shape[-1]
    return np.sort(values)[..., count // 4 : count - count // 4].mean(axis=-1)


@lru_cache(maxsize=8)
def _resamples(blocks: int, seeds: int) -> tuple[Floats, Ints]:
    rng = np.random.default_rng(0)
    counts = rng.multinomial(blocks, np.full(blocks, 1 / blocks), _RESAMPLES)
    return counts.astype(float), rng.integers(seeds, size=(_RESAMPLES, seeds))
