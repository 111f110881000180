"""The games that the stages finished so far allow, to fill cores that no stage needs."""

from contextlib import suppress

from marl_grid.core.errors import InputError
from marl_grid.evaluation.games import Game
from marl_grid.plan.experiment import Experiment
from marl_grid.plan.stored import StoredRun
from marl_grid.policies.lineup import Lineup
from marl_grid.runs.scores import ScoreFiles


class EarlyGames:
    def __init__(self, experiment: Experiment, run: StoredRun, scores: ScoreFiles) -> None:
        self.plans, self.run, self.scores = experiment.plans, run, scores
        self.changed = set(range(len(self.plans)))  # trials with stages that haven't been looked at
        self._lineups: dict[int, dict[str, Lineup]] = {}
        self._seen: set[str] = set()

    def more(self) -> tuple[int, list[Game]]:
        """A trial, and its games that are new."""
        trial, new = 0, dict[str, Game]()
        while self.changed and not new:
            self.changed.remove(trial := min(self.changed))
            with suppress(InputError):  # an attack's substitute has yet to be trained
                games = self.plans[trial].games(self._finished(trial))
                new = {
                    g.key: g for g in games if g.key not in self._seen and g.key not in self.scores
                }
        self._seen |= new.keys()
        return trial, list(new.values())

    def _finished(self, trial: int) -> dict[str, Lineup]:
        known = self._lineups.pop(trial, {})
        lineups = {n: known.get(n) or self.run.load(trial, n) for n in self.run.finished(trial)}
        if len(lineups) < len(self.run.stages(trial)):
            self._lineups[trial] = lineups
        return lineups
