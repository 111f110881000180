"""Tasks on Ray. They need no files: their inputs, news and results all travel through Ray."""

import time
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import ray
from ray import cloudpickle
from ray.exceptions import RayError, RayTaskError
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from marl_grid.core.errors import InputError, WorkerLost
from marl_grid.networks.architectures import torch_threads
from marl_grid.training.cluster import code_digest
from marl_grid.training.pools import (
    POLL_SECONDS,
    Done,
    Failed,
    Needs,
    Work,
    news_of,
    packed,
    portable,
    unpacked,
)


class RayPool:
    def __init__(self, work: Work, most: int | None, needs: Callable[[Any], Needs]) -> None:
        self.most, self.needs = most, needs
        self.work = ray.put(packed(work))
        # Every task can see that this one has ended, which is how they are told to stop.
        self.stop = ray.remote(num_cpus=0, max_retries=-1)(lambda: time.sleep(1e9)).remote()
        self.running: dict[Any, tuple[Any, Any]] = {}  # a stream -> its ticket and its room

    @property
    def size(self) -> int:
        """More than fit, so that no CPU waits for us, and an autoscaler sees tasks waiting."""
        return self.most or 2 * max(1, int(ray.cluster_resources().get("CPU", 0)))

    def start(self, ticket: Any, task: Any) -> None:
        needs, room, options = self.needs(ticket), None, {}
        if needs.remote:  # all at once, or stages could each hold half of what they need
            room = placement_group(needs.bundles)
            options["scheduling_strategy"] = PlacementGroupSchedulingStrategy(room, 0, True)
        # The scheduler tries again itself, from the newest checkpoint.
        remote = _perform.options(num_cpus=needs.cpus, max_retries=0, **options)
        stream = remote.remote(
            [self.work, self.stop], code_digest(), cloudpickle.dumps(task), needs.threads
        )
        self.running[stream] = ticket, room

    def poll(self, stopping: Callable[[], bool]) -> Iterator[tuple[Any, Any]]:
        if stopping():
            ray.cancel(self.stop, force=True)
        for stream in ray.wait(list(self.running), timeout=POLL_SECONDS)[0]:
            try:
                news = cloudpickle.loads(ray.get(next(stream)))
            except RayTaskError as error:
                news = Failed(error)
            except RayError, StopIteration:
                news = Failed(WorkerLost("its process or its node was lost"))
            ended = isinstance(news, Done | Failed)
            yield self._release(stream) if ended else self.running[stream][0], news

    def close(self) -> None:
        for stream in list(self.running):
            ray.cancel(stream, force=True)
            self._release(stream)
        ray.cancel(self.stop, force=True)

    def _release(self, stream: Any) -> Any:
        ticket, room = self.running.pop(stream)
        if room:
            remove_placement_group(room)
        return ticket


def _runs(code: str) -> bool:
    """Apart from `_perform`, which Ray sends whole, with the digest that it would use."""
    return code == code_digest()


@lru_cache(maxsize=1)
def _unpacked(work: Any) -> Work:
    return unpacked(ray.get(work))


@ray.remote
def _perform(shared: list[Any], code: str, task: bytes, threads: int) -> Iterator[bytes]:
    """As bytes, since Ray would make the arrays read-only."""
    if not _runs(code):  # on a node that joined after the run's own check
        yield cloudpickle.dumps(Failed(InputError("a node has another version of marl_grid")))
        return
    work, stop = _unpacked(shared[0]), shared[1:]
    with torch_threads(threads):
        for news in news_of(
            work, cloudpickle.loads(task), lambda: bool(ray.wait(stop, timeout=0)[0])
        ):
            yield cloudpickle.dumps(portable(news))
