"""Running a trial's stages: fit filters, train, save. What is already saved isn't done again."""

import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np

from marl_grid.core.arrays import tagged
from marl_grid.core.chain import Episodes, play
from marl_grid.core.draws import derive
from marl_grid.core.errors import TrainingError
from marl_grid.experiment.checkpoints import Checkpoint, Checkpoints
from marl_grid.experiment.interrupts import Stop
from marl_grid.experiment.plan import Plan
from marl_grid.experiment.progress import ProgressLog
from marl_grid.experiment.step import Step
from marl_grid.networks.architectures import load_weights, weights_of
from marl_grid.networks.player import NetworkPlayer
from marl_grid.policies.storage import is_saved, load_lineup, save_lineup, stage_folder
from marl_grid.training import fitting
from marl_grid.training.job import Job

VALIDATIONS = 10  # in a stage, after the first


class Watcher(Protocol):
    def begin(self, name: str) -> None: ...

    def advance(self, done: int, total: int) -> None: ...

    def warn(self, *lines: str) -> None: ...


@dataclass
class Stages:
    plan: Plan
    out: Path
    trial: int
    log: ProgressLog
    watcher: Watcher
    stop: Stop

    def run(self) -> None:
        for name, step in self.plan.steps.items():
            self.stop.check()
            folder = stage_folder(self.out, name, trial=self.trial)
            if step.settle:
                step.settle()
            if is_saved(folder):
                step.fill(load_lineup(folder))
                continue
            self.watcher.begin(name)
            seed = derive(self.plan.config.seed[0], name)
            if step.method:
                self._learn(step, seed)
                set_thresholds(self.plan, step, seed)
            else:
                fit_filters(self.plan, step, seed)
            if step.conclude:
                step.conclude(folder.parent)
            save_lineup(step.lineup, folder)
            self.watcher.advance(1, 1)

    def _learn(self, step: Step, seed: int) -> None:
        from marl_grid.training.algorithm import LearnerLost  # importing RLlib takes seconds

        name, config = step.stage.name, self.plan.config
        assert step.method and step.stage.steps
        job = Job(
            matches=step.matches(step.lineup),
            discounts={role: learner.discount for role, learner in step.stage.learn.items()},
            method=step.method,
            steps=step.stage.steps,
            budgets=step.budgets,
            seed=seed,
            shares=step.shares,
            **config.model_dump(include={"workers", "learners", "gpus", "threads"}),
        )
        checkpoints = Checkpoints(stage_folder(self.out, name, "checkpoints", self.trial))
        try:
            try:
                self._train(step, job, checkpoints)
            except LearnerLost as lost:
                self.watcher.warn(f"{name}: {lost}. Learning goes on in this process.")
                self._train(step, replace(job, learners=0, gpus=0), checkpoints)
        except TrainingError as error:
            kept = "".join(f". The last good checkpoint is in {p}" for p in checkpoints.saved()[:1])
            raise TrainingError(f"stage '{name}' stopped: {error}{kept}") from None
        checkpoints.prune(keep=1)

    def _prepare(self, step: Step, job: Job, checkpoints: Checkpoints) -> Checkpoint | None:
        if saved := checkpoints.newest(self.watcher.warn):
            step.fill(saved.lineup)
            return saved
        fit_filters(self.plan, step, job.seed)
        for role, learner in step.stage.learn.items():
            if learner.start:
                source = self.plan.lineups[learner.start].players[role]
                assert isinstance(source, NetworkPlayer)
                load_weights(job.learner(role).network, weights_of(source.network))
        return None

    def _train(self, step: Step, job: Job, checkpoints: Checkpoints) -> None:
        from marl_grid.training.algorithm import build_algorithm

        saved, name = self._prepare(step, job, checkpoints), step.stage.name
        algorithm, period = build_algorithm(job), self.plan.config.checkpoint_seconds
        iteration, seconds, due = 0, 0.0, 0.0

        def save() -> None:
            nonlocal due
            checkpoint = Checkpoint(step.lineup, algorithm.memory(), iteration, seconds)
            checkpoints.save(checkpoint, algorithm.agent_steps)
            due = time.perf_counter() + period

        def pause() -> bool:
            return time.perf_counter() >= due or self.stop.requested()

        try:
            if saved:
                algorithm.recall(saved.memory)
                iteration, seconds, saved = saved.iteration, saved.seconds, None
            save()
            self.log.begin(name, algorithm.agent_steps)
            start = time.perf_counter() - seconds
            with self.stop.deferred():
                while (before := algorithm.agent_steps) < job.steps and not self.stop.requested():
                    scalars, notes = algorithm.iterate(pause)
                    steps, iteration = algorithm.agent_steps, iteration + 1
                    tenths = {count * VALIDATIONS // job.steps for count in (before, steps)}
                    if iteration == 1 or len(tenths) > 1:
                        scalars |= _validate(job)
                    seconds = time.perf_counter() - start
                    self.log.write(name, iteration, steps, scalars, seconds)
                    self.watcher.warn(*notes)
                    self.watcher.advance(min(steps, job.steps - 1), job.steps)
                    if pause():
                        save()
                save()
        finally:
            algorithm.stop()


def _validate(job: Job) -> dict[str, float]:
    """The same few episodes each time, since the luck of training episodes hides progress."""
    count = job.steps // (job.steps_per_episode * VALIDATIONS * 20)  # a twentieth of the sampling
    episodes = Episodes(
        job.seed, "validation", np.arange(min(max(count, len(job.matches)), 1000)), job.budgets
    )
    scalars = tagged(play(job.matches, episodes, job.shares))
    return {f"validation/{tag}": value for tag, value in scalars.items()}


def fit_filters(plan: Plan, step: Step, seed: int) -> None:
    calm, attacked = step.before.match(step.simulation), step.matches(step.before)
    earlier = {name: lineup.players for name, lineup in plan.lineups.items()}
    rest = attacked if step.attacks else [], step.shares, step.budgets, seed, earlier
    for own, fitted in zip(
        step.filters, fitting.fit_filters(step.filters, calm, *rest), strict=True
    ):
        own.load(fitted.weights)


def set_thresholds(plan: Plan, step: Step, seed: int) -> None:
    for role, learner in step.stage.learn.items():
        if learner.false_alarms:
            calm, player = step.lineup.match(step.simulation), step.lineup.players[role]
            assert isinstance(player, NetworkPlayer)
            player.threshold = fitting.threshold_for(role, learner.false_alarms, calm, seed)
