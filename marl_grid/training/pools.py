"""Where tasks run on this machine: in this process, or in others."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import cloudpickle
import psutil
from loky.backend import get_context
from threadpoolctl import ThreadpoolController, threadpool_limits

from marl_grid.core.errors import InputError, TrainingError, WorkerLost
from marl_grid.core.imports import main_components
from marl_grid.core.objects import parcel, receive

# Gets a task and a way to ask whether to stop early. It yields news, and returns the result.
type Work = Callable[[Any, Callable[[], bool]], Generator[Any, None, Any]]
type Bundles = list[dict[str, float]]  # what each process needs, by Ray's names
STOP_SIGNALS = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP")]
POLL_SECONDS = 0.2


class Needs(NamedTuple):
    threads: int
    cpus: int  # for the task itself
    remote: Bundles  # for its runners and learners

    @property
    def bundles(self) -> Bundles:
        return [{"CPU": float(self.cpus)}] * bool(self.cpus) + self.remote


class Done(NamedTuple):
    result: Any


class Failed(NamedTuple):
    error: Exception


class Pool(Protocol):
    @property
    def size(self) -> int:
        """How many tasks it can run at once, as things are now."""

    def start(self, ticket: Any, task: Any) -> None: ...

    def poll(self, stopping: Callable[[], bool]) -> Iterator[tuple[Any, Any]]:
        """Wait a moment for news, by ticket. A task's last is `Done` or `Failed`."""

    def close(self) -> None: ...


class InProcess:
    size = 1

    def __init__(self, work: Work, threads: int = 1) -> None:
        self.work, self.threads = work, threads
        self.news: Generator[Any] | None = None
        self.blas = ThreadpoolController().select(user_api="blas")

    def start(self, ticket: Any, task: Any) -> None:
        self.ticket, self.task = ticket, task

    def poll(self, stopping: Callable[[], bool]) -> Iterator[tuple[Any, Any]]:
        from marl_grid.networks.architectures import torch_threads

        self.news = news_of(self.work, self.task, stopping)
        with torch_threads(self.threads), self.blas.limit(limits=self.threads):
            yield from ((self.ticket, news) for news in self.news)

    def close(self) -> None:
        if self.news:
            self.news.close()


class Processes:
    """Workers on this machine. A forked one has our imports and data already, so it starts in
    milliseconds. Where forking isn't safe, each is a new Python, which takes seconds."""

    def __init__(self, work: Work, size: int, threads: int = 1) -> None:
        # OpenMP hangs in a copy that uses more than one thread.
        self.most, self.threads, self.forks = size, threads, threads == 1 and can_fork()
        self.work = work if self.forks else packed(work)
        self.workers: dict[Any, BaseProcess] = {}  # by our end of its pipe
        self.busy: dict[Any, Any] = {}  # likewise, its ticket
        self.told_to_stop = False
        # Bytes that a further worker may take: as many as this process, or the largest worker.
        self.appetite = psutil.Process().memory_info().rss

    @property
    def size(self) -> int:
        if len(self.workers) >= self.most:
            return self.most
        sizes = self._measure()
        # Workers that have just started will grow too.
        free = free_memory() - sum(self.appetite - size for size in sizes)
        return max(1, len(self.workers) + (free > self.appetite))

    def start(self, ticket: Any, task: Any) -> None:
        pipe = next((pipe for pipe in self.workers if pipe not in self.busy), None) or self._add()
        self.busy[pipe] = ticket
        with suppress(ConnectionError):  # `poll` will find it gone
            # Not `send`, which would move a game's networks into shared memory.
            pipe.send_bytes(cloudpickle.dumps(task))

    def poll(self, stopping: Callable[[], bool]) -> Iterator[tuple[Any, Any]]:
        if stopping() and not self.told_to_stop:
            self.told_to_stop = True
            for pipe in self.busy:
                with suppress(ConnectionError):
                    pipe.send_bytes(b"")  # a busy worker stops for any message
        self._measure()
        ready: list[Any] = wait(self.busy, POLL_SECONDS)
        for pipe in ready:
            try:
                news = pipe.recv()
            except EOFError, OSError:
                self._end(pipe)
                if free_memory() < 2 * self.appetite:  # the system may have killed it to make room
                    self.most = max(1, len(self.workers))
                news = Failed(WorkerLost("its process was lost, perhaps for lack of memory"))
            yield self.busy.pop(pipe) if isinstance(news, Done | Failed) else self.busy[pipe], news

    def close(self) -> None:
        for pipe in list(self.workers):
            self._end(pipe)

    def _measure(self) -> list[int]:
        sizes = []
        for worker in self.workers.values():
            with suppress(psutil.Error):
                sizes.append(psutil.Process(worker.pid).memory_info().rss)
        self.appetite = max([self.appetite, *sizes])
        return sizes

    def _add(self) -> Connection:
        # Unlike the standard library's, loky's new Python doesn't run the user's script again.
        context = multiprocessing.get_context("fork") if self.forks else get_context("loky")
        own, theirs = context.Pipe()
        self.workers[own] = context.Process(
            target=_serve, args=[self.work, theirs, os.getpid(), self.threads]
        )
        # Python warns of any thread. Those left are BLAS's and Arrow's, which are made for it.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            self.workers[own].start()
        theirs.close()
        return own

    def _end(self, pipe: Connection) -> None:
        if (worker := self.workers.pop(pipe)).is_alive():
            psutil.Process(worker.pid).kill()
            worker.join()
        pipe.close()


