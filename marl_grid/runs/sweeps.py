"""Ranking a sweep's settings on validation episodes."""

from functools import partial
from itertools import chain

import numpy as np
import pandas as pd

from marl_grid.core.arrays import Key, Ratio
from marl_grid.core.chain import Episodes, Match, play
from marl_grid.evaluation.statistics import Estimate, estimate, improvement, stacked
from marl_grid.plan.config import Sweep
from marl_grid.plan.sweeps import goal, validation
from marl_grid.runs.entries import Entry
from marl_grid.runs.scheduler import Spread


def rank(sweep: Sweep, settings: dict[str, list[Entry]], spread: Spread) -> pd.DataFrame:
    """The rows of sweep.csv, the winner first. A setting has one set of stages for each seed."""
    games, aim = [], None
    for entry in chain(*settings.values()):
        arena = entry.arena
        run, trial, _ = entry.sources[0]
        own = {name: entry.lineups[name] for name in run.stages(trial.number)}
        aim = aim or goal(sweep, arena, own)
        lineup = entry.lineups[aim.stage]
        stages = [stage for stage in arena.config.stages if aim.stage in stage.saved_as]
        attacks = [arena.entrant(name, entry.lineups) for s in stages for name in s.attack]
        simulation = arena.environment.operated(lineup.operator).simulation
        matches = [attack.match(lineup, simulation) for attack in attacks]
        episodes = validation(arena, arena.config.evaluation.episodes)
        games.append((matches or [lineup.match(simulation)], episodes))
    assert aim
    found = dict(spread(partial(_play, games, aim.metric), range(len(games))))
    played = map(found.__getitem__, range(len(games)))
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


def _play(games: list[tuple[list[Match], Episodes]], metric: Key, place: int) -> Ratio:
    return play(*games[place])[metric]
