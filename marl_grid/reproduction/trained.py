"""A finished run, opened to play single cells with all its seeds."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from marl_grid.core.arrays import Floats, Metrics
from marl_grid.core.chain import Episodes, Match, play
from marl_grid.core.player import Script
from marl_grid.core.simulation import Simulation
from marl_grid.evaluation.contest import NONE
from marl_grid.evaluation.statistics import stacked
from marl_grid.plan.arena import Arena
from marl_grid.plan.stored import StoredRun
from marl_grid.runs.entries import Entry, Source
from marl_grid.runs.progress import PROGRESS, read_progress


class Trained:
    """Lists have an entry for each seed, and so has the first axis of metrics and curves."""

    def __init__(self, folder: Path) -> None:
        run = StoredRun(folder)
        arena = Arena(run.trials[0].config)
        self.config, self.simulation = arena.config, arena.simulation
        self.environment = arena.environment
        self.stages = {stage.name: stage for stage in self.config.stages}
        self.lineups = [Entry([Source(run, trial)], arena).lineups for trial in run.trials]
        self.attacks = [arena.contest(stages).attacks for stages in self.lineups]
        self.progress = read_progress(folder / PROGRESS)
        evaluation = self.config.evaluation
        self.episodes = Episodes(evaluation.seed, "test", np.arange(evaluation.episodes))

    def setting(self, changes: dict[str, Any]) -> Simulation:
        return self.environment.changed(changes).simulation

    def matches(
        self,
        stage: str,
        attack: str = NONE,
        simulation: Simulation | None = None,
        scripts: Mapping[str, Script] | None = None,
    ) -> list[Match]:
        """`scripts` play their roles in place of the stage's players."""
        matches, simulation = [], simulation or self.simulation
        for stages, attacks in zip(self.lineups, self.attacks, strict=True):
            lineup = replace(stages[stage], players={**stages[stage].players, **(scripts or {})})
            calm = attack == NONE
            matches.append(
                lineup.match(simulation) if calm else attacks[attack].match(lineup, simulation)
            )
        return matches

    def play(self, matches: list[Match], budget: float = 0.0) -> Metrics:
        """All cells get the same held-out episodes."""
        seeds = [play(match, replace(self.episodes, budgets=[budget])) for match in matches]
        return {key: stacked([seed[key] for seed in seeds]) for key in seeds[0]}

    def curves(self, stages: Mapping[str, str], tag: str) -> tuple[Floats, dict[str, Floats]]:
        """Agent steps, and each labelled stage's values there, as far as the shortest goes."""
        logged = self.progress.dropna(subset=tag)
        seeds = {
            label: [rows for _, rows in logged[logged.stage == stage].groupby("trial")]
            for label, stage in stages.items()
        }
        # A checkpoint adds a row wherever it falls, so even the seeds' rows differ.
        grids = (rows.agent_steps.to_numpy(float) for own in seeds.values() for rows in own)
        steps = min(grids, key=lambda grid: (grid[-1], len(grid)))
        return steps, {
            label: np.array([np.interp(steps, rows.agent_steps, rows[tag]) for rows in own])
            for label, own in seeds.items()
        }
