"""A config's trials, checked and then trained: one in this process, or several on Ray Tune."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

from marl_grid.core.errors import InputError, located
from marl_grid.core.settings import user_path
from marl_grid.experiment import progress
from marl_grid.experiment.config import Config, Sweep
from marl_grid.experiment.display import Display
from marl_grid.experiment.folder import Record, data_files, locked
from marl_grid.experiment.interrupts import Interrupted, Stop
from marl_grid.experiment.plan import Plan
from marl_grid.experiment.resources import bundles
from marl_grid.experiment.stages import Stages, Watcher
from marl_grid.experiment.sweeps import goal
from marl_grid.experiment.trials import expand
from marl_grid.networks.architectures import torch_threads
from marl_grid.policies.storage import is_saved, stage_folder


class Experiment:
    """Making one shows every trial's mistakes. `saved` is the folder of a run that goes on."""

    def __init__(self, config: Config, saved: Path | None = None) -> None:
        self.trials, self.plans = expand(config), []
        for trial in self.trials:
            own = saved and stage_folder(saved, "", trial=trial.number)
            with located(f"sweep: {trial.setting}" if trial.setting else ""):
                self.plans.append(Plan(trial.config, own))
                if config.sweep:
                    goal(config.sweep, self.plans[-1], self.plans[-1].lineups)
        # A sweep may exchange a component, so its settings can't be filled in beforehand.
        resolved = self.plans[0].config
        if not config.sweep:
            config = resolved.model_copy(update={"seed": config.seed})
        else:
            _pin_paths(config.sweep, self.plans)
            swept = {key.split(".")[1] for key in config.sweep.keys if key.startswith("env.")}
            config.env |= {key: value for key, value in resolved.env.items() if key not in swept}
        self.config = config
        self.simulations = [
            simulation
            for plan in self.plans
            for simulation in (plan.simulation, *(step.simulation for step in plan.steps.values()))
        ]

    def warnings(self) -> list[str]:
        return list(dict.fromkeys(line for s in self.simulations for line in s.data.warnings))

    def record(self, evaluates: bool) -> Record:
        return Record.now(evaluates, (simulation.settings for simulation in self.simulations))

    def unfinished(self, out: Path) -> list[int]:
        return [
            number
            for number, plan in enumerate(self.plans)
            if not all(is_saved(stage_folder(out, name, trial=number)) for name in plan.steps)
        ]

    def check_cluster(self, out: Path, warn: Callable[[str], None]) -> None:
        needs = [self._needs(number) for number in range(len(self.trials))]
        if not any(needs):
            return
        from marl_grid.training.cluster import await_room, check_shared

        largest = max(needs, key=lambda need: sum(sum(bundle.values()) for bundle in need))
        await_room([bundle for bundle in largest if bundle], self.config.wait, warn)
        if len(self.trials) > 1:
            check_shared(out)

    def train(self, out: Path, display: Display, stop: Stop) -> list[str]:
        """Returns what went wrong with each trial that failed. A single one's error is raised."""
        if len(self.trials) == 1:
            _run(self.plans[0], out, 0, True, display, stop)
            return []
        if not (todo := self.unfinished(out)):
            progress.gather(out, range(len(self.trials)))
            return []
        from marl_grid.training.tuning import run_trials

        work = partial(_run_remotely, self.plans, out.absolute())
        needs = {number: self._needs(number) for number in todo}
        try:
            with stop.deferred():
                errors = run_trials(work, needs, self.config.parallel, out, display.trial_news)
        finally:
            with suppress(OSError):
                progress.gather(out, range(len(self.trials)))
        return [f"{self.trials[number]} failed: {error}" for number, error in errors.items()]

    def _needs(self, number: int) -> list[dict[str, float]]:
        config = self.plans[number].config
        if len(self.trials) == 1:
            return bundles(config)
        # Sampling and learning take turns, so a trial with workers needs no CPU of its own.
        return [{} if config.workers else {"CPU": config.threads}, *bundles(config)]


def _pin_paths(sweep: Sweep, plans: list[Plan]) -> None:
    """Make swept files absolute, so that the saved config finds them from any folder."""
    files = {path for plan in plans for path in data_files(plan.simulation.settings.model_dump())}

    def pinned(value: Any) -> Any:
        if isinstance(value, list):
            return [pinned(item) for item in value]
        path = user_path(value).absolute() if isinstance(value, str) else None
        return str(path) if path in files else value

    sweep.grid = {key: pinned(values) for key, values in sweep.grid.items()}
    for span in sweep.random.values():
        span.choice = pinned(span.choice)


def _run(plan: Plan, out: Path, trial: int, alone: bool, watcher: Watcher, stop: Stop) -> None:
    with torch_threads(plan.config.threads):
        Stages(plan, out, trial, progress.ProgressLog(out, trial, alone), watcher, stop).run()


def _run_remotely(
    plans: list[Plan], out: Path, trial: int, report: Callable[[dict[str, Any]], None]
) -> None:
    if not out.is_dir():  # a node that joined after the check
        raise InputError(f"{out}: its node doesn't see this folder")
    (own := stage_folder(out, "", "checkpoints", trial)).mkdir(parents=True, exist_ok=True)
    # A killed run's trial may live for a few seconds more.
    with locked(own, patience=60), suppress(Interrupted):
        watcher = _Reporter(report, list(plans[trial].steps))
        _run(plans[trial], out, trial, False, watcher, Stop(out))


@dataclass
class _Reporter:
    report: Callable[[dict[str, Any]], None]
    stages: list[str]
    stage: str = ""
    quiet_until: float = 0.0

    def begin(self, name: str) -> None:
        self.stage = name

    def advance(self, done: int, total: int) -> None:
        share = (self.stages.index(self.stage) + done / total) / len(self.stages)
        if share == 1 or monotonic() > self.quiet_until:  # a report waits for Tune to take it
            self.report({"share": share})
            self.quiet_until = monotonic() + 3

    def warn(self, *lines: str) -> None:
        if lines:
            self.report({"warnings": lines})
