"""Ctrl-C, SIGTERM and SIGHUP, held back while there is training to save."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from marl_grid.training.pools import STOP_SIGNALS


class Interrupted(KeyboardInterrupt):
    def __init__(self, saved: bool, advice: str, number: int) -> None:
        lost = "Stopped. What was learned since the last checkpoint is lost."
        super().__init__(f"{'Stopped, and saved.' if saved else lost} {advice}")
        self.saved, self.number = saved, number


@contextmanager
def advising(advice: str) -> Iterator[None]:
    """For a command that holds runs: a stop then says how to go on with all of it."""
    try:
        yield
    except KeyboardInterrupt as stop:
        saved, number = getattr(stop, "saved", True), getattr(stop, "number", signal.SIGINT)
        raise Interrupted(saved, advice, number) from None


class Stop:
    """A request to stop. The first signal waits for `unsaved` to empty, and a second doesn't."""

    def __init__(self) -> None:
        self.number, self.unsaved, self._first = 0, set[Any](), 0.0

    def requested(self) -> bool:
        return bool(self.number)

    @contextmanager
    def listening(self, advice: str) -> Iterator[None]:
        with ExitStack() as stack:
            main = threading.current_thread() is threading.main_thread()
            for number in STOP_SIGNALS if main else ():
                before = signal.getsignal(number)
                if not (number.name == "SIGHUP" and before == signal.SIG_IGN):  # as under nohup
                    stack.callback(signal.signal, number, before)
                    signal.signal(number, self._handle)
            try:
                yield
            except KeyboardInterrupt:
                raise Interrupted(not self.unsaved, advice, self.number or signal.SIGINT) from None

    def _handle(self, number: int, _: Any) -> None:
        again, self.number, self._first = self.number, number, self._first or time.monotonic()
        # A closing terminal sends SIGHUP twice, and `timeout` sends SIGTERM to us and our group.
        echo = number != signal.SIGINT and time.monotonic() < self._first + 1
        if (again and not echo and signal.Signals(number).name != "SIGHUP") or not self.unsaved:
            raise KeyboardInterrupt