def free_memory() -> int:
    """Bytes, within the limit of this process's container or SLURM job if it has one."""
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):
        group = Path("/proc/self/cgroup").read_text().rpartition("::")[2].strip().lstrip("/")
        for folder in (Path("/sys/fs/cgroup", own) for own in (Path(group), *Path(group).parents)):
            with suppress(OSError, ValueError):
                used = int(
                    (folder / "memory.stat").read_text().split()[1]
                )  # without the page cache
                free = min(free, int((folder / "memory.max").read_text()) - used)
    return free


def can_fork() -> bool:
    """A copy would lack the threads of CUDA and of gRPC, which stay even after Ray has ended."""
    import torch

    if sys.platform != "linux" or torch.cuda.device_count():
        return False
    with suppress(OSError):  # a thread has ended meanwhile
        names = [path.read_bytes() for path in Path("/proc/self/task").glob("*/comm")]
        return not any(name.startswith((b"grpc", b"gcs_client")) for name in names)
    return False


def packed(work: Work) -> bytes:
    """For a process that isn't a copy of this one."""
    return cloudpickle.dumps((work, main_components(), parcel(), Path.cwd()))


def unpacked(content: bytes) -> Work:
    work, components, objects, folder = pickle.loads(content)
    receive(objects)
    vars(sys.modules["__main__"]).update(components)
    with suppress(OSError):  # users' code may open relative paths
        os.chdir(folder)
    return work


def news_of(work: Work, task: Any, stopping: Callable[[], bool]) -> Generator[Any]:
    try:
        yield Done((yield from work(task, stopping)))
    except Exception as error:
        yield Failed(error)


def portable(news: Any) -> Any:
    """An error loses its traceback on its way to another process, and may not get there at all."""
    if not isinstance(news, Failed) or isinstance(news.error, InputError | TrainingError):
        return news
    text = "".join(traceback.format_exception(news.error, limit=-3)).strip()
    try:
        error = pickle.loads(pickle.dumps(news.error))
    except Exception:
        error = RuntimeError(repr(news.error))
    error.add_note(text)
    return Failed(error)


def _serve(work: Work | bytes, pipe: Connection, parent: int, threads: int) -> None:
    for number in STOP_SIGNALS:  # they may reach the whole group, and the run must save first
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    with suppress(EOFError, ConnectionError):
        task = pipe.recv_bytes()  # before the slow imports, since the sender waits for it
        import torch

        work = unpacked(work) if isinstance(work, bytes) else work
        threadpool_limits(threads)
        torch.set_num_threads(threads)
        while task:
            for news in news_of(work, pickle.loads(task), pipe.poll):
                sys.stdout.flush()  # users' own prints
                pipe.send(portable(news))
            task = pipe.recv_bytes()


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(POLL_SECONDS)
    os._exit(1)
