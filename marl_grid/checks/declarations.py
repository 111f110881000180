"""What a simulation declares: its roles, fields, horizon and threat."""

from collections.abc import Mapping
from difflib import get_close_matches
from numbers import Integral

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from marl_grid.core.errors import InputError, located, suggest
from marl_grid.core.features import Field
from marl_grid.core.knowledge import EVERYBODY, OPERATOR
from marl_grid.core.simulation import Role, Simulation
from marl_grid.core.threat import Threat
from marl_grid.policies.catalog import default_script

_MEMBERS = {
    "roles": "a dict of Role(count, actions, reads) by name",
    "fields": "a dict of Field(low, high) by name, for the observations that networks read",
    "horizon": "the number of steps in an episode, 1 or more",
}


def check_declarations(simulation: Simulation) -> None:
    for member, meaning in _MEMBERS.items():
        if member not in dir(simulation):
            raise InputError(f"has no `{member}`. Set it on the class or in __init__: {meaning}")
        value = getattr(simulation, member)
        if not _well_formed(member, value):
            raise InputError(f"`{member}` must be {meaning}, not {value!r:.80}")
    for name, field in simulation.fields.items():
        if not (field.low <= field.high and field.scale and isinstance(field.shape, tuple)):
            raise InputError(
                f"the field '{name}' needs low <= high, a scale other than 0 and a tuple as its "
                f"shape, but is {field}"
            )
    for name, role in simulation.roles.items():
        with located(f"the role '{name}'"):
            _check_role(role, simulation.fields)
    _check_threat(simulation)
    _check_known_by(simulation)
    for name in simulation.roles:
        default_script(simulation, name)


def _well_formed(member: str, value: object) -> bool:
    if member == "horizon":
        return isinstance(value, Integral) and int(value) >= 1
    if not isinstance(value, Mapping) or (member == "roles" and not value):
        return False
    return all(isinstance(part, Role if member == "roles" else Field) for part in value.values())


def _check_role(role: Role, fields: Mapping[str, Field]) -> None:
    space = role.actions
    if not (isinstance(role.count, Integral) and role.count >= 1):
        raise InputError(f"its count of agents must be 1 or more, not {role.count!r}")
    counted = isinstance(space, Discrete | MultiDiscrete) and not np.any(space.start)
    if not (counted or (isinstance(space, Box) and space.is_bounded())):
        raise InputError(
            f"its actions are {space!r:.80}. They must be gymnasium's Discrete or MultiDiscrete, "
            "counting from 0, or a bounded Box"
        )
    if isinstance(role.reads, str):
        raise InputError(f'`reads` must be a tuple, with a comma: ("{role.reads}",)')
    for name in role.reads:
        if name not in fields:
            raise InputError(f"reads '{name}', which is not in `fields`. {suggest(name, fields)}")


def _check_threat(simulation: Simulation) -> None:
    threat, roles = simulation.threat, simulation.roles
    if not isinstance(threat, Threat):
        raise InputError(f"`threat` must be a Threat(victim, attacker), not {threat!r:.80}")
    if threat.attacker is not None and threat.attacker not in roles:
        hint = suggest(threat.attacker, roles)
        raise InputError(f"the threat's attacker '{threat.attacker}' is no role. {hint}")
    if threat.victim == threat.attacker or not simulation.defenders:
        raise InputError("the threat's victim must be another role than its attacker")
    budgets = np.asarray(threat.budgets)
    if budgets.ndim != 1 or not budgets.size or (np.diff(budgets, prepend=0) < 0).any():
        raise InputError(
            f"the threat's budgets must rise from 0 or more, as (0, 2, 5) do, not {threat.budgets}"
        )
    for name, surface in threat.surfaces.items():
        if surface.role not in simulation.defenders:
            hint = suggest(surface.role, simulation.defenders)
            raise InputError(f"the surface '{name}': '{surface.role}' is no defending role. {hint}")
        for moved in sorted(surface.moves.keys() - simulation.fields.keys()):
            hint = suggest(moved, simulation.fields)
            raise InputError(f"the surface '{name}' moves '{moved}', which is no field. {hint}")
        for moved, effect in surface.moves.items():
            if np.shape(effect)[1:] != (width := simulation.fields[moved].width,):
                raise InputError(
                    f"the surface '{name}' must move '{moved}' by an array with shape "
                    f"(levers, {width}), not {np.shape(effect)}"
                )


def _check_known_by(simulation: Simulation) -> None:
    known = [OPERATOR, *simulation.roles, EVERYBODY]
    for name, parties in simulation.known_by.items():
        if isinstance(parties, str):
            raise InputError(f"known_by['{name}'] must be a list: [\"{parties}\"]")
        for party in parties:
            # Only a slip of the pen: a party may have no role, or none under these settings.
            if party not in known and get_close_matches(party.lower(), known, cutoff=0.8):
                hint = suggest(party, known)
                raise InputError(f"known_by['{name}'] names '{party}', who is no party. {hint}")
