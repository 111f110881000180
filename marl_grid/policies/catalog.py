"""Components from their names in a config or a saved policy."""

from collections.abc import Mapping
from typing import Any

from marl_grid.attacks import PERTURBATIONS
from marl_grid.core.errors import InputError, located, suggest
from marl_grid.core.filter import Filter
from marl_grid.core.objects import is_policy, resolve
from marl_grid.core.perturbation import Perturbation
from marl_grid.core.player import SCRIPTS, Script
from marl_grid.core.settings import Component, build, find, parse
from marl_grid.core.simulation import Simulation
from marl_grid.defenses import FILTERS
from marl_grid.networks.users_policy import UsersPolicy

Spec = Mapping[str, Any]


def make_filter(spec: Spec, domain: type[Simulation], where: str) -> Filter:
    return build(spec, Filter, {**FILTERS, **domain.catalog.filters}, where)


def make_script(spec: Spec, domain: type[Simulation], where: str) -> Script:
    if _names_policy(spec, where):
        return parse(UsersPolicy, dict(spec), where)
    return build(spec, Script, {**SCRIPTS, **domain.catalog.scripts}, where)


def script_for(spec: Spec, simulation: Simulation, role: str, where: str) -> Script:
    script = make_script(spec, type(simulation), where)
    with located(where):
        if not script.plays(simulation, role):
            raise InputError(f"the script '{script.name}' can't play the role '{role}'")
    return script


def default_script(simulation: Simulation, role: str) -> Script:
    return script_for({"name": simulation.roles[role].script}, simulation, role, role)


def make_attack(spec: Spec, simulation: Simulation, where: str) -> Script | Perturbation:
    """An attack that needs no training: a script for the attacker's role, or a perturbation."""
    if not (simulation.threat.attacker or simulation.threat.surfaces):
        raise InputError(f"{where}: with these env settings there is no attacker")
    known = {**PERTURBATIONS, **SCRIPTS, **simulation.catalog.scripts}
    kind: type[Component] = UsersPolicy
    if not _names_policy(spec, where):
        kind = find(spec.get("name"), (Script, Perturbation), known, where)
    if not issubclass(kind, Perturbation):
        if simulation.threat.attacker is None:
            raise InputError(f"{where}: with these env settings no role is the attacker")
        return script_for(spec, simulation, simulation.threat.attacker, where)
    # A simulation lists first the surface that its attacker really controls.
    spec = {"surface": next(iter(simulation.threat.surfaces), ""), **spec}
    attack = build(spec, Perturbation, known, where)
    if attack.surface not in simulation.threat.surfaces:
        hint = suggest(attack.surface, simulation.threat.surfaces)
        raise InputError(f"{where}.surface: unknown surface '{attack.surface}'. {hint}")
    return attack


def _names_policy(spec: Spec, where: str) -> bool:
    name = spec.get("name")
    return isinstance(name, str) and ":" in name and is_policy(resolve(name, where))
