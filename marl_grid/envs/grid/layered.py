"""The layers' own scripts and filters, each made to see only its layer's simulation and clock."""

from collections.abc import Mapping
from functools import cache
from pkgutil import resolve_name
from typing import Any, ClassVar

from marl_grid.core.arrays import Array, Arrays
from marl_grid.core.draws import Draws
from marl_grid.core.filter import Examples, Filtered
from marl_grid.core.knowledge import Knowledge
from marl_grid.core.player import Script
from marl_grid.core.simulation import Split
from marl_grid.defenses import FILTERS as COMMON
from marl_grid.envs.grid.settings import keys_of
from marl_grid.envs.market.simulation import Market
from marl_grid.envs.meters.simulation import Meters
from marl_grid.envs.spectrum.simulation import Spectrum

_RULES = "no_priority", "round_robin", "five_queues", "highest_weight", "longest_queue", "index"
_SCRIPTS = {
    **{name: ("market", Market.catalog.scripts[name]) for name in ("truthful", "zic")},
    **{
        name: ("meters", Meters.catalog.scripts[name])
        for name in ("honest", "flagged", "spot_checks")
    },
    **{name: ("spectrum", Spectrum.catalog.scripts[name]) for name in _RULES},
}
_FILTERS = {
    "discriminator": ("market", COMMON["discriminator"]),
    **{name: ("market", path) for name, path in Market.catalog.filters.items()},
    # The grid keeps no record of intervals, which the filters of `evidence` need.
    **{
        n: ("meters", path)
        for n, path in Meters.catalog.filters.items()
        if ".evidence." not in path
    },
    **{name: ("spectrum", path) for name, path in Spectrum.catalog.filters.items()},
}
SCRIPTS, FILTERS = ({name: f"{__name__}:{name}" for name in kind} for kind in (_SCRIPTS, _FILTERS))


def _in_its_time(layer: str, observations: Arrays) -> Arrays:
    return observations | {"step": observations[f"{layer}.step"]}


class LayerScript:
    layer: ClassVar[str]

    def plays(self, simulation: Any, role: str) -> bool:
        own = simulation.layers[self.layer]
        return role != "attacker" and role in own.roles and super().plays(own, role)  # type: ignore[misc]

    def act(self, simulation: Any, role: str, observations: Arrays, draws: Draws) -> Array:
        seen = _in_its_time(self.layer, observations)
        return super().act(simulation.layers[self.layer], role, seen, draws)  # type: ignore[misc]


class LayerFilter:
    """Put it before a filter's class. That filter then runs only in its layer's steps."""

    layer: ClassVar[str]

    def check(self, simulation: Any, stages: Mapping[str, Mapping[str, Any]]) -> None:
        with keys_of(self.layer):
            super().check(simulation.layers[self.layer], stages)  # type: ignore[misc]

    def fit(self, simulation: Any, examples: Examples, seed: int) -> Arrays:
        own = simulation.layers[self.layer], _LayerExamples(examples, self.layer)
        return super().fit(*own, seed)  # type: ignore[misc]

    def apply(
        self, observations: Arrays, state: Mapping[str, Array], draws: Draws, knowledge: Knowledge
    ) -> Filtered:
        step = observations[f"{self.layer}.step"][0]
        if step < 0:
            return Filtered({}, state=state)
        seen = _in_its_time(self.layer, observations)
        return super().apply(seen, state if step else {}, draws, knowledge)  # type: ignore[misc]


class _LayerExamples:
    def __init__(self, examples: Examples, layer: str) -> None:
        self.examples, self.layer, self.player = examples, layer, examples and examples.player

    def __call__(
        self, episodes: int, *, attacked: bool, split: Split = "train", during: str | None = None
    ) -> Arrays:
        during = (
            during or {"market": "buyer", "meters": "detector", "spectrum": "scheduler"}[self.layer]
        )
        found = self.examples(episodes, attacked=attacked, split=split, during=during)
        return _in_its_time(self.layer, found)


@cache
def __getattr__(name: str) -> type:
    """Made on first use, since most filters import torch."""
    if name not in _SCRIPTS and name not in _FILTERS:
        raise AttributeError(name)
    layer, path = (_SCRIPTS | _FILTERS)[name]
    base = resolve_name(path)
    mixin = LayerScript if issubclass(base, Script) else LayerFilter
    return type(
        name,
        (mixin, base),
        {"__module__": __name__, "__annotations__": {"layer": ClassVar[str]}, "layer": layer},
    )
