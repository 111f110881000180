"""Ctrl-C and SIGTERM, held back while there is training to save."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any


class Interrupted(KeyboardInterrupt):
    def __init__(self, message: str = "", number: int = signal.SIGINT) -> None:
        super().__init__(message)
        self.number = number


class Stop:
    """A request to stop. It reaches trials in other processes as a file."""

    def __init__(self, folder: Path) -> None:
        self.file = folder.absolute() / ".stop"
        self.number, self._deferred = 0, False

    def requested(self) -> bool:
        return bool(self.number) or self.file.exists()

    def check(self) -> None:
        if self.requested():
            raise Interrupted

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Within the block, the first signal only sets `requested`."""
        self._deferred = True
        try:
            yield
        except Exception:
            self.check()  # a scheduler's signal ends the workers too
            raise
        finally:
            self._deferred = False
        self.check()

    @contextmanager
    def listening(self, message: str) -> Iterator[None]:
        self.file.unlink(missing_ok=True)
        with ExitStack() as stack:
            stack.callback(self.file.unlink, missing_ok=True)
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    stack.callback(signal.signal, number, signal.signal(number, self._handle))
            try:
                yield
            except KeyboardInterrupt:
                raise Interrupted(message, self.number or signal.SIGINT) from None

    def _handle(self, number: int, _: Any) -> None:
        again, self.number = self.number, number
        if again or not self._deferred:
            raise Interrupted
        self.file.touch()
