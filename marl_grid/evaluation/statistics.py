"""Means over episodes, with 95% intervals."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from marl_grid.core.arrays import Floats, Ratio


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def show(self, digits: int = 1, unit: str = "") -> str:
        value, low, high = (f"{number:z.{digits}f}" for number in self)
        return "–" if np.isnan(self.value) else f"{value}{unit} ({low} to {high})"


def estimate(ratio: Ratio) -> Estimate:
    """Student's interval for a ratio of sums, by the delta method.

    Episodes are the independent units: agents and steps within one are not.
    """
    value, count = ratio.mean(), len(ratio.total)
    if np.isnan(value):
        return Estimate(value, value, value)
    residuals = (ratio.total - value * ratio.weight) / ratio.weight.mean()
    margin = float(stdtrit(count - 1, 0.975) * residuals.std(ddof=1) / np.sqrt(count))
    return Estimate(value, value - margin, value + margin)


def mean(values: Floats) -> Estimate:
    return estimate(Ratio.per_episode(values))


def percent(part: Floats, whole: Floats) -> Estimate:
    """`part` as a percentage of the size of `whole`, paired by episode."""
    return estimate(Ratio(100 * part, whole * np.sign(whole.sum())))
