"""Running a plan's stages: fit filters, train, save."""

import time
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from marl_grid.core.arrays import tagged
from marl_grid.core.chain import Episodes, play
from marl_grid.core.draws import derive
from marl_grid.core.errors import TrainingError
from marl_grid.experiment.display import Display
from marl_grid.experiment.fitting import fit_filters, set_thresholds
from marl_grid.experiment.plan import Plan, Step
from marl_grid.experiment.progress import ProgressLog
from marl_grid.networks.architectures import load_weights, weights_of
from marl_grid.networks.player import NetworkPlayer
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
            fit_filters(plan, step, seed)
            if step.method:
                _train(plan, step, seed, out, log, display)
                set_thresholds(plan, step, seed)
            save_lineup(step.lineup, stage_folder(out, name))
            display.advance(1, 1)


def _train(
    plan: Plan, step: Step, seed: int, out: Path, log: ProgressLog, display: Display
) -> None:
    from marl_grid.training.algorithm import train  # importing RLlib takes seconds

    stage, config = step.stage, plan.config
    assert step.method and stage.steps
    job = Job(
        matches=step.matches(step.lineup),
        discounts={role: learner.discount for role, learner in stage.learn.items()},
        method=step.method,
        steps=stage.steps,
        budgets=step.budgets,
        seed=seed,
        workers=config.workers,
    )
    for role, learner in stage.learn.items():
        if learner.start:
            source = plan.lineups[learner.start].players[role]
            assert isinstance(source, NetworkPlayer)
            load_weights(job.learner(role).network, weights_of(source.network))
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
    episodes = Episodes(
        job.seed, "validation", np.arange(min(max(count, len(job.matches)), 1000)), job.budgets
    )
    scalars = tagged(play(job.matches, episodes))
    return {f"validation/{tag}": value for tag, value in scalars.items()}
