"""What a run may use of this machine or a cluster."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing import current_process
from typing import Any, NamedTuple

import torch
from loky import cpu_count

from marl_grid.core.errors import InputError
from marl_grid.plan.config import Config
from marl_grid.training.job import learner_bundle
from marl_grid.training.pools import InProcess, Needs, Pool, Processes, Work, can_fork

type Warn = Callable[[str], None]
_STEPS_FOR_NEW_PYTHONS = 500_000  # less training than this is over before they have started


class Workplace(NamedTuple):
    # Each makes a pool. That for training must be told what each of its tasks needs.
    training: Callable[[Work, Callable[[Any], Needs]], Pool]
    evaluation: Callable[[Work], Pool]
    shared: bool = True  # whether games may be played in the pool for training


def allocated_cpus() -> int:
    """By this process's affinity, its container's quota and its SLURM job, not by the host."""
    granted = os.environ.get("SLURM_CPUS_PER_TASK", "")
    return min(cpu_count(), int(granted)) if granted.isdecimal() else cpu_count()


def needs_of(config: Config, learns: bool = True) -> Needs:
    """RLlib looks for the runners' bundles first. While they sample, the stage itself is idle."""
    if not learns:
        return Needs(config.threads, config.threads, [])
    learner = learner_bundle(config.threads, config.gpus)
    remote = [{"CPU": 1.0}] * config.workers + [learner] * config.learners
    return Needs(config.threads, 0 if config.workers else config.threads, remote)


def cluster_address(given: str | None) -> str | None:
    address = given or os.environ.get("RAY_ADDRESS")
    return None if address == "local" else address


def check_machine(configs: list[Config], address: str | None) -> None:
    cpus = allocated_cpus()
    for config in configs:
        if config.threads > cpus and not (address and config.learners):
            raise InputError(f"threads: {config.threads} is more than the {cpus} CPUs available")
        if address or _has_ray():
            continue
        # Among several trials, each stage is a task that takes CPUs of its own.
        own = needs_of(config).cpus * (len(configs) > 1)
        if (remote := config.workers + config.learners * config.threads + own) > cpus:
            key = "workers and learners" if config.learners else "workers"
            raise InputError(
                f"{key}: {remote} is more than the {cpus} CPUs available"
                + ", counting the stage's own" * bool(own)
            )
        if (gpus := config.gpus * config.learners) and gpus > (here := torch.cuda.device_count()):
            raise InputError(f"gpus: {gpus:g} are needed, and {here} are here")


@contextmanager
def workplace(
    configs: list[Config], address: str | None, warn: Warn, trains: bool = True
) -> Iterator[Workplace]:
    """For these trials. Ray starts only for remote runners or learners."""
    check_machine(configs, address := cluster_address(address))
    first, cpus, alone = configs[0], allocated_cpus(), len(configs) == 1
    needs = [needs_of(config) for config in configs]
    remote = any(need.remote for need in needs)
    if not (address or remote or (_has_ray() and not alone)):
        steps = sum(stage.steps or 0 for config in configs for stage in config.stages)
        threads = max(need.threads for need in needs)
        pays = (threads == 1 and can_fork()) or steps >= _STEPS_FOR_NEW_PYTHONS
        size = min(cpus // threads, first.parallel or cpus)
        local = (
            partial(Processes, size=size, threads=threads)
            if size > 1 and pays and not current_process().daemon
            else partial(InProcess, threads=threads)
        )
        yield Workplace(lambda work, _: local(work), local)
        return
    from marl_grid.training.cluster import await_room, ray_session
    from marl_grid.training.ray_pool import RayPool

    def training(work: Work, needs: Callable[[Any], Needs]) -> Pool:
        # A single trial's runners and learners are all that it is meant to take.
        return (
            InProcess(work, first.threads)
            if alone and remote
            else RayPool(work, first.parallel, needs)
        )

    def evaluation(work: Work) -> Pool:
        try:
            await_room([{"CPU": first.threads}], first.wait, warn)
        except InputError as error:
            warn(f"{str(error).partition(': ')[2]}. Evaluation stays in this process.")
            return InProcess(work, first.threads)
        return RayPool(work, first.parallel, lambda _: needs_of(first, learns=False))

    gpus = torch.cuda.device_count() if any(config.gpus for config in configs) else 0
    with ray_session(address, cpus, gpus):
        if trains:
            asked = [need.remote if alone and remote else need.bundles for need in needs]
            await_room(max(asked, key=lambda one: sum(b["CPU"] for b in one)), first.wait, warn)
        yield Workplace(training, evaluation, shared=not (alone and remote))


def _has_ray() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()
