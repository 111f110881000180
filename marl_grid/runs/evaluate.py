"""From finished trials to results.csv, verdict.csv and the report."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, cycle, islice
from pathlib import Path

import pandas as pd

from marl_grid.core.errors import InputError
from marl_grid.core.files import Damaged, read_json, write_whole
from marl_grid.evaluation.crossplay import Crossplay
from marl_grid.evaluation.games import Game, Scores
from marl_grid.evaluation.league import ROUNDS, Round
from marl_grid.evaluation.ranking import verdict
from marl_grid.networks.architectures import torch_threads
from marl_grid.plan.arena import Arena
from marl_grid.plan.config import Config
from marl_grid.plan.stored import StoredRun
from marl_grid.plan.trials import Trial, by_setting, expand
from marl_grid.policies.provenance import Environment
from marl_grid.report.findings import findings
from marl_grid.report.pages import REPORT
from marl_grid.report.run_report import write_report
from marl_grid.report.tables import Table, defense_table, league_table, sweep_table
from marl_grid.runs.display import Display
from marl_grid.runs.entries import Entry, Source
from marl_grid.runs.folder import RESULTS, SWEEP, VERDICT, Check, set_aside
from marl_grid.runs.progress import PROGRESS, read_progress
from marl_grid.runs.scheduler import Spread
from marl_grid.runs.scores import ScoreFiles
from marl_grid.runs.sweeps import rank


@dataclass(frozen=True)
class Result:
    folder: Path
    table: pd.DataFrame  # the rows of results.csv
    findings: list[str]
    verdict: pd.DataFrame  # those of verdict.csv
    crossplay: Crossplay = field(repr=False)  # each episode's figures


class Evaluator:
    """Making one checks all that it will read. `config` is the first run's, with any overrides.

    Each of its settings meets the other runs' winning ones, seed by seed.
    """

    def __init__(
        self, runs: Sequence[StoredRun], config: Config, known: dict[str, Environment]
    ) -> None:
        self.config, self.known, self.notes = config, known, list[str]()
        self.scores = ScoreFiles(*(run.folder for run in runs))
        # Reports get passed around, so they show no path outside the working folder.
        names = [run.folder.resolve().name for run in runs]
        self.title = ", ".join(
            name if path.is_absolute() or path.name != name or ".." in path.parts else str(path)
            for path, name in zip((run.folder for run in runs), names, strict=True)
        )
        suffixes = [
            (f"@{name}" if names.count(name) == 1 else f"@{name}-{place + 1}") if place else ""
            for place, name in enumerate(names)
        ]
        own, others = self._finished(runs[0]), [self._winners(run) for run in runs[1:]]
        asked = expand(config)
        self.settings: dict[str, list[Entry]] = {}
        for setting, trials in by_setting(own).items():
            arena, teams = Arena(asked[trials[0].number].config, known), [trials, *others]
            self.settings[setting] = [
                Entry([*map(Source, runs, seed, suffixes, strict=True)], arena)
                for seed in islice(zip(*map(cycle, teams), strict=True), max(map(len, teams)))
            ]
            if len(set(map(len, teams))) > 1:
                self.notes.append(
                    "These runs have different numbers of seeds. Some policies play more than "
                    "once, so their intervals leave out some of the differences between seeds."
                )
        self.curves = [read_progress(run.folder / PROGRESS) for run in runs]
        self.leagues = {name: list(_league_tables(seeds)) for name, seeds in self.settings.items()}
        if unknown := sorted({name for run in runs for name in run.unrecorded()}):
            self.notes.append(
                f"An earlier version saved no record of the code of {', '.join(unknown)}. "
                "Attackers count as adapted only on the assumption that it hasn't changed."
            )
        self.edited = sorted({part for run in runs for part in run.edited()})

    def write(self, out: Path, check_folder: Check, display: Display, spread: Spread) -> Result:
        sweep, tables = self.config.sweep, []
        with torch_threads(self.config.threads):
            with display:
                self._play_what_is_missing(check_folder, display, spread)
                ranking = rank(sweep, self.settings, spread) if sweep else None
                winner = ranking.setting[0] if ranking is not None else ""
                for setting, seeds in self.settings.items():
                    results = _crossplay(seeds)
                    results.run(self._scores)
                    trials = [entry.sources[0].trial for entry in seeds]
                    rows = results.table([(trial.number, trial.seed) for trial in trials])
                    tables.append(rows.assign(setting=setting) if sweep else rows)
                    if setting == winner:
                        shown = results
            table, ranked = pd.concat(tables, ignore_index=True), verdict(shown)
            extra, notes = self.leagues[winner], self._notes(self.settings[winner][0], shown)
            check_folder()
            text = table.to_csv(index=False)
            if (out / RESULTS).exists() and (out / RESULTS).read_bytes() != text.encode():
                display.warn(f"The earlier results differ, and are kept in {set_aside(out)}.")
            write_whole(out / RESULTS, text)
            write_whole(out / VERDICT, ranked.to_csv(index=False))
            if ranking is not None:
                write_whole(out / SWEEP, ranking.to_csv(index=False))
                extra = [sweep_table(ranking), *extra]
                notes.insert(0, f"These figures are for the sweep's winner: {winner}.")
            progress = self._progress(self.settings[winner])
            charts = self.config.evaluation.charts
            write_report(out, shown, self.title, progress, notes, extra, charts)
        found = findings(shown, progress)
        lines = [*found, *notes, shown.simulation.data.description]
        display.say("", *(f"- {line}" for line in lines if line), "")
        for part in (*extra, defense_table(shown)):
            display.table(part)
        display.say(f"Report: {out / REPORT}")
        return Result(out, table, found, ranked, shown)

    def _play_what_is_missing(self, check_folder: Check, display: Display, spread: Spread) -> None:
        entries = chain(*self.settings.values())
        every = (game for entry in entries for game in entry.arena.games(entry.lineups))
        games = list({game.key: game for game in every if game.key not in self.scores}.values())
        played, total = 0, sum(game.size for game in games)
        # By their place, since a worker that is forked has the games already.
        scores = spread(partial(_play, games, self.known), range(len(games))) if games else ()
        for place, own in scores:
            check_folder()
            self.scores.write(games[place].key, own)
            display.advance("evaluation", played := played + games[place].size, total)
            display.overall(played, total)

    def _scores(self, game: Game) -> Scores:
        if not (scores := self.scores.read(game.key)):  # its file is damaged
            self.scores.write(game.key, scores := game.play(self.known))
        return scores

    def _notes(self, entry: Entry, results: Crossplay) -> list[str]:
        """What a reader of the results must know."""
        lists = {
            "These stages never finished and are left out": entry.unfinished,
        } | results.contest.caveats
        listed = [f"{text}: {', '.join(dict.fromkeys(who))}." for text, who in lists.items() if who]
        listed += [f"{part} has changed since the run." for part in self.edited]
        return list(dict.fromkeys([*self.notes, *results.simulation.data.warnings, *listed]))

    def _finished(self, run: StoredRun) -> list[Trial]:
        """Among several trials, only whole ones can be compared."""
        if len(run.trials) == 1:
            return run.trials
        rest = {t.number: t for t in run.trials if run.finished(t.number) != run.stages(t.number)}
        if len(rest) == len(run.trials):
            raise InputError(f"{run.folder}: has no finished trial. Try marl-grid resume.")
        if named := ", ".join(map(str, rest.values())):
            self.notes.append(f"These trials never finished and are left out: {named}.")
        return [trial for trial in run.trials if trial.number not in rest]

    def _winners(self, run: StoredRun) -> list[Trial]:
        settings, file = by_setting(self._finished(run)), run.folder / SWEEP
        if len(settings) == 1:
            return settings.popitem()[1]
        if not file.is_file():
            raise InputError(f"{run.folder}: its sweep has no winner yet. Evaluate it alone first.")
        try:
            return settings[pd.read_csv(file)["setting"][0]]
        except ValueError, KeyError:
            raise Damaged(f"{file}: is damaged. Evaluate that run alone first.") from None

    def _progress(self, seeds: list[Entry]) -> pd.DataFrame:
        curves = []
        for rows, *sources in zip(self.curves, *(entry.sources for entry in seeds), strict=True):
            rows = rows[rows.trial.isin([source.trial.number for source in sources])]
            curves.append(rows.assign(stage=rows["stage"] + sources[0].suffix))
        progress = pd.concat(curves)
        role = seeds[0].arena.simulation.threat.attacker
        starts = [
            n for n, own in seeds[0].lineups.items() if role in own.learned and not own.ranked
        ]
        return progress[~progress.stage.isin(starts)]


def _play(games: list[Game], known: dict[str, Environment], place: int) -> Scores:
    return games[place].play(known)


def _crossplay(seeds: list[Entry]) -> Crossplay:
    arena = seeds[0].arena
    contests, evaluation = [arena.contest(s.lineups) for s in seeds], arena.config.evaluation
    return Crossplay(contests, arena.budgets, evaluation.episodes, evaluation.seed)


def _league_tables(seeds: list[Entry]) -> Iterator[Table]:
    sources = [entry.sources[0] for entry in seeds]
    for stage in sources[0].trial.config.stages:
        files = [run.stage_folder(trial.number, stage.name) / ROUNDS for run, trial, _ in sources]
        if rounds := [read_json(file, list[Round]) for file in files if file.is_file()]:
            yield league_table(stage.name, rounds)
