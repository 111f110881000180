"""The environments, by name."""

import warnings
from collections.abc import Mapping
from typing import Any

from marl_grid.core.settings import find, parse
from marl_grid.core.simulation import Simulation, Split
from marl_grid.core.view import SimulationEnv

ENVIRONMENTS = {
    "market": "marl_grid.envs.market.simulation:Market",
    "meters": "marl_grid.envs.meters.simulation:Meters",
    "spectrum": "marl_grid.envs.spectrum.simulation:Spectrum",
    "grid": "marl_grid.envs.grid.simulation:Grid",
    "pettingzoo": "marl_grid.envs.foreign:Foreign",
}


def simulation_class(name: object) -> type[Simulation]:
    return find(name, (Simulation,), ENVIRONMENTS, "env.name")


def make_simulation(spec: Mapping[str, Any]) -> Simulation:
    """A simulation from a config's `env` section: its `name` and its settings."""
    kind = simulation_class(spec.get("name"))
    settings = {key: value for key, value in spec.items() if key != "name"}
    return kind(parse(kind.settings_class, settings, "env"))


def parallel_env(
    name: str, *, budget: float | None = None, split: Split = "train", **settings: Any
) -> SimulationEnv:
    """A PettingZoo environment. `settings` are the keys of a config's `env` section."""
    simulation = make_simulation({"name": name, **settings})
    for warning in simulation.warnings():
        warnings.warn(warning, stacklevel=2)
    budget = simulation.usual_budget if budget is None else budget
    return SimulationEnv(simulation, name, budget=budget, split=split)
