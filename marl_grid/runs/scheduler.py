"""The one scheduler: it runs whatever part of a graph is ready, on any pool."""

from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping
from contextlib import closing
from functools import partial
from graphlib import TopologicalSorter
from heapq import heappop, heappush
from typing import Any, NamedTuple

from marl_grid.core.errors import WorkerLost
from marl_grid.training.pools import Done, Failed, InProcess, Pool, Work

type Spread = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[tuple[int, Any]]]
_RETRIES = 3  # of a task whose process is lost


class Retrying(NamedTuple):
    error: WorkerLost


def schedule[T](
    pool: Pool,
    inputs: Mapping[T, Collection[T]],
    task_for: Callable[[T], Any],
    costs: Mapping[T, float] = {},
    stopping: Callable[[], bool] = bool,
    spare: Callable[[], Iterable[T]] = tuple,
) -> Generator[tuple[T, Any]]:
    """Each task's news. `inputs` lists a task after those that it needs.

    The start of the longest remaining path goes first. What needs a failed task never starts.
    `spare` gives further tasks, which nothing waits for, whenever there is room and none is ready.
    """
    path = dict.fromkeys(inputs, 0.0)
    for ticket in reversed(list(inputs)) if not isinstance(pool, InProcess) else ():
        path[ticket] += costs.get(ticket, 0)
        path |= {earlier: max(path[earlier], path[ticket]) for earlier in inputs[ticket]}
    rank = {ticket: (-path[ticket], place, ticket) for place, ticket in enumerate(inputs)}
    graph, ready, running, losses = TopologicalSorter(inputs), list[Any](), 0, Counter[T]()
    graph.prepare()
    with closing(pool):
        while True:
            for ticket in graph.get_ready():
                heappush(ready, rank[ticket])
            if not ready and running < pool.size:
                for ticket in spare():
                    rank[ticket] = 1, len(rank), ticket
                    heappush(ready, rank[ticket])
            while ready and running < pool.size and not stopping():
                ticket, running = heappop(ready)[-1], running + 1
                pool.start(ticket, task_for(ticket))
            if not running:
                return
            for ticket, news in pool.poll(stopping):
                running -= isinstance(news, Done | Failed)
                match news:
                    case Done() if ticket in inputs:
                        graph.done(ticket)
                    case Failed(WorkerLost() as error) if losses[ticket] < _RETRIES:
                        losses[ticket] += 1
                        heappush(ready, rank[ticket])
                        news = Retrying(error) if not stopping() else news
                yield ticket, news


def spread(
    pool_for: Callable[[Work], Pool], function: Callable[[Any], Any], items: Iterable[Any]
) -> Iterator[tuple[int, Any]]:
    """Each item's place and result, as soon as it is there: a graph without edges."""
    graph = dict.fromkeys(range(len(tasks := list(items))), ())
    with closing(schedule(pool_for(partial(_call, function)), graph, tasks.__getitem__)) as events:
        for place, news in events:
            if isinstance(news, Failed):
                raise news.error
            if isinstance(news, Done):
                yield place, news.result


def _call(function: Callable[[Any], Any], item: Any, _: object) -> Generator[None, None, Any]:
    yield from ()
    return function(item)
