"""What a run may use of this machine or a cluster."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from joblib import cpu_count

from marl_grid.core.errors import InputError
from marl_grid.experiment.config import Config
from marl_grid.training.job import learner_bundle

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


def allocated_cpus() -> int:
    """By this process's affinity, its container's quota and its SLURM job, not by the host."""
    granted = os.environ.get("SLURM_CPUS_PER_TASK", "")
    return min(cpu_count(), int(granted)) if granted.isdecimal() else cpu_count()


def bundles(config: Config) -> list[dict[str, float]]:
    """What a trial's runners and learners need. RLlib looks for the runners' first."""
    learner = learner_bundle(config.threads, config.gpus)
    return [{"CPU": 1.0}] * config.workers + [learner] * config.learners


def cluster_address(given: str | None) -> str | None:
    address = given or os.environ.get("RAY_ADDRESS")
    return None if address == "local" else address


def check_machine(config: Config, address: str | None) -> None:
    cpus, remote = allocated_cpus(), config.workers + config.learners * config.threads
    if config.threads > cpus and not (address and config.learners):
        raise InputError(f"threads: {config.threads} is more than the {cpus} CPUs available")
    if address or _has_ray():
        return
    if remote > cpus:
        key = "workers and learners" if config.learners else "workers"
        raise InputError(f"{key}: {remote} is more than the {cpus} CPUs available")
    if (gpus := config.gpus * config.learners) and gpus > torch.cuda.device_count():
        raise InputError(f"gpus: {gpus:g} are needed, and {torch.cuda.device_count()} are here")


@contextmanager
def workplace(
    configs: list[Config], address: str | None, warn: Callable[[str], None]
) -> Iterator[Map]:
    """Start or join a Ray if these trials need one. The map spreads over whatever there is."""
    if not (address or len(configs) > 1 or bundles(configs[0])):
        yield map
        return
    from marl_grid.training.cluster import ray_session, spread

    gpus = torch.cuda.device_count() if any(config.gpus for config in configs) else 0
    with ray_session(address, allocated_cpus(), gpus):
        yield partial(spread, threads=configs[0].threads, wait=configs[0].wait, warn=warn)


def _has_ray() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()
