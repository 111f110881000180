"""Ranking a sweep's settings on validation episodes."""

from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd

from marl_grid.core.arrays import Key, Ratio
from marl_grid.core.chain import Episodes, Match, play
from marl_grid.core.errors import InputError, suggest
from marl_grid.evaluation.statistics import Estimate, estimate, improvement, stacked
from marl_grid.evaluation.tables import Table
from marl_grid.experiment.arena import Arena
from marl_grid.experiment.config import Sweep
from marl_grid.experiment.resources import Map
from marl_grid.experiment.saved_runs import SavedRuns
from marl_grid.policies.lineup import Lineup

SWEEP = "sweep.csv"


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
            place, own = next(
                (n, s) for n, s in enumerate(arena.config.stages) if stage in s.saved_as
            )
            part = ".league.attacker" if own.league else ""
            prefixes = tuple(f"stages.{name}{part}." for name in (own.name, place))
            varied = any(f"{key}.".startswith(prefixes) for key in sweep.keys)
            return Goal(stage, simulation.threat.stake.metric, -1 if varied else 1)
        return Goal(stage, simulation.presentation.headline, simulation.presentation.headline_sign)
    trial = play(replace(lineups[stage], filters=[]).match(simulation), _episodes(arena, 1))
    known = {"/".join(key): key for key in trial}
    if sweep.metric not in known:
        raise InputError(f"sweep.metric: unknown '{sweep.metric}'. {suggest(sweep.metric, known)}")
    return Goal(stage, known[sweep.metric], 1 if sweep.mode == "max" else -1)


def rank(sweep: Sweep, settings: dict[str, list[SavedRuns]], spread: Map) -> pd.DataFrame:
    """The rows of sweep.csv, the winner first. A setting has one set of stages for each seed."""
    games, aim = [], None
    for saved in chain(*settings.values()):
        arena = saved.arena
        aim = aim or goal(sweep, arena, saved.lineups)
        lineup = saved.lineups[aim.stage]
        (stage,) = (stage for stage in arena.config.stages if aim.stage in stage.saved_as)
        attacks = [arena.entrant(name, saved.lineups) for name in stage.attack]
        matches = [attack.match(lineup, arena.simulation) for attack in attacks]
        episodes = _episodes(arena, arena.config.evaluation.episodes)
        games.append((matches or [lineup.match(arena.simulation)], episodes))
    assert aim
    played = iter(spread(partial(_play, games, aim.metric), range(len(games))))
    scores = {name: stacked([next(played) for _ in seeds]) for name, seeds in settings.items()}
    figures = {name: estimate(ratio) for name, ratio in scores.items()}
    order = sorted(
        figures, key=lambda name: np.nan_to_num(-aim.sign * figures[name].value, nan=np.inf)
    )
    per_seed = {name: aim.sign * ratio.by_seed() for name, ratio in scores.items()}
    best = per_seed[order[0]]  # one seed says nothing about another
    chances = {
        name: improvement(best, per_seed[name]) if len(best) > 1 else np.nan for name in order
    }
    rows = [
        (name, len(settings[name]), aim.stage, "/".join(aim.metric), *figures[name], chances[name])
        for name in order
    ]
    columns = ["setting", "seeds", "stage", "metric", *Estimate._fields, "winner_is_better"]
    return pd.DataFrame(rows, columns=columns)


def sweep_table(ranking: pd.DataFrame) -> Table:
    rows = [
        [
            r.setting,
            str(r.seeds),
            Estimate(r.value, r.low, r.high).show(3),
            f"{r.winner_is_better:.0%}".replace("nan%", "–"),
        ]
        for r in ranking.itertuples()
    ]
    rows[0][-1], first = "–", ranking.iloc[0]
    title = f"The sweep, by {first.metric} of stage {first.stage} on validation episodes"
    return Table(
        title, ["Setting", "Seeds", first.metric, "Chance that the winner is better"], rows
    )


def _episodes(arena: Arena, count: int) -> Episodes:
    return Episodes(
        arena.config.evaluation.seed, "validation", np.arange(count), arena.budgets[-1:]
    )


def _play(games: list[tuple[list[Match], Episodes]], metric: Key, place: int) -> Ratio:
    return play(*games[place])[metric]
