"""Sampling on remote runners, some of which may be lost on the way."""

from collections.abc import Callable, Sequence
from typing import Any

import ray
from ray.exceptions import ObjectLostError, RayActorError
from ray.rllib.env.env_runner_group import EnvRunnerGroup

from marl_grid.core.arrays import Ints
from marl_grid.core.errors import TrainingError
from marl_grid.training.cluster import fetch
from marl_grid.training.ray_internals import runners_of
from marl_grid.training.runner import Sample

LOST = RayActorError, ObjectLostError
_FIRST_SECONDS, _FURTHER_SECONDS = 120, 10


class Runners:
    """Ray restarts a lost runner where there is room. Meanwhile the others play its episodes, so
    a loss changes no result. An error in a runner's own code is raised."""

    def __init__(self, group: EnvRunnerGroup, notes: list[str]) -> None:
        runners = runners_of(group)
        self.ready: list[Any] = []
        self.absent = {runner: runner.ping.remote() for runner in runners}  # until they answer
        self.notes: list[str] = []
        # One that has no room, because its node has just gone, must not hold up the rest.
        calls = list(self.absent.values())
        ray.wait(calls, timeout=_FIRST_SECONDS)
        ray.wait(calls, num_returns=len(calls), timeout=_FURTHER_SECONDS)
        self._readmit()
        self.notes = notes
        if self.absent:
            notes.append(f"{len(self.ready)} of {len(runners)} runners have started. Going on.")

    def sample(self, shares: Sequence[Ints], local: Callable[..., Sample], **shared: Any) -> Sample:
        """`local` plays what is left if no runner is."""
        self._readmit()
        parts: dict[int, Sample] = {}
        while todo := [place for place in range(len(shares)) if place not in parts]:
            if not self.ready:
                parts |= {place: local(numbers=shares[place], **shared) for place in todo}
            calls = [
                (place, runner, runner.sample.remote(numbers=shares[place], **shared))
                for place, runner in zip(todo, self.ready, strict=False)
            ]
            for place, runner, call in calls:
                try:
                    parts[place] = fetch(call)
                except LOST:
                    self.ready.remove(runner)
                    self.absent[runner] = runner.ping.remote()
                    self.notes.append(f"A runner was lost. Going on with {len(self.ready)}.")
        return Sample.join([parts[place] for place in range(len(shares))])

    def _readmit(self) -> None:
        for runner, call in list(self.absent.items()):
            if ray.wait([call], timeout=0)[0]:
                try:
                    ray.get(call)
                except LOST as error:
                    if getattr(error, "actor_init_failed", False):
                        raise TrainingError(f"a runner couldn't start: {error}") from None
                    self.absent[runner] = runner.ping.remote()
                else:
                    del self.absent[runner]
                    self.ready.append(runner)
                    self.notes.append(f"A runner has joined. Going on with {len(self.ready)}.")
