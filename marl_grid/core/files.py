"""Our own files: writing that a crash or a full disk can't leave half done, and checked reading."""

import json
import os
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from marl_grid.core.errors import InputError

FORMAT = 2  # of runs, checkpoints and policies. Every earlier one still opens.


class Damaged(InputError):
    """A saved file isn't as it was written."""


class Saved(BaseModel):
    """The content of a JSON file."""

    model_config = ConfigDict(frozen=True, defer_build=True, ser_json_inf_nan="constants")

    format: int = FORMAT

    @classmethod
    def read(cls, path: Path) -> Self:
        if (found := read_json(path, Saved).format) > FORMAT:
            raise InputError(
                f"{path}: has format {found}, and this version of marl_grid reads up to format "
                f"{FORMAT}. Upgrade it."
            )
        return read_json(path, cls)

    def write(self, path: Path) -> None:
        write_json(path, self.model_dump(mode="json"))


def read_json[T](path: Path, kind: type[T]) -> T:
    try:
        return TypeAdapter(kind).validate_json(path.read_bytes())
    except OSError as error:
        raise Damaged(f"{path}: is missing or damaged ({error.strerror})") from None
    except ValidationError as invalid:
        first = invalid.errors()[0]
        problem = ": ".join([*map(str, first["loc"][:1]), first["msg"]])
        raise Damaged(f"{path}: is damaged ({problem})") from None


def write_json(path: Path, content: object) -> None:
    write_whole(path, json.dumps(content, indent=1))


def write_whole(path: Path, content: bytes | str) -> None:
    """The file has either its old content or all of the new."""
    partial = path.with_name(f"{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
