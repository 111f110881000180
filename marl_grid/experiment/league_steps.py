"""A league as ordinary stages, so that it saves, resumes and spreads as they do."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from marl_grid.core.chain import Episodes
from marl_grid.core.draws import derive
from marl_grid.core.errors import InputError
from marl_grid.core.settings import parse
from marl_grid.evaluation.contest import NONE
from marl_grid.experiment.config import Learner, Stage
from marl_grid.experiment.league import League, Round
from marl_grid.experiment.step import Step
from marl_grid.policies.lineup import Lineup

if TYPE_CHECKING:
    from marl_grid.experiment.plan import Plan


def league_steps(plan: Plan, stage: Stage, where: str) -> Iterator[Step]:
    """The plan must take each step before it asks for the next."""
    settings, simulation = stage.league, plan.simulation
    assert settings
    if not simulation.threat.attacker:
        raise InputError(f"{where}: with these env settings no role is the attacker")
    seed, latest = derive(plan.config.seed[0], stage.name), settings.opponents == "latest"
    league = League(
        simulation,
        Episodes(seed, "validation", np.arange(settings.episodes), plan.budgets[-1:]),
        {
            n: plan.earlier(n, f"{where}.defenders").without_attacker(simulation)
            for n in settings.defenders
        },
        {NONE: None, **{name: plan.attack(name, stage, where) for name in settings.attackers}},
        latest,
    )
    responses: list[tuple[Round, str]] = []
    before: dict[str, str] = {}  # each side's newest stage

    def mixed(now: Round) -> Lineup:
        return replace(
            Lineup.mixed(now.defense, plan.config.env),
            record=simulation.data.facts | {"fitted_on": simulation.data.fitted_on},
        )

    def attacker(name: str, now: Round, goes_on: bool) -> Step:
        key = f"{where}.attacker"
        own = _stage(settings.attacker, name, before.get("attacker") if goes_on else None, key)
        if (
            list(own.learn) != [simulation.threat.attacker]
            or own.base
            or own.players
            or own.filters
        ):
            raise InputError(f"{key}: must only learn the role '{simulation.threat.attacker}'")
        responses.append((now, name))
        return replace(plan.prepare(own, key, mixed(now)), settle=partial(league.settle, now))

    for number in range(1, settings.rounds + 1):
        now = league.new_round()
        step = attacker(name := f"{stage.name}-attacker-{number}", now, latest)
        yield _interim(step)
        league.attackers[name], before["attacker"] = plan.entrant(name, plan.lineups), name
        if settings.defender:
            # It answers the newest attacker too, which saves a round.
            now, name, key = (
                league.new_round(),
                f"{stage.name}-defender-{number}",
                f"{where}.defender",
            )
            own = _stage(settings.defender, name, before.get("defender") if latest else None, key)
            if simulation.threat.attacker in own.learn or not (own.learn or own.filters):
                raise InputError(f"{key}: must learn a defending role, or fit filters")
            own.attack = now.attackers[1:]
            step = plan.prepare(own, key)
            settle = partial(league.settle, now)
            yield _interim(
                replace(
                    step, attacks=[None, *step.attacks], shares=now.attack_shares, settle=settle
                )
            )
            league.defenders[name], before["defender"] = (
                step.lineup.without_attacker(simulation),
                name,
            )

    now = league.new_round()
    lineup, settle = mixed(now), partial(league.settle, now)
    yield Step(Stage(name=stage.name), lineup, lineup, simulation, plan.budgets, settle=settle)
    step = attacker(name := f"{stage.name}-attacker", now, goes_on=False)
    yield replace(step, conclude=lambda saved: league.write(saved / stage.name, responses))
    league.attackers[name] = plan.entrant(name, plan.lineups)
    for attack, entrant in league.attackers.items():
        for defender, member in league.defenders.items():
            if entrant and not member.exposed_to(simulation, entrant.attack):
                raise InputError(
                    f"{where}.attackers: '{attack}' needs a network, and '{defender}' has none"
                )


def _stage(keys: dict[str, Any], name: str, start: str | None, where: str) -> Stage:
    """With `start`, its learners go on from that stage's."""
    for key in keys.keys() & {"name", "league", "run", "attack", "substitute"}:
        raise InputError(f"{where}.{key}: can't be set in a league")
    stage = parse(Stage, {"name": name, **deepcopy(keys)}, where)
    for role, learner in stage.learn.items() if start else ():
        if role != "guard":
            kept = learner.model_dump(include={"discount", "false_alarms"})
            stage.learn[role] = Learner(**kept, start=start)
    return stage


def _interim(step: Step) -> Step:
    return replace(step, lineup=replace(step.lineup, interim=True))
