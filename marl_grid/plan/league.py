"""A league as ordinary stages, so that it saves, resumes and spreads as they do."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from marl_grid.core.errors import InputError
from marl_grid.core.settings import parse
from marl_grid.core.simulation import Simulation
from marl_grid.evaluation.contest import NONE
from marl_grid.evaluation.league import Pools
from marl_grid.plan.config import Learning, Stage


class Turn(NamedTuple):
    stage: Stage
    where: str
    pools: Pools
    interim: bool = True


def league_turns(league: Stage, simulation: Simulation, where: str) -> Iterator[Turn]:
    """Each round's attacker and defender, then the last mixture and its attacker."""
    settings, role = league.league, simulation.threat.attacker
    assert settings
    if not role:
        raise InputError(f"{where}: with these env settings no role is the attacker")
    latest = settings.opponents == "latest"
    attackers, defenders = dict.fromkeys([NONE, *settings.attackers]), settings.defenders
    pools = Pools(league.name, tuple(dict.fromkeys(defenders)), tuple(attackers), latest)

    def member(side: str, keys: dict[str, Any], number: int | None) -> Turn:
        name, key = f"{league.name}-{side}" + f"-{number}" * bool(number), f"{where}.{side}"
        for fixed in keys.keys() & {"name", "league", "run", "attack", "substitute"}:
            raise InputError(f"{key}.{fixed}: can't be set in a league")
        stage = parse(Stage, {"name": name, **keys}, key)
        if side == "defender":
            if role in stage.learn or not (stage.learn or stage.filters):
                raise InputError(f"{key}: must learn a defending role, or fit filters")
            stage = stage.model_copy(update={"attack": list(pools.attackers[1:])})
        elif list(stage.learn) != [role] or stage.base or stage.players or stage.filters:
            raise InputError(f"{key}: must only learn the role '{role}'")
        if latest and number and number > 1:
            stage = _going_on(stage, f"{league.name}-{side}-{number - 1}", simulation)
        return Turn(stage, key, pools, interim=bool(number))

    for number in range(1, settings.rounds + 1):
        yield (turn := member("attacker", settings.attacker, number))
        pools = pools.joined(turn.stage.name)
        if settings.defender:  # it answers the newest attacker too, which saves a round
            yield (turn := member("defender", settings.defender, number))
            pools = pools._replace(defenders=(*pools.defenders, turn.stage.name))
    yield Turn(Stage(name=league.name), where, pools, interim=False)
    yield member("attacker", settings.attacker, None)


def _going_on(stage: Stage, start: str, simulation: Simulation) -> Stage:
    """Its roles go on from that stage's networks. A filter that learns starts anew."""
    going_on = {
        role: Learning(discount=own.discount, false_alarms=own.false_alarms, start=start)
        for role, own in stage.learn.items()
        if role in simulation.roles
    }
    return stage.model_copy(update={"learn": stage.learn | going_on})
