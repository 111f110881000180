"""Running a plan's stages: fit filters, train, save."""

import time
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from marl_grid.core.arrays import Arrays
from marl_grid.core.chain import Episodes, Rollout, play
from marl_grid.core.draws import derive
from marl_grid.core.errors import TrainingError
from marl_grid.core.simulation import Split
from marl_grid.experiment.display import Display
from marl_grid.experiment.plan import Plan, Step
from marl_grid.experiment.progress import ProgressLog
from marl_grid.policies.lineup import Lineup
from marl_grid.policies.storage import save_lineup, stage_folder
from marl_grid.training.job import Job

VALIDATIONS = 10  # in a stage, after the first


def run_stages(plan: Plan, out: Path, display: Display) -> None:
    with ExitStack() as stack:
        log = stack.enter_context(closing(ProgressLog(out)))
        if plan.config.workers and any(step.method for step in plan.steps.values()):
            from marl_grid.training.local_ray import local_ray

            stack.enter_context(local_ray(plan.config.workers))
        for name, step in plan.steps.items():
            display.begin(name)
            seed = derive(plan.config.seed, name)
            _fit_filters(plan, step, seed)
            if step.method:
                _train(plan, step, seed, out, log, display)
            save_lineup(step.lineup, stage_folder(out, name))
            display.advance(1, 1)


def _fit_filters(plan: Plan, step: Step, seed: int) -> None:
    for place, screen in enumerate(step.filters):
        # Each filter is fitted on what the ones before it let through.
        lineup = replace(step.before, filters=step.before.filters + step.filters[:place])
        examples = _Examples(plan, lineup, step, derive(seed, "examples", place))
        screen.load(screen.fit(plan.simulation, examples, derive(seed, "fit", place)))


class _Examples:
    def __init__(self, plan: Plan, lineup: Lineup, step: Step, seed: int) -> None:
        self.plan, self.lineup, self.attack, self.seed = plan, lineup, step.attack, seed

    def __call__(self, episodes: int, *, attacked: bool, split: Split = "train") -> Arrays:
        if split == "test":
            raise TrainingError("a filter may not be fitted on test episodes")
        simulation = self.plan.simulation
        match = self.lineup.match(simulation, self.attack if attacked else None)
        budgets = [budget for budget in self.plan.config.budgets if budget > 0] if attacked else []
        steps = []
        for part in Episodes(self.seed, split, np.arange(episodes), budgets or [0]).batches(
            simulation
        ):
            rollout = Rollout(match, part)
            while not rollout.done:
                kept = rollout.tampered if attacked else slice(None)
                steps.append({name: seen[kept] for name, seen in rollout.observations.items()})
                rollout.play_step()
        return {name: np.concatenate([step[name] for step in steps]) for name in steps[0]}


def _train(
    plan: Plan, step: Step, seed: int, out: Path, log: ProgressLog, display: Display
) -> None:
    from marl_grid.training.algorithm import train  # importing RLlib takes seconds

    stage, config = step.stage, plan.config
    assert step.method and stage.steps
    job = Job(
        match=step.lineup.match(plan.simulation, step.attack),
        discounts={role: learner.discount for role, learner in stage.learn.items()},
        method=step.method,
        steps=stage.steps,
        budgets=config.budgets,
        seed=seed,
        workers=config.workers,
    )
    checkpoint = stage_folder(out, stage.name, "checkpoints")
    try:
        for number, agent_steps, scalars in train(job):
            save_lineup(step.lineup, checkpoint)
            if number == 0:
                start, checks = time.perf_counter(), 0
                continue
            if agent_steps * VALIDATIONS >= checks * job.steps:
                checks = agent_steps * VALIDATIONS // job.steps + 1
                scalars |= _validate(job)
            log.write(stage.name, number, agent_steps, scalars, time.perf_counter() - start)
            display.advance(min(agent_steps, job.steps - 1), job.steps)
    except TrainingError as error:
        raise TrainingError(
            f"stage '{stage.name}' stopped: {error}. The last good checkpoint is in {checkpoint}"
        ) from None


def _validate(job: Job) -> dict[str, float]:
    """The same few episodes each time, since the luck of training episodes hides progress."""
    count = job.steps // (job.steps_per_episode * VALIDATIONS * 20)  # a twentieth of the sampling
    episodes = Episodes(job.seed, "validation", np.arange(min(max(count, 1), 1000)), job.budgets)
    metrics = play(job.match, episodes)
    return {f"validation/{role}/{name}": ratio.mean() for (role, name), ratio in metrics.items()}
