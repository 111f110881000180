"""The environments, by name."""

import warnings
from collections.abc import Mapping
from inspect import getattr_static
from typing import Any

from marl_grid.core.errors import InputError
from marl_grid.core.settings import Settings, find, instance_named, parse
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
    checked = parse(kind.settings_class, settings, "env")
    if (simulation := instance_named(spec, "env")) is None:
        simulation = kind(checked)
    elif not isinstance(getattr(simulation, "settings", None), Settings):
        simulation.settings = checked
    # Unread, these would leave the attacker's role among the defenders without a word.
    if hasattr(simulation, "victim") and getattr_static(simulation, "threat") is Simulation.threat:
        raise InputError(
            f"env.name: {kind.__name__} sets `victim`. That, `attacker` and `surfaces` go into "
            "`threat = Threat(...)`: see docs/extending.md"
        )
    return simulation


def parallel_env(
    name: str, *, budget: float | None = None, split: Split = "train", **settings: Any
) -> SimulationEnv:
    """A PettingZoo environment. `settings` are the keys of a config's `env` section."""
    simulation = make_simulation({"name": name, **settings})
    for warning in simulation.data.warnings:
        warnings.warn(warning, stacklevel=2)
    budget = simulation.threat.usual_budget if budget is None else budget
    return SimulationEnv(simulation, name, budget=budget, split=split)
