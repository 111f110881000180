"""Train, run and evaluate: what the command line and Python both call."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path

import pandas as pd

from marl_grid.core.errors import InputError
from marl_grid.core.settings import user_path
from marl_grid.evaluation.crossplay import Crossplay
from marl_grid.evaluation.findings import defense_table, findings
from marl_grid.evaluation.report import render_report
from marl_grid.experiment.arena import Arena
from marl_grid.experiment.display import Display
from marl_grid.experiment.loading import CONFIG, dump_config, load_config
from marl_grid.experiment.plan import Plan
from marl_grid.experiment.saved_runs import SavedRuns
from marl_grid.experiment.stages import run_stages
from marl_grid.networks.architectures import torch_threads

Location = str | Path
_EVALUATION_KEYS = ("env", "budgets", "attacks", "evaluation", "threads")


@dataclass(frozen=True)
class Result:
    folder: Path
    table: pd.DataFrame  # the rows of results.csv
    findings: list[str]


def train(
    config: Location,
    overrides: Sequence[str] = (),
    *,
    out: Location | None = None,
    quiet: bool = False,
) -> Path:
    """Run the stages of a YAML file or preset, and return the run's folder."""
    return _train(config, overrides, out, quiet)[1]


def run(
    config: Location,
    overrides: Sequence[str] = (),
    *,
    out: Location | None = None,
    quiet: bool = False,
) -> Result:
    """Train, evaluate and write the report."""
    plan, folder = _train(config, overrides, out, quiet)
    # From the disk, so that the results are those of the policies that users will load.
    return _evaluate(plan, SavedRuns([folder], plan), folder, quiet)


def evaluate(
    runs: Location | Sequence[Location],
    overrides: Sequence[str] = (),
    *,
    out: Location | None = None,
    quiet: bool = False,
) -> Result:
    """Play the saved attackers of these runs against their saved defenses.

    The first run's config, with the overrides, gives the environment and the untrained attacks.
    """
    folders = [user_path(f) for f in ([runs] if isinstance(runs, str | Path) else runs)]
    if not folders:
        raise InputError("name at least one run's folder")
    for folder in folders:
        if not (folder / CONFIG).is_file():
            raise InputError(f"{folder}: is not a run's folder: it has no {CONFIG}")
    config = load_config(folders[0] / CONFIG, overrides)
    for override in overrides:
        key = override.partition("=")[0]
        if key.partition(".")[0] not in _EVALUATION_KEYS:
            raise InputError(f"{key}: evaluation can change only {', '.join(_EVALUATION_KEYS)}")
    config.workers = 0  # the machine that trained may have had more CPUs
    arena = Arena(config)
    saved = SavedRuns(folders, arena)
    if out is None and len(folders) == 1 and not overrides:
        return _evaluate(arena, saved, folders[0], quiet)
    # The run's own results stay as they are.
    numbered = (folders[0] / "evaluations" / str(number) for number in count(1))
    target = _create(Path(out) if out else next(path for path in numbered if not path.exists()))
    (target / CONFIG).write_text(dump_config(config), encoding="utf-8")
    return _evaluate(arena, saved, target, quiet)


def _train(
    config: Location, overrides: Sequence[str], out: Location | None, quiet: bool
) -> tuple[Plan, Path]:
    plan = Plan(load_config(config, overrides))
    folder = _create(Path(out or f"runs/{Path(config).stem}-{datetime.now():%Y%m%d-%H%M%S}"))
    try:
        with (folder / CONFIG).open("x", encoding="utf-8") as file:
            file.write(dump_config(plan.config))
    except FileExistsError:
        raise InputError(f"{folder}: another run has just started there") from None
    with torch_threads(plan.config.threads), Display(quiet) as display:
        simulations = [plan.simulation, *(step.simulation for step in plan.steps.values())]
        display.warn(*dict.fromkeys(line for s in simulations for line in s.warnings()))
        run_stages(plan, folder, display)
    display.say(f"Policies: {folder / 'policies'}")
    return plan, folder


def _evaluate(arena: Arena, saved: SavedRuns, folder: Path, quiet: bool) -> Result:
    config = arena.config
    contest = arena.contest(saved.lineups)
    results = Crossplay(contest, arena.budgets, config.evaluation.episodes, config.evaluation.seed)
    with torch_threads(config.threads):
        with Display(quiet) as display:
            display.begin("evaluation")
            results.run(display.advance)
        table = results.table(config.seed)
        table.to_csv(folder / "results.csv", index=False)
        report = render_report(results, saved.title, saved.progress, saved.notes)
    (folder / "report.html").write_text(report, encoding="utf-8")
    found = findings(results)
    display.say(
        "", *(f"- {line}" for line in [*found, *saved.notes, arena.simulation.provenance]), ""
    )
    display.table(defense_table(results))
    display.say(f"Report: {folder / 'report.html'}")
    return Result(folder, table, found)


def _create(folder: Path) -> Path:
    folder = user_path(folder)
    try:
        if folder.is_dir() and any(folder.iterdir()):
            raise InputError(f"{folder}: is not empty. Choose another folder with --out.")
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: can't be the output folder: {error.strerror}") from None
    return folder
