"""What a reproduction's folder was begun with."""

import json
import shlex
from pathlib import Path
from typing import NamedTuple

from marl_grid.core.errors import InputError
from marl_grid.core.files import write_whole
from marl_grid.policies.storage import FORMAT

REQUEST = "reproduction.json"


class Request(NamedTuple):
    paper: str
    quick: bool
    overrides: list[str]  # without those that change no figure
    runs: list[str]

    @classmethod
    def read(cls, folder: Path) -> Request:
        try:
            saved = json.loads((folder / REQUEST).read_bytes())
            return cls(*(saved[name] for name in cls._fields))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{folder / REQUEST}: is missing or damaged ({error!r})") from None

    def write(self, folder: Path) -> None:
        write_whole(folder / REQUEST, json.dumps({"format": FORMAT, **self._asdict()}, indent=1))

    def __str__(self) -> str:
        return shlex.join([self.paper, *self.overrides, *["--quick"] * self.quick])
