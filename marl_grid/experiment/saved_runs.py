"""Run folders, opened for evaluation."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from marl_grid.experiment.arena import Arena
from marl_grid.experiment.loading import CONFIG, load_config
from marl_grid.experiment.progress import PROGRESS
from marl_grid.policies.lineup import Lineup
from marl_grid.policies.storage import load_lineup, saved_stages


class SavedRuns:
    """The finished stages of some runs. Those of later runs are named `stage@run`."""

    def __init__(self, folders: Sequence[Path], arena: Arena) -> None:
        names = [folder.resolve().name for folder in folders]
        self.title = ", ".join(names)
        self.lineups: dict[str, Lineup] = {}
        self.notes = arena.simulation.warnings()  # what a reader of the results must know
        curves = []
        for place, (folder, name) in enumerate(zip(folders, names, strict=True)):
            label = name if names.count(name) == 1 else f"{name}-{place + 1}"
            suffix = f"@{label}" if place else ""
            self._add(folder, suffix, arena)
            if (folder / PROGRESS).is_file():
                progress = pd.read_csv(folder / PROGRESS, converters={"stage": str})
                curves.append(
                    progress.assign(stage=[stage + suffix for stage in progress["stage"]])
                )
        self.progress = pd.concat(curves) if curves else pd.DataFrame()

    def _add(self, folder: Path, suffix: str, arena: Arena) -> None:
        env, finished = arena.config.env, saved_stages(folder)
        unfinished, elsewhere, changed, poorer = [], [], set(), []
        config, attacker = load_config(folder / CONFIG), arena.simulation.attacker
        for stage in config.stages:
            if stage.name not in finished:
                unfinished.append(stage.name + suffix)
                continue
            lineup = self.lineups[stage.name + suffix] = load_lineup(finished[stage.name])
            where = f"{folder}, stage '{stage.name}'"
            lineup.check_fit(arena.simulation, env["name"], where)
            lineup.check_unseen(arena.simulation, where)
            budgets = stage.budgets or config.budgets or arena.budgets
            if attacker in lineup.learned and budgets[-1] < arena.budgets[-1]:
                poorer.append(stage.name + suffix)
            if keys := {key for key in env if lineup.env.get(key) != env[key]}:
                elsewhere.append(stage.name + suffix)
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
