"""The environments, by name."""

import warnings
from collections.abc import Mapping
from inspect import getattr_static, signature
from typing import Any

from marl_grid.core.errors import InputError
from marl_grid.core.faults import DECLARE_SETTINGS, blaming
from marl_grid.core.imports import is_ours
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
    settings = {key: value for key, value in spec.items() if key != "name"}
    kind = simulation_class(spec.get("name"))
    if is_ours(kind.__module__):
        checked = parse(kind.settings_class, settings, "env")
        return instance_named(spec, "env") or kind(checked)
    if (simulation := instance_named(spec, "env")) is None:
        _check_constructor(kind, settings)
    with blaming(kind, kind.__name__):
        checked = parse(kind.settings_class, settings, "env")
        simulation = kind(checked) if simulation is None else simulation
    if not isinstance(getattr(simulation, "settings", None), Settings):
        simulation.settings = checked
    # Unread, these would leave the attacker's role among the defenders without a word.
    if hasattr(simulation, "victim") and getattr_static(simulation, "threat") is Simulation.threat:
        raise InputError(
            f"env.name: {kind.__name__} sets `victim`. That, `attacker` and `surfaces` go into "
            "`threat = Threat(...)`: see docs/extending.md"
        )
    return simulation


def _check_constructor(kind: type[Simulation], settings: Mapping[str, Any]) -> None:
    name, declared = kind.__name__, kind.settings_class
    if not (isinstance(declared, type) and issubclass(declared, Settings)):
        raise InputError(f"{name}: its settings_class is {declared!r:.80}. {DECLARE_SETTINGS}")
    if settings and declared is Settings:
        raise InputError(f"env.{next(iter(settings))}: {name} has no settings. {DECLARE_SETTINGS}")
    first = next(iter(signature(kind).parameters.values()), None)
    try:
        signature(kind).bind(None)
        # A parameter such as `homes=5` would be handed the settings in its place.
        fits = first and (first.default in (first.empty, None) or first.name == "settings")
    except TypeError, ValueError:
        fits = False
    if not fits:
        raise InputError(f"{name}: must be made as __init__(self, settings). {DECLARE_SETTINGS}")


def parallel_env(
    name: str, *, budget: float | None = None, split: Split = "train", **settings: Any
) -> SimulationEnv:
    """A PettingZoo environment. `settings` are the keys of a config's `env` section."""
    simulation = make_simulation({"name": name, **settings})
    for warning in simulation.data.warnings:
        warnings.warn(warning, stacklevel=2)
    budget = simulation.threat.usual_budget if budget is None else budget
    return SimulationEnv(simulation, name, budget=budget, split=split)
