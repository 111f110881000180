"""Train, run, resume and evaluate: what the command line and Python both call."""

import errno
import shlex
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from itertools import count
from pathlib import Path

from marl_grid.core.errors import InputError, TrainingError
from marl_grid.core.files import write_whole
from marl_grid.experiment.display import Display
from marl_grid.experiment.folder import Record, dated_folder, empty_folder, existing_run, locked
from marl_grid.experiment.interrupts import Stop
from marl_grid.experiment.judging import Jury, Result
from marl_grid.experiment.launch import Experiment
from marl_grid.experiment.loading import CONFIG, dump_config, load_config, override_keys
from marl_grid.experiment.resources import Map, check_machine, cluster_address, workplace
from marl_grid.experiment.resuming import check_changes, set_aside

Location = str | Path
_EVALUATION_KEYS = ("env", "budgets", "attacks", "evaluation", "threads", "workers")
_DISK_ERRORS = errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS


def train(
    config: Location,
    overrides: Sequence[str] = (),
    *,
    out: Location | None = None,
    address: str | None = None,
    quiet: bool = False,
) -> Path:
    """Run the stages of a YAML file or preset, and return the run's folder."""
    return _begin(config, overrides, out, address, Display(quiet), evaluates=False)[0]


def run(
    config: Location,
    overrides: Sequence[str] = (),
    *,
    out: Location | None = None,
    address: str | None = None,
    quiet: bool = False,
) -> Result:
    """Train, evaluate and write the report."""
    _, result = _begin(config, overrides, out, address, Display(quiet), evaluates=True)
    assert result
    return result


def resume(
    run: Location,
    overrides: Sequence[str] = (),
    *,
    address: str | None = None,
    quiet: bool = False,
) -> Result | None:
    """Finish or extend a run. There is a result unless `train` began it."""
    folder, display = existing_run(run), Display(quiet)
    with locked(folder):
        old, then = load_config(folder / CONFIG), Record.read(folder)
        experiment = Experiment(load_config(folder / CONFIG, overrides), folder)
        now = experiment.record(then.evaluates)
        display.warn(*check_changes(old, experiment.config, then, now))
        with _workplace(experiment, address, display) as spread:
            experiment.check_cluster(folder, display.warn)
            if aside := set_aside(folder, old, experiment.config):
                display.warn(f"What the longer stages outdate is kept in {aside}.")
            then._replace(data=then.data | now.data).write(folder)
            write_whole(folder / CONFIG, dump_config(experiment.config))
            return _finish(experiment, folder, display, spread, then.evaluates)


def evaluate(
    runs: Location | Sequence[Location],
    overrides: Sequence[str] = (),
    *,
    out: Location | None = None,
    address: str | None = None,
    quiet: bool = False,
) -> Result:
    """Play the saved attackers of these runs against their saved defenses.

    The first run's config, with the overrides, gives the environment and the untrained attacks.
    """
    folders = [existing_run(f) for f in ([runs] if isinstance(runs, str | Path) else runs)]
    if not folders:
        raise InputError("name at least one run's folder")
    keys = override_keys(overrides)
    # The machine that trained may have had more CPUs.
    config = load_config(folders[0] / CONFIG, ["workers=0", "learners=0", "gpus=0", *overrides])
    for key in keys:
        if key.partition(".")[0] not in _EVALUATION_KEYS:
            raise InputError(f"{key}: evaluation can change only {', '.join(_EVALUATION_KEYS)}")
    check_machine(config, address := cluster_address(address))
    jury, target, display = Jury(folders, config), folders[0], Display(quiet)
    # Unless nothing differs, the run's own results stay as they are.
    apart = out or len(folders) > 1 or set(keys) - {"workers", "evaluation.charts"}
    if not apart:
        Record.read(target).check_data(Record.now(True, jury.simulation_settings()))
    with ExitStack() as stack:
        spread = stack.enter_context(workplace([config], address, display.warn))
        if apart:
            numbered = (target / "evaluations" / str(number) for number in count(1))
            target = empty_folder(out or next(path for path in numbered if not path.exists()))
        stack.enter_context(locked(target))
        if apart:
            write_whole(target / CONFIG, dump_config(config))
        return jury.judge(target, display, spread)


def _begin(
    config: Location,
    overrides: Sequence[str],
    out: Location | None,
    address: str | None,
    display: Display,
    evaluates: bool,
) -> tuple[Path, Result | None]:
    experiment = Experiment(load_config(config, overrides))
    work = _workplace(experiment, address, display)
    folder = empty_folder(out or dated_folder(Path(config).stem))
    with work as spread:
        experiment.check_cluster(folder, display.warn)
        with locked(folder):
            empty_folder(folder)  # another run may have been quicker
            experiment.record(evaluates).write(folder)
            write_whole(folder / CONFIG, dump_config(experiment.config))
            return folder, _finish(experiment, folder, display, spread, evaluates)


def _workplace(
    experiment: Experiment, address: str | None, display: Display
) -> AbstractContextManager[Map]:
    """Checks the machine at once. No Ray starts until the result is entered."""
    configs, address = [plan.config for plan in experiment.plans], cluster_address(address)
    for config in configs:
        check_machine(config, address)
    return workplace(configs, address, display.warn)


def _finish(
    experiment: Experiment, folder: Path, display: Display, spread: Map, evaluates: bool
) -> Result | None:
    stop, result = Stop(folder), None
    go_on = f"Go on with: marl-grid resume {shlex.quote(str(folder))}"
    try:
        with stop.listening(f"Stopped, and saved. {go_on}"):
            with display:
                display.warn(*experiment.warnings())
                failures = experiment.train(folder, display, stop)
            if len(failures) < len(experiment.trials):
                display.say(f"Policies: {folder / 'policies'}")
                if evaluates:
                    # From the disk, so that the results are those of what users will load.
                    result = Jury([folder], experiment.config).judge(folder, display, spread)
    except OSError as error:
        if error.errno not in _DISK_ERRORS:
            raise
        raise TrainingError(
            f"{folder}: can't be written: {error.strerror}. What was saved is whole. {go_on}"
        ) from None
    if failures:
        raise TrainingError("\n".join(failures))
    return result
