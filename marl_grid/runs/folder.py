"""A run's folder: making it, and holding it while we write there."""

import errno
import os
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from marl_grid.core.errors import InputError, TrainingError, short_of_memory
from marl_grid.core.settings import user_path
from marl_grid.plan.loading import CONFIG
from marl_grid.policies.storage import RECORD
from marl_grid.report.pages import REPORT

RESULTS, VERDICT, SWEEP, _LOCK = "results.csv", "verdict.csv", "sweep.csv", ".lock"
_DISK_ERRORS = errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO
_PATIENCE = 2  # seconds, for which a killed run's workers may still hold its lock

type Check = Callable[[], None]


def dated_folder(name: str) -> Path:
    return Path("runs", f"{name}-{datetime.now():%Y%m%d-%H%M%S}")


def next_numbered(folder: Path) -> Path:
    return next(path for number in count(1) if not (path := folder / str(number)).exists())


def set_aside(run: Path, *further: Path) -> Path:
    """Move the run's results, and these paths in it, to a new folder, which is returned."""
    aside = next_numbered(run / "superseded")
    for path in [*(run / name for name in (RESULTS, VERDICT, SWEEP, REPORT)), *further]:
        if path.exists():
            (target := aside / path.relative_to(run)).parent.mkdir(parents=True, exist_ok=True)
            for file in list(path.iterdir()) if target.exists() else [path]:
                file.rename(aside / file.relative_to(run))
    return aside


def empty_folder(folder: str | Path, make: bool = True) -> Path:
    path = user_path(folder)
    try:
        # A run that was killed before its record was written has left nothing of value.
        names = {entry.name for entry in path.iterdir()} if path.is_dir() else set()
        if names - {_LOCK, f"{RECORD}.partial"}:
            resume = f"Go on with marl-grid resume {shlex.quote(str(path))}, or choose"
            other = resume if names & {CONFIG, RECORD} else "Choose"
            raise InputError(f"{path}: is not empty. {other} another folder with --out.")
        if make:
            path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path}: can't be the output folder: {error.strerror}") from None
    return path


@contextmanager
def locked(folder: Path, advice: Callable[[], str] = str) -> Iterator[Check]:
    """The operating system holds the lock, and drops it however the process ends.

    Call what it yields before writing: the folder may have been deleted, and its name taken.
    """
    lock = FileLock(folder / _LOCK)
    try:
        lock.acquire(_PATIENCE)
        ours = (folder / _LOCK).stat()
    except Timeout:
        raise InputError(f"{folder}: another process is writing there") from None
    except OSError as error:
        raise InputError(f"{folder}: can't be written: {error.strerror}") from None

    def check() -> None:
        with suppress(OSError):
            if os.path.samestat(ours, (folder / _LOCK).stat()):
                return
        raise TrainingError(f"{folder}: was deleted or moved while it was in use") from None

    try:
        yield check
    except (MemoryError, RuntimeError) as error:
        raise short_of_memory(error) from error.__cause__
    except InputError:
        check()
        raise
    except OSError as error:
        check()
        if error.errno not in _DISK_ERRORS and not str(error.filename).startswith(str(folder)):
            raise  # a bug, perhaps in users' code
        problem = f"can't be written: {error.strerror}. What was saved before is whole."
        raise TrainingError(f"{folder}: {problem} {advice()}".strip()) from None
    finally:
        lock.release()
