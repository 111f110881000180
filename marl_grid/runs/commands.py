"""Train, run, resume and evaluate: what the command line and Python both call."""

import shlex
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from marl_grid.core.errors import InputError, TrainingError
from marl_grid.core.files import write_whole
from marl_grid.core.imports import opening, trusting
from marl_grid.core.keys import edited, steady_digests
from marl_grid.plan.experiment import Experiment
from marl_grid.plan.loading import CONFIG, Source, dump_config, load_config, override_keys
from marl_grid.plan.stored import Record, StoredRun, existing_run
from marl_grid.policies.provenance import Environment
from marl_grid.policies.storage import RECORD
from marl_grid.runs.display import Display
from marl_grid.runs.evaluate import Evaluator, Result
from marl_grid.runs.folder import Check, dated_folder, empty_folder, locked, next_numbered
from marl_grid.runs.interrupts import Stop
from marl_grid.runs.progress import PROGRESS, read_progress
from marl_grid.runs.resources import Workplace, workplace
from marl_grid.runs.resuming import check_changes, clear_stale
from marl_grid.runs.scheduler import spread
from marl_grid.runs.training import Training

Location = str | Path
_EVALUATION_KEYS = "env", "budgets", "attacks", "evaluation", "threads", "workers", "parallel"


def train(
    config: Source,
    overrides: Sequence[str] = (),
    *,
    out: Location | None = None,
    address: str | None = None,
    quiet: bool = False,
    trust: bool = False,
) -> Path:
    """Run the stages of a YAML file, a preset, a dict or a Config, and return the run's folder."""
    return _begin(config, overrides, out, address, Display(quiet), trust, evaluates=False)[0]


def run(
    config: Source,
    overrides: Sequence[str] = (),
    *,
    out: Location | None = None,
    address: str | None = None,
    quiet: bool = False,
    trust: bool = False,
) -> Result:
    """Train, evaluate and write the report."""
    _, result = _begin(config, overrides, out, address, Display(quiet), trust, evaluates=True)
    assert result
    return result


def resume(
    run: Location,
    overrides: Sequence[str] = (),
    *,
    address: str | None = None,
    quiet: bool = False,
    trust: bool = False,
) -> Result | None:
    """Finish or extend a run. There is a result unless `train` began it."""
    return go_on(existing_run(run), overrides, address, Display(quiet), trust)


def go_on(
    folder: Path, overrides: Sequence[str], address: str | None, display: Display, trust: bool
) -> Result | None:
    with (
        trusting(trust, *overrides),
        opening(folder),
        steady_digests(),
        locked(folder, partial(_advice, folder)) as check,
    ):
        stored = StoredRun(folder)
        read_progress(folder / PROGRESS)
        experiment = Experiment(asked := stored.configured(overrides), stored)
        then, now = stored.record, experiment.record(stored.record.evaluates)
        display.warn(*check_changes(stored, asked, experiment, now))
        with _workplace(experiment, address, display) as place:
            display.warn(*(f"{part} has changed." for part in edited(then.code)))
            display.warn(*clear_stale(stored, experiment))
            record = now.model_copy(
                update={"versions": then.versions, "data": then.data | now.data}
            )
            return _finish(experiment, record, folder, check, display, place)


def evaluate(
    runs: Location | Sequence[Location],
    overrides: Sequence[str] = (),
    *,
    out: Location | None = None,
    address: str | None = None,
    quiet: bool = False,
    trust: bool = False,
) -> Result:
    """Play the saved attackers of these runs against their saved defenses.

    The first run's config, with the overrides, gives the environment and the untrained attacks.
    """
    folders = [existing_run(f) for f in ([runs] if isinstance(runs, str | Path) else runs)]
    if not folders:
        raise InputError("name at least one run's folder")
    keys, display, known = override_keys(overrides), Display(quiet), dict[str, Environment]()
    with trusting(trust, *overrides), opening(target := folders[0]), steady_digests():
        stored = list(map(StoredRun, folders))
        # The machine that trained may have had more CPUs.
        config = stored[0].configured(["workers=0", "learners=0", "gpus=0", *overrides])
        for key in keys:
            if key.partition(".")[0] not in _EVALUATION_KEYS:
                raise InputError(f"{key}: evaluation can change only {', '.join(_EVALUATION_KEYS)}")
        evaluator = Evaluator(stored, config, known)
        # Unless nothing differs, the run's own results stay as they are.
        changed = set(keys) - {"workers", "parallel", "evaluation.charts"}
        if not (apart := out or len(folders) > 1 or changed or evaluator.edited):
            stored[0].record.check_data(known)
        with workplace([config], address, display.warn, trains=False) as place:
            if apart:
                target = empty_folder(out or next_numbered(target / "evaluations"))
            with locked(target) as check:
                if apart:
                    write_whole(target / CONFIG, dump_config(config))
                return evaluator.write(target, check, display, partial(spread, place.evaluation))


def _begin(
    source: Source,
    overrides: Sequence[str],
    out: Location | None,
    address: str | None,
    display: Display,
    trust: bool,
    evaluates: bool,
) -> tuple[Path, Result | None]:
    config = load_config(source, overrides)
    title = Path(source).stem if isinstance(source, str | Path) else "run"
    with trusting(trust, config.model_dump_json()), steady_digests():
        experiment = Experiment(config)
        folder = empty_folder(out or dated_folder(title), make=False)
        return folder, begin(experiment, folder, address, display, evaluates)


def begin(
    experiment: Experiment, folder: Path, address: str | None, display: Display, evaluates: bool
) -> Result | None:
    with (
        _workplace(experiment, address, display) as place,
        locked(empty_folder(folder), partial(_advice, folder)) as check,
    ):
        empty_folder(folder)  # another run may have been quicker
        return _finish(experiment, experiment.record(evaluates), folder, check, display, place)


def _workplace(
    experiment: Experiment, address: str | None, display: Display
) -> AbstractContextManager[Workplace]:
    return workplace([plan.config for plan in experiment.plans], address, display.warn)


def _finish(
    experiment: Experiment,
    record: Record,
    folder: Path,
    check: Check,
    display: Display,
    place: Workplace,
) -> Result | None:
    # At every step the folder opens, since a record of this format has its own copy of the config.
    if (folder / RECORD).exists() and Record.read(folder / RECORD).config:
        (folder / CONFIG).unlink(missing_ok=True)
    record.write(folder / RECORD)
    write_whole(folder / CONFIG, dump_config(experiment.config))
    stored, stop, result = StoredRun(folder), Stop(), None
    with stop.listening(_advice(folder)):
        with display:
            display.warn(*experiment.warnings())
            (training := Training(experiment, stored, display, stop)).finish(place, check)
        if len(training.failures) < len(experiment.trials):
            display.say(f"Policies: {folder / 'policies'}")
            if record.evaluates:
                # From the disk, so that the results are those of what users will load.
                evaluator = Evaluator([stored], experiment.config, experiment.environments)
                result = evaluator.write(folder, check, display, partial(spread, place.evaluation))
    if training.failures:
        raise TrainingError("\n".join(text for _, text in sorted(training.failures.items())))
    return result


def _advice(folder: Path) -> str:
    if not (folder / RECORD).exists():
        return ""
    trust = " --trust" * bool(Record.read(folder / RECORD).code)
    return f"Go on with: marl-grid resume {shlex.quote(str(folder))}{trust}"
