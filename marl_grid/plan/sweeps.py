"""What picks a sweep's winner."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from marl_grid.core.arrays import Key
from marl_grid.core.chain import Episodes, play
from marl_grid.core.errors import InputError, suggest
from marl_grid.plan.arena import Arena
from marl_grid.plan.config import Sweep
from marl_grid.policies.lineup import Lineup


class Goal(NamedTuple):
    stage: str
    metric: Key
    sign: int  # 1 where more is better


def goal(sweep: Sweep, arena: Arena, lineups: dict[str, Lineup]) -> Goal:
    """By default the headline metric, or what is at stake where the stage trains an attacker."""
    stage, simulation = sweep.stage or list(lineups)[-1], arena.simulation
    if stage not in lineups:
        raise InputError(f"sweep.stage: no stage '{stage}'. {suggest(stage, lineups)}")
    if not sweep.metric:
        if simulation.threat.attacker in lineups[stage].learned:
            # Where the sweep is over a defense, the attacker that adapts to it is only its test.
            prefixes: tuple[str, ...] = ("adversaries.",)
            for place, own in enumerate(arena.config.stages):
                if stage in own.saved_as:
                    part = ".league.attacker" if own.league else ""
                    prefixes = tuple(f"stages.{name}{part}." for name in (own.name, place))
            varied = any(f"{key}.".startswith(prefixes) for key in sweep.keys)
            return Goal(stage, simulation.threat.stake.metric, -1 if varied else 1)
        return Goal(stage, simulation.presentation.headline, simulation.presentation.headline_sign)
    trial = play(replace(lineups[stage], filters=[]).match(simulation), validation(arena, 1))
    known = {"/".join(key): key for key in trial}
    if sweep.metric not in known:
        raise InputError(f"sweep.metric: unknown '{sweep.metric}'. {suggest(sweep.metric, known)}")
    return Goal(stage, known[sweep.metric], 1 if sweep.mode == "max" else -1)


def validation(arena: Arena, count: int) -> Episodes:
    seed = arena.config.evaluation.seed
    return Episodes(seed, "validation", np.arange(count), arena.budgets[-1:])
