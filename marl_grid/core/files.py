"""Writing that a crash or a full disk can't leave half done."""

import os
from pathlib import Path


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
