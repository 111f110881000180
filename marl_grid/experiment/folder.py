"""A run's folder: its lock, and its record of what made it."""

import hashlib
import json
import platform
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from marl_grid.core.errors import InputError
from marl_grid.core.files import write_whole
from marl_grid.core.settings import Settings, user_path
from marl_grid.experiment.loading import CONFIG
from marl_grid.policies.storage import FORMAT

_RECORD, _LOCK = "run.json", ".lock"


class Record(NamedTuple):
    evaluates: bool  # whether `run` began it, and not `train`
    versions: dict[str, str]
    data: dict[str, str]  # path -> SHA-256

    @classmethod
    def now(cls, evaluates: bool, settings: Iterable[Settings]) -> Record:
        versions = {name: version(name) for name in ("marl-grid", "numpy", "ray", "torch")}
        data = {}
        for path in {path for one in settings for path in data_files(one.model_dump())}:
            with path.open("rb") as file:
                data[str(path)] = hashlib.file_digest(file, "sha256").hexdigest()
        return cls(evaluates, versions | {"python": platform.python_version()}, data)

    @classmethod
    def read(cls, folder: Path) -> Record:
        try:
            saved = json.loads((folder / _RECORD).read_bytes())
            return cls(*(saved[name] for name in cls._fields))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{folder / _RECORD}: is missing or damaged ({error!r})") from None

    def check_data(self, now: Record) -> None:
        for path, digest in now.data.items():
            if digest not in self.data.values():
                raise InputError(f"{path}: isn't the data that this run began with")

    def write(self, folder: Path) -> None:
        write_whole(folder / _RECORD, json.dumps({"format": FORMAT, **self._asdict()}, indent=1))


def data_files(node: Any) -> Iterator[Path]:
    if isinstance(node, Path):
        yield node
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from data_files(child)


def existing_run(folder: str | Path) -> Path:
    path = user_path(folder)
    if not (path / CONFIG).is_file():
        raise InputError(f"{path}: is not a run's folder: it has no {CONFIG}")
    return path


def dated_folder(name: str) -> Path:
    return Path("runs", f"{name}-{datetime.now():%Y%m%d-%H%M%S}")


def empty_folder(folder: str | Path) -> Path:
    path = user_path(folder)
    try:
        # A run that was killed before its config was written has left nothing of value.
        left = {_LOCK, _RECORD, f"{_RECORD}.partial", f"{CONFIG}.partial"}
        names = {entry.name for entry in path.iterdir()} if path.is_dir() else set()
        if names and not (_LOCK in names and names <= left):
            other = (
                f"Go on with marl-grid resume {shlex.quote(str(path))}, or choose"
                if CONFIG in names
                else "Choose"
            )
            raise InputError(f"{path}: is not empty. {other} another folder with --out.")
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path}: can't be the output folder: {error.strerror}") from None
    return path


@contextmanager
def locked(folder: Path, patience: float = 0) -> Iterator[None]:
    """The operating system holds the lock, and drops it however the process ends."""
    lock = FileLock(folder / _LOCK)
    try:
        lock.acquire(patience)
    except Timeout:
        raise InputError(f"{folder}: another process is writing there") from None
    except OSError as error:
        raise InputError(f"{folder}: can't be written: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()
