import os
import signal
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from marl_grid.core.errors import WorkerLost
from marl_grid.runs.scheduler import Retrying, schedule, spread
from marl_grid.training import pools
from marl_grid.training.pools import Done, Failed, InProcess, Processes


def echo(task, stopping):
    yield "began"
    if task == "fails":
        raise ZeroDivisionError
    if task == "dies":
        os.kill(os.getpid(), signal.SIGKILL)
    return task


@settings(max_examples=30)
@given(st.lists(st.sets(st.integers(0, 9)), max_size=10), st.sets(st.integers(0, 9), max_size=2))
def test_a_task_runs_once_after_its_inputs_unless_one_of_them_failed(edges, failing):
    inputs, done = {n: {i for i in own if i < n} for n, own in enumerate(edges)}, []

    def task_for(ticket):
        assert inputs[ticket] <= set(done)
        return "fails" if ticket in failing else ticket

    for _, news in schedule(InProcess(echo), inputs, task_for):
        done += [news.result] if isinstance(news, Done) else []
    expected = []
    for ticket, own in inputs.items():
        expected += [ticket] * (ticket not in failing and own <= set(expected))
    assert done == expected


@pytest.mark.slow
def test_the_longest_path_goes_first():
    inputs, started = {"a": (), "b": (), "short": (), "long": ["short"]}, []
    costs = {"a": 2, "b": 3, "short": 1, "long": 5}
    list(schedule(Processes(echo, 2), inputs, lambda ticket: started.append(ticket), costs))
    assert started[:2] == ["short", "b"]


@pytest.mark.slow
def test_a_lost_process_is_tried_again_and_then_given_up():
    events = list(schedule(Processes(echo, 2), {"dies": (), "lives": ()}, str))
    ends = [news for ticket, news in events if ticket == "dies" and news != "began"]
    assert list(map(type, ends)) == [Retrying] * 3 + [Failed]
    assert isinstance(ends[-1].error, WorkerLost) and ("lives", Done("lives")) in events


@pytest.mark.slow
@pytest.mark.parametrize("forks", [False, True])
def test_spread_is_map(forks, monkeypatch):
    monkeypatch.setattr(pools, "can_fork", pools.can_fork if forks else bool)
    pool = partial(Processes, size=2)
    assert dict(spread(pool, lambda n: 12 // n, [4, 1, 3, 2])) == {0: 3, 1: 12, 2: 4, 3: 6}
    with pytest.raises(ZeroDivisionError):
        list(spread(pool, lambda n: 12 // n, [1, 0]))


def test_spare_tasks_fill_idle_workers_and_hold_up_nothing():
    offers, started = iter([["spare"]]), []
    inputs = {"first": (), "second": ["first"]}
    list(schedule(InProcess(echo), inputs, started.append, spare=lambda: next(offers, ())))
    assert started == ["first", "second", "spare"]


@pytest.mark.slow
@pytest.mark.parametrize(("free", "workers"), [(0, 1), (2**50, 2)])
def test_no_further_worker_starts_without_memory_for_it(free, workers, monkeypatch):
    monkeypatch.setattr(pools, "free_memory", lambda: free)
    ids = dict(spread(partial(Processes, size=2), lambda _: os.getpid(), range(6))).values()
    assert len(set(ids)) == workers
