"""Run folders, opened for evaluation."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from marl_grid.experiment.arena import Arena
from marl_grid.experiment.trials import Trial
from marl_grid.policies.lineup import Lineup
from marl_grid.policies.storage import load_lineup, saved_stages


class Source(NamedTuple):
    folder: Path
    trial: Trial
    suffix: str  # of its stages' names: `@run` for all runs but the first


class SavedRuns:
    """The finished stages of one trial from each run."""

    def __init__(self, sources: Sequence[Source], arena: Arena) -> None:
        self.sources, self.arena = sources, arena
        self.lineups: dict[str, Lineup] = {}
        self.notes = list(arena.simulation.data.warnings)  # what a reader of the results must know
        for source in sources:
            self._add(*source, arena)

    def _add(self, folder: Path, trial: Trial, suffix: str, arena: Arena) -> None:
        env, finished = arena.config.env, saved_stages(folder, trial.number)
        unfinished, elsewhere, changed, poorer = [], [], set(), []
        config, attacker = trial.config, arena.simulation.threat.attacker
        for stage, name in ((s, name) for s in config.stages for name in s.saved_as):
            if name not in finished:
                unfinished.append(name + suffix)
                continue
            lineup = self.lineups[name + suffix] = load_lineup(finished[name])
            where = f"{folder}, stage '{name}'"
            lineup.check_fit(arena.simulation, env["name"], where)
            lineup.check_unseen(arena.simulation, where)
            budgets = stage.budgets or config.budgets or arena.budgets
            if attacker in lineup.learned and not stage.league and budgets[-1] < arena.budgets[-1]:
                poorer.append(name + suffix)
            if keys := {key for key in env if lineup.env.get(key) != env[key]}:
                elsewhere.append(name + suffix)
                changed |= keys
        if unfinished:
            self.notes.append(
                f"These stages never finished and are left out: {', '.join(unfinished)}."
            )
        if poorer:
            self.notes.append(
                f"These attackers never trained with a budget of {arena.budgets[-1]:g}, and "
                f"haven't adapted to it: {', '.join(poorer)}."
            )
        if elsewhere:
            self.notes.append(
                f"These stages were made with another env.{', env.'.join(sorted(changed))}, and "
                f"haven't adapted to the settings played here: {', '.join(elsewhere)}."
            )
