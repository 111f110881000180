"""The RLlib Algorithm behind every stage: sample arrays, and hand them to the learners."""

import logging
import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import ray
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.env_runner_group import EnvRunnerGroup

from marl_grid.core.arrays import Arrays, Metrics, Ratio, tagged
from marl_grid.core.draws import derive
from marl_grid.core.errors import InputError, LearnerLost, TrainingError
from marl_grid.networks.architectures import load_weights
from marl_grid.training import ray_internals
from marl_grid.training.cluster import code_digest, fetch, has_room
from marl_grid.training.job import IN_PATIENCE, Job, learner_bundle
from marl_grid.training.runner import ArrayRunner, Sample
from marl_grid.training.sampling import LOST, Runners

ITERATIONS = 50  # reports in a stage
_IDLE_STEPS = 500_000  # chances to decide, after which a stage with no decision is given up


class Iteration(NamedTuple):
    scalars: dict[str, float]  # by "role/metric", over this iteration's exploring episodes
    notes: list[str]  # about the workers


class ArrayConfig(AlgorithmConfig):
    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class=algo_class or ArrayAlgorithm)
        self.shared: _Shared | None = None
        self.code: str | None = None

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

    def __deepcopy__(self, memo: dict[int, Any]) -> _Shared:
        return self


class ArrayAlgorithm(ray_internals.AlgorithmHooks, Algorithm):
    @classmethod
    def get_default_config(cls) -> ArrayConfig:
        return ArrayConfig()

    def setup(self, config: ArrayConfig) -> None:
        """Unlike the stock setup, this starts no Ray unless something is remote."""
        self.job: Job = config.job
        job = self.job
        self.callbacks: list[Any] = []
        self.notes: list[str] = []
        specs = {
            role: RLModuleSpec(
                module_class=job.method.parts().module,
                observation_space=job.learner(role).inputs.space(),
                action_space=job.learner(role).actions,
                model_config={
                    "player": job.learner(role),
                    "seed": derive(job.seed, "module", role),
                },
            )
            for role in job.discounts
        }
        self.env_runner_group = self.runners = None
        if job.workers:
            # In a stage's placement group, the runners have the first bundles.
            self.env_runner_group = EnvRunnerGroup(
                config=config, local_env_runner=False, pg_offset=-1
            )
            self.runners = Runners(self.env_runner_group, self.notes)
        reserved = ray.util.get_current_placement_group() if job.learners else None
        needs = [learner_bundle(job.threads, job.gpus)] * job.learners
        if needs and not reserved and not has_room(needs, 30):  # RLlib would wait for ever
            self.end_runners()
            raise LearnerLost("there is no room for the learners")
        try:
            self.learner_group = config.build_learner_group(
                rl_module_spec=MultiRLModuleSpec(rl_module_specs=specs),
                placement_group=reserved,
            )
        except Exception as error:
            # Ray Train wraps the loss in errors of its own. If it is a bug, it will recur here.
            if not job.learners or isinstance(error, InputError):
                raise
            self.end_runners()
            raise LearnerLost(f"a learner couldn't start ({type(error).__name__})") from None
        self.weights: dict[str, Arrays] = self._ask("network_weights")
        self.rounds = self.agent_steps = self.last_gain = 0
        self._pause: Callable[[], bool] = bool
        self._sums: Metrics = {}
        self._losses: dict[str, list[float]] = defaultdict(list)
        self._scalars: dict[str, float] = {}
        self.set_up_metrics()

    @cached_property
    def local_runner(self) -> ArrayRunner:
        return ArrayRunner(config=self.config, worker_index=0)

    def iterate(self, pause: Callable[[], bool]) -> Iteration:
        """Train the job's players in place: until the next report is due, or `pause` says so."""
        self._pause = pause
        scalars = self.train()["scalars"]
        for role, arrays in self.weights.items():
            if not all(np.isfinite(array).all() for array in arrays.values()):
                raise TrainingError(f"the weights of '{role}' are no longer finite")
            load_weights(self.job.learner(role).network, arrays)
        notes, self.notes[:] = list(self.notes), []
        return Iteration(scalars, notes)

    def step(self) -> dict[str, Any]:
        job = self.job
        span, parts = (job.patience, IN_PATIENCE) if job.patience else (job.steps, ITERATIONS)
        goal = min(math.ceil(span * (self.agent_steps * parts // span + 1) / parts), job.steps)
        self._sums.clear()
        self._losses.clear()
        self.training_step()
        while self.agent_steps < goal and not self._pause():
            self.training_step()
        losses = {f"{role}/loss": float(np.mean(seen)) for role, seen in self._losses.items()}
        return {"scalars": tagged(self._sums) | losses | self._scalars}

    def training_step(self) -> None:
        job = self.job
        progress, seed = self.agent_steps / job.steps, derive(job.seed, "round", self.rounds)
        transitions, metrics = self.sample(progress)
        if job.patience:  # the learning rate falls while nothing is gained, and recovers after
            stall = (self.agent_steps - self.last_gain) / job.patience
            progress = max(progress, min(stall, 0.9))
        losses, self._scalars, self.weights = self._ask("learn", transitions, progress, seed)
        for role, loss in losses.items():
            if not math.isfinite(loss):
                raise TrainingError(f"the loss of '{role}' is {loss}")
            self._losses[role].append(loss)
        # Sums, so that memory doesn't grow with the length of an iteration.
        for key, ratio in metrics.items():
            sums = np.sum(ratio, axis=1, keepdims=True)
            self._sums[key] = Ratio(*(sums + self._sums.get(key, 0)))
        self.agent_steps += sum(map(len, transitions.values()))
        self.rounds += 1
        if not self.agent_steps and self.rounds * max(job.method.batch, 500) >= _IDLE_STEPS:
            raise TrainingError("with these env settings, the roles that learn never get to act")

    def sample(self, progress: float) -> Sample:
        count = self.job.episodes_per_round
        numbers = np.arange(self.rounds * count, (self.rounds + 1) * count)
        shared: dict[str, Any] = {"weights": self.weights, "progress": progress}
        if not self.runners:
            return self.local_runner.sample(numbers=numbers, **shared)
        worlds = numbers.reshape(-1, self.job.method.replicas)
        shares = [s.ravel() for s in np.array_split(worlds, min(self.job.workers, len(worlds)))]
        return self.runners.sample(shares, lambda **kw: self.local_runner.sample(**kw), **shared)

    def state_dict(self) -> Arrays:
        """All that training needs to go on exactly. Episodes are whole within a round, so no
        simulation or filter has any state between rounds."""
        counts = np.array([self.rounds, self.agent_steps])
        return self._ask("state_dict", everyone=False) | {"counts": counts}

    def load_state_dict(self, state: Arrays) -> None:
        self.rounds, self.agent_steps = state["counts"].tolist()
        self._ask("load_state_dict", state)
        self.weights = self._ask("network_weights")

    def end_runners(self) -> None:
        for runner in [*self.runners.ready, *self.runners.absent] if self.runners else []:
            ray.kill(runner)

    def cleanup(self) -> None:
        self.end_runners()
        ray_internals.kill_learners(self.learner_group)
        self.scratch.cleanup()

    def _ask(self, method: str, *arguments: Any, everyone: bool = True) -> Any:
        """Call the learners, and return the first one's answer."""
        learners = ray_internals.learners_of(self.learner_group)[: None if everyone else 1]
        if self.learner_group.is_local:
            return getattr(learners[0], method)(*arguments)
        shared = [ray.put(argument) for argument in arguments]
        try:
            return fetch([one.apply.remote(_call, method, *shared) for one in learners])[0]
        except Exception:
            # The others fail too when a peer dies, and one of them may be the first to say so.
            try:
                ray.get(list(map(ray_internals.when_ready, learners)), timeout=10)
            except LOST:
                raise LearnerLost("a learner was lost") from None
            except TimeoutError:
                pass
            raise


def _call(learner: Any, method: str, *arguments: Any) -> Any:
    with warnings.catch_warnings():  # Ray's arrays are read-only, and nothing writes into them
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return getattr(learner, method)(*arguments)


def build_algorithm(job: Job) -> ArrayAlgorithm:
    config = (
        ArrayConfig()
        .env_runners(env_runner_cls=ArrayRunner, num_env_runners=job.workers)
        .learners(
            num_learners=job.learners,
            num_cpus_per_learner=job.threads,
            num_gpus_per_learner=job.gpus,
        )
        # RLlib's own check would wait for ever for a runner that has no room to start in.
        .env_runners(validate_env_runners_after_construction=False)
        .debugging(log_sys_usage=False)
    )
    config.shared, config.code = _Shared(job), code_digest() if job.workers else None
    with ray_internals.loopback_only(), _quiet_rllib():
        return ArrayAlgorithm(config)


@contextmanager
def _quiet_rllib() -> Iterator[None]:
    """Building any algorithm makes RLlib warn about its own internals."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)
