"""The RLlib Algorithm behind every stage: sample arrays, build batches, update."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.env_runner_group import EnvRunnerGroup
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch

from marl_grid.core.arrays import Arrays, Metrics, join_metrics, tagged
from marl_grid.core.draws import derive
from marl_grid.core.errors import TrainingError
from marl_grid.networks.architectures import load_weights, weights_of
from marl_grid.training.job import Job
from marl_grid.training.local_ray import loopback_only
from marl_grid.training.runner import ArrayRunner, Sample

ITERATIONS = 50  # reports and checkpoints in a stage, at most
_IDLE_ROUNDS = 1000


class Iteration(NamedTuple):
    number: int
    agent_steps: int  # in the stage so far
    scalars: dict[str, float]  # by "role/metric", over this iteration's exploring episodes


class ArrayConfig(AlgorithmConfig):
    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class=algo_class or ArrayAlgorithm)
        self.shared: _Shared | None = None

    @property
    def job(self) -> Job:
        assert self.shared
        return self.shared.job

    def get_default_learner_class(self) -> type:
        return self.job.method.parts().learner


class _Shared:
    """RLlib deep-copies its config a dozen times. A job may hold a large data set."""

    def __init__(self, job: Job) -> None:
        self.job = job

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Shared":
        return self


class ArrayAlgorithm(Algorithm):
    @classmethod
    def get_default_config(cls) -> ArrayConfig:
        return ArrayConfig()

    def _setup_logdir(self) -> None:
        # The stock one leaves a folder in the user's home.
        self._scratch = TemporaryDirectory(prefix="marl-grid-")
        self._logdir = self._scratch.name

    def setup(self, config: ArrayConfig) -> None:
        """Unlike the stock setup, this starts no Ray unless there are remote runners."""
        self.job: Job = config.job
        job, parts = self.job, self.job.method.parts()
        self.callbacks: list[Any] = []
        self.env_runner_group = (
            EnvRunnerGroup(config=config, local_env_runner=False) if job.workers else None
        )
        self.local_runner = None if job.workers else ArrayRunner(config=config, worker_index=0)
        specs = {
            role: RLModuleSpec(
                module_class=parts.module,
                observation_space=job.learner(role).layout.space(),
                action_space=job.learner(role).actions,
                model_config={
                    "player": job.learner(role),
                    "seed": derive(job.seed, "module", role),
                },
            )
            for role in job.discounts
        }
        spec = MultiRLModuleSpec(rl_module_specs=specs)
        self.learner_group = config.build_learner_group(rl_module_spec=spec)
        self.modules = self.learner_group._learner.module
        self.builders = {
            role: parts.builder(job.method, gamma) for role, gamma in job.discounts.items()
        }
        self.rounds = self.agent_steps = 0
        self._episodes: list[Metrics] = []
        self._losses: dict[str, list[float]] = defaultdict(list)
        self._set_up_metrics()

    def step(self) -> dict[str, Any]:
        """One iteration: rounds until the next fiftieth of the stage is done."""
        share = self.agent_steps * ITERATIONS // self.job.steps + 1
        goal = math.ceil(self.job.steps * share / ITERATIONS)
        self._episodes.clear()
        self._losses.clear()
        while self.agent_steps < goal:
            self.training_step()
            if not self.agent_steps and self.rounds >= _IDLE_ROUNDS:
                raise TrainingError("the roles that learn never get to act")
        scalars = tagged(join_metrics(self._episodes))
        scalars |= {f"{role}/loss": float(np.mean(seen)) for role, seen in self._losses.items()}
        for role, builder in self.builders.items():
            scalars |= {f"{role}/{name}": value for name, value in builder.scalars.items()}
        return {"agent_steps": self.agent_steps, "scalars": scalars}

    def training_step(self) -> None:
        job = self.job
        progress, seed = self.agent_steps / job.steps, derive(job.seed, "round", self.rounds)
        sample = self.sample(progress)
        batches = {}
        for role, fresh in sample.transitions.items():
            rng = np.random.default_rng(derive(seed, "replay", role))
            if columns := self.builders[role](fresh, self.modules[role], rng):
                batches[role] = SampleBatch(columns)
            self.agent_steps += len(fresh)
        steps = job.episodes_per_round * job.simulation.horizon
        batch = MultiAgentBatch(batches, env_steps=steps)
        (losses,) = self.learner_group.update(batch=batch, progress=progress, seed=seed)
        for role, loss in losses.items():
            if not math.isfinite(loss):
                raise TrainingError(f"the loss of '{role}' is {loss}")
            self._losses[role].append(loss)
        self._episodes.append(sample.metrics)
        self.rounds += 1

    def network_weights(self) -> dict[str, Arrays]:
        return {role: weights_of(self.modules[role].network) for role in self.job.discounts}

    def cleanup(self) -> None:
        super().cleanup()
        self._scratch.cleanup()

    def sample(self, progress: float) -> Sample:
        count = self.job.episodes_per_round
        numbers = np.arange(self.rounds * count, (self.rounds + 1) * count)
        shared: dict[str, Any] = {"weights": self.network_weights(), "progress": progress}
        if self.local_runner:
            return self.local_runner.sample(numbers=numbers, **shared)
        worlds = numbers.reshape(-1, self.job.method.replicas)
        shares = np.array_split(worlds, min(self.job.workers, len(worlds)))
        assert self.env_runner_group
        parts = self.env_runner_group.foreach_env_runner(
            "sample",
            kwargs=[{"numbers": share.ravel(), **shared} for share in shares],
            remote_worker_ids=self.env_runner_group.healthy_worker_ids()[: len(shares)],
            local_env_runner=False,
        )
        return Sample.join(parts)


def build_algorithm(job: Job) -> ArrayAlgorithm:
    config = (
        ArrayConfig()
        .env_runners(env_runner_cls=ArrayRunner, num_env_runners=job.workers)
        # RLlib would log a runner's error and go on without it.
        .fault_tolerance(restart_failed_env_runners=False, ignore_env_runner_failures=False)
        .debugging(log_sys_usage=False)
    )
    config.shared = _Shared(job)
    with loopback_only(), _quiet_rllib():
        return ArrayAlgorithm(config)


def train(job: Job) -> Iterator[Iteration]:
    """Train the job's players in place. Iteration 0 comes when all is ready, before any work."""
    algorithm = build_algorithm(job)
    try:
        yield Iteration(0, 0, {})
        while algorithm.agent_steps < job.steps:
            result = algorithm.train()
            weights = algorithm.network_weights()
            for role, arrays in weights.items():
                if not all(np.isfinite(array).all() for array in arrays.values()):
                    raise TrainingError(f"the weights of '{role}' are no longer finite")
            for role, arrays in weights.items():
                load_weights(job.learner(role).network, arrays)
            yield Iteration(algorithm.iteration, result["agent_steps"], result["scalars"])
    finally:
        algorithm.stop()


@contextmanager
def _quiet_rllib() -> Iterator[None]:
    """Building any algorithm makes RLlib warn about its own internals."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)
