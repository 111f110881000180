"""A stage's checkpoints: its lineup, and all that training needs to go on."""

import json
import shutil
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load, save

from marl_grid.core.arrays import Arrays
from marl_grid.core.errors import InputError
from marl_grid.core.files import write_whole
from marl_grid.policies.lineup import Lineup
from marl_grid.policies.storage import FORMAT, load_lineup, save_lineup

_MANIFEST, _MEMORY = "checkpoint.json", "training.safetensors"


class Checkpoint(NamedTuple):
    lineup: Lineup
    memory: Arrays
    iteration: int
    seconds: float


class Checkpoints:
    """A folder for each, named by its agent steps. It gets that name only once it is whole."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def saved(self) -> list[Path]:
        """The newest first."""
        found = (path for path in self.folder.glob("*") if path.name.isdecimal())
        return sorted(found, key=lambda path: -int(path.name))

    def save(self, checkpoint: Checkpoint, agent_steps: int) -> None:
        partial, target = self.folder / "partial", self.folder / str(agent_steps)
        if target.exists():
            return
        shutil.rmtree(partial, ignore_errors=True)
        try:
            save_lineup(checkpoint.lineup, partial)
            dense = {
                name: np.asarray(array, order="C") for name, array in checkpoint.memory.items()
            }
            write_whole(partial / _MEMORY, save(dense))
            manifest = {
                "format": FORMAT,
                "iteration": checkpoint.iteration,
                "seconds": checkpoint.seconds,
                "crc32": {file.name: zlib.crc32(file.read_bytes()) for file in partial.iterdir()},
            }
            write_whole(partial / _MANIFEST, json.dumps(manifest, indent=1))
            partial.rename(target)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        self.prune(keep=2)

    def prune(self, keep: int) -> None:
        for old in self.saved()[keep:]:
            shutil.rmtree(old.rename(self.folder / "partial"))

    def newest(self, warn: Callable[[str], None]) -> Checkpoint | None:
        shutil.rmtree(self.folder / "partial", ignore_errors=True)
        for path in self.saved():
            if checkpoint := _read(path):
                return checkpoint
            shutil.rmtree(aside := path.with_suffix(".damaged"), ignore_errors=True)
            path.rename(aside)
            earlier = self.saved()
            then = f"Going on from {earlier[0]}" if earlier else "The stage starts again"
            warn(f"The checkpoint {path} is damaged. {then}.")
        return None


def _read(path: Path) -> Checkpoint | None:
    try:
        manifest = json.loads((path / _MANIFEST).read_bytes())
        version, sums = manifest["format"], manifest["crc32"]
        files = {name: (path / name).read_bytes() for name in sums}
        memory, counts = files[_MEMORY], (manifest["iteration"], manifest["seconds"])
    except FileNotFoundError, ValueError, KeyError, TypeError:
        return None
    if version != FORMAT:
        raise InputError(f"{path}: has format {version}. Upgrade marl_grid to resume it.")
    if any(zlib.crc32(content) != sums[name] for name, content in files.items()):
        return None
    return Checkpoint(load_lineup(path), load(memory), *counts)
