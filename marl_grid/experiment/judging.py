"""From finished trials to results.csv and the report."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from marl_grid.core.errors import InputError
from marl_grid.core.files import write_whole
from marl_grid.core.settings import Settings
from marl_grid.evaluation.crossplay import Crossplay
from marl_grid.evaluation.findings import findings
from marl_grid.evaluation.pages import REPORT
from marl_grid.evaluation.report import write_report
from marl_grid.evaluation.tables import Table, defense_table
from marl_grid.experiment.arena import Arena
from marl_grid.experiment.config import Config
from marl_grid.experiment.display import Display
from marl_grid.experiment.league import league_table
from marl_grid.experiment.loading import CONFIG, load_config
from marl_grid.experiment.progress import PROGRESS
from marl_grid.experiment.resources import Map
from marl_grid.experiment.saved_runs import SavedRuns, Source
from marl_grid.experiment.sweeps import SWEEP, rank, sweep_table
from marl_grid.experiment.trials import Trial, by_setting, expand
from marl_grid.networks.architectures import torch_threads
from marl_grid.policies.storage import is_saved, stage_folder


@dataclass(frozen=True)
class Result:
    folder: Path
    table: pd.DataFrame  # the rows of results.csv
    findings: list[str]


class Jury:
    """Runs opened and checked. `config` is the first one's, with any overrides.

    Each of its settings meets the other runs' winning ones, seed by seed.
    """

    def __init__(self, folders: Sequence[Path], config: Config) -> None:
        self.config, self.folders = config, folders
        names = [folder.resolve().name for folder in folders]
        # Reports get passed around, so they show no path outside the working folder.
        titles = [
            name
            if folder.is_absolute() or folder.name != name or ".." in folder.parts
            else str(folder)
            for folder, name in zip(folders, names, strict=True)
        ]
        self.title, self.notes = ", ".join(titles), list[str]()
        self.suffixes = [
            (f"@{name}" if names.count(name) == 1 else f"@{name}-{place + 1}") if place else ""
            for place, name in enumerate(names)
        ]
        own, *others = (self._finished(folder) for folder in folders)
        others = [_winners(folder, t) for folder, t in zip(folders[1:], others, strict=True)]
        asked = expand(config)
        self.settings: dict[str, list[SavedRuns]] = {}
        for setting, trials in by_setting(own).items():
            arena, teams = Arena(asked[trials[0].number].config), [trials, *others]
            self.settings[setting] = [
                SavedRuns(
                    [
                        Source(folder, team[place % len(team)], suffix)
                        for folder, team, suffix in zip(folders, teams, self.suffixes, strict=True)
                    ],
                    arena,
                )
                for place in range(max(map(len, teams)))
            ]
            if len(set(map(len, teams))) > 1:
                self.notes.append(
                    "These runs have different numbers of seeds. Some policies play more than "
                    "once, so their intervals leave out some of the differences between seeds."
                )

    def simulation_settings(self) -> list[Settings]:
        return [seeds[0].arena.simulation.settings for seeds in self.settings.values()]

    def judge(self, out: Path, display: Display, spread: Map) -> Result:
        sweep, tables, extra = self.config.sweep, [], []
        with torch_threads(self.config.threads):
            with display:
                ranking = rank(sweep, self.settings, spread) if sweep else None
                winner = ranking.setting[0] if ranking is not None else ""
                for setting, seeds in self.settings.items():
                    display.begin(f"evaluation {setting}".strip())
                    results = _crossplay(seeds)
                    results.run(display.advance, spread)
                    trials = [saved.sources[0].trial for saved in seeds]
                    tables.append(results.table([(trial.number, trial.seed) for trial in trials]))
                    if sweep:
                        tables[-1]["setting"] = setting
                    if setting == winner:
                        shown, first = results, seeds[0]
            table = pd.concat(tables, ignore_index=True)
            write_whole(out / "results.csv", table.to_csv(index=False))
            notes = list(dict.fromkeys([*self.notes, *first.notes]))
            if ranking is not None:
                write_whole(out / SWEEP, ranking.to_csv(index=False))
                extra.append(sweep_table(ranking))
                notes.insert(0, f"These figures are for the sweep's winner: {winner}.")
            extra += _league_tables(self.settings[winner])
            progress = self._progress(self.settings[winner])
            charts = self.config.evaluation.charts
            write_report(out, shown, self.title, progress, notes, extra, charts)
        found = findings(shown, progress)
        display.say(
            "", *(f"- {line}" for line in [*found, *notes, shown.simulation.data.description]), ""
        )
        for part in (*extra, defense_table(shown)):
            display.table(part)
        display.say(f"Report: {out / REPORT}")
        return Result(out, table, found)

    def _finished(self, folder: Path) -> list[Trial]:
        """Among several trials, only whole ones can be compared."""
        trials = expand(load_config(folder / CONFIG))
        if len(trials) == 1:
            return trials
        whole = [
            trial
            for trial in trials
            if all(
                is_saved(stage_folder(folder, stage.saved_as[-1], trial=trial.number))
                for stage in trial.config.stages
            )
        ]
        if not whole:
            raise InputError(f"{folder}: has no finished trial. Try marl-grid resume.")
        if rest := sorted({t.number for t in trials} - {t.number for t in whole}):
            named = ", ".join(str(trials[number]) for number in rest)
            self.notes.append(f"These trials never finished and are left out: {named}.")
        return whole

    def _progress(self, seeds: list[SavedRuns]) -> pd.DataFrame:
        curves = []
        for place, (folder, suffix) in enumerate(zip(self.folders, self.suffixes, strict=True)):
            if (folder / PROGRESS).is_file():
                rows = pd.read_csv(folder / PROGRESS, converters={"stage": str})
                rows = rows[rows.trial.isin([saved.sources[place].trial.number for saved in seeds])]
                curves.append(rows.assign(stage=[stage + suffix for stage in rows["stage"]]))
        return pd.concat(curves) if curves else pd.DataFrame()


def _crossplay(seeds: list[SavedRuns]) -> Crossplay:
    arena = seeds[0].arena
    contests, evaluation = [arena.contest(s.lineups) for s in seeds], arena.config.evaluation
    return Crossplay(contests, arena.budgets, evaluation.episodes, evaluation.seed)


def _league_tables(seeds: list[SavedRuns]) -> list[Table]:
    sources = [saved.sources[0] for saved in seeds]
    tables = [
        league_table(
            stage.name,
            [stage_folder(s.folder, stage.name, trial=s.trial.number) for s in sources],
        )
        for stage in sources[0].trial.config.stages
    ]
    return [table for table in tables if table]


def _winners(folder: Path, trials: list[Trial]) -> list[Trial]:
    settings = by_setting(trials)
    if len(settings) == 1:
        return trials
    if not (folder / SWEEP).is_file():
        raise InputError(f"{folder}: its sweep has no winner yet. Evaluate it alone first.")
    return settings[pd.read_csv(folder / SWEEP).setting[0]]
