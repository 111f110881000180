"""Array types. The first axis is always the episode; per-agent arrays have the agent second."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
Arrays = dict[str, Array]


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    """Name arrays `prefix/name`, to keep several sets in one flat file."""
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def group(prefix: str, arrays: Arrays) -> Arrays:
    """The inverse of `prefixed`."""
    start = f"{prefix}/"
    return {name[len(start) :]: array for name, array in arrays.items() if name.startswith(start)}


def read_only(arrays: Mapping[str, Array]) -> Arrays:
    views = {name: a.view() if isinstance(a, np.ndarray) else a for name, a in arrays.items()}
    for view in views.values():
        if isinstance(view, np.ndarray):  # a filter's state may hold plain numbers
            view.flags.writeable = False
    return views


class Ratio(NamedTuple):
    """A metric as two sums per episode, so that a price is weighted by its volume.

    Its value over many episodes is `total.sum() / weight.sum()`. In an evaluation both have a
    first axis for the training seed.
    """

    total: Floats
    weight: Floats

    @classmethod
    def per_episode(cls, total: Floats) -> Ratio:
        return cls(total, np.ones(total.shape))

    def mean(self) -> float:
        weight = self.weight.sum()
        return float(self.total.sum() / weight) if weight else float("nan")

    def by_seed(self) -> Floats:
        return np.array([Ratio(*pair).mean() for pair in zip(*self, strict=True)])


Key = tuple[str, str]  # (role, metric). Figures of the whole system have the role "all".
Metrics = dict[Key, Ratio]
CURVE = "curve"  # the role of metrics that are points of a chart, and no use in a table


def tagged(metrics: Metrics) -> dict[str, float]:
    """Means by `role/metric`, for learning curves."""
    return {"/".join(key): ratio.mean() for key, ratio in metrics.items() if key[0] != CURVE}


def join_metrics(parts: list[Metrics]) -> Metrics:
    """The metrics of several batches of episodes, as those of one."""
    return {
        key: Ratio(
            np.concatenate([part[key].total for part in parts]),
            np.concatenate([part[key].weight for part in parts]),
        )
        for key in parts[0]
    }
