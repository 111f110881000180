"""Saved trials, opened to be tested in an arena."""

from collections.abc import Sequence
from typing import NamedTuple

from marl_grid.core.errors import InputError
from marl_grid.plan.arena import Arena
from marl_grid.plan.stored import StoredRun
from marl_grid.plan.trials import Trial
from marl_grid.policies.lineup import Lineup


class Source(NamedTuple):
    run: StoredRun
    trial: Trial
    suffix: str = ""  # of its stages' names: `@run` for all runs but the first


class Entry:
    """The finished stages of one trial from each run."""

    def __init__(self, sources: Sequence[Source], arena: Arena) -> None:
        self.sources, self.arena = sources, arena
        self.lineups: dict[str, Lineup] = {}
        self.unfinished: list[str] = []
        for run, trial, suffix in sources:
            if not (finished := run.finished(trial.number)):
                raise InputError(f"{run.folder}: holds no finished stage of a run")
            self.unfinished += [
                name + suffix for name in run.stages(trial.number) if name not in finished
            ]
            for name in finished:
                lineup = run.load(trial.number, name, arena.environment)
                where = f"{run.folder}, stage '{name}'"
                lineup.check_fit(arena.simulation, arena.config.env["name"], where)
                lineup.check_unseen(arena.simulation, where)
                self.lineups[name + suffix] = lineup
