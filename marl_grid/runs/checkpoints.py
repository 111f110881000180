"""A stage's checkpoints: its lineup, and all that training needs to go on."""

import shutil
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load, save

from marl_grid.core.arrays import Arrays
from marl_grid.core.files import Damaged, Saved, write_whole
from marl_grid.policies.packing import Packed
from marl_grid.policies.storage import read_packed, write_packed

_MANIFEST, _STATE = "checkpoint.json", "training.safetensors"


class Checkpoint(NamedTuple):
    lineup: Packed  # whose key is the stage's course
    state: Arrays
    agent_steps: int
    iteration: int
    seconds: float


class _Manifest(Saved):
    iteration: int
    seconds: float
    crc32: dict[str, int]


class Checkpoints:
    """A folder for each, named by its agent steps. It gets that name only once it is whole."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def saved(self) -> list[Path]:
        """The newest first."""
        found = (path for path in self.folder.glob("*") if path.name.isdecimal())
        return sorted(found, key=lambda path: -int(path.name))

    def save(self, checkpoint: Checkpoint) -> None:
        partial, target = self.folder / "partial", self.folder / str(checkpoint.agent_steps)
        if target.exists():
            return
        shutil.rmtree(partial, ignore_errors=True)
        try:
            write_packed(checkpoint.lineup, partial)
            dense = {name: np.asarray(array, order="C") for name, array in checkpoint.state.items()}
            write_whole(partial / _STATE, save(dense))
            counts = {"iteration": checkpoint.iteration, "seconds": checkpoint.seconds}
            _Manifest(**counts, crc32=_sums(partial)).write(partial / _MANIFEST)
            partial.rename(target)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        self.prune(keep=2)

    def prune(self, keep: int) -> None:
        for old in self.saved()[keep:]:
            shutil.rmtree(old.rename(self.folder / "partial"))

    def newest(self, course: str, warn: Callable[[str], None]) -> Checkpoint | None:
        shutil.rmtree(self.folder / "partial", ignore_errors=True)
        for path in self.saved():
            try:
                checkpoint, problem = _read(path), "is of another run, or of other settings"
                if checkpoint.lineup.head.origin.key in (course, ""):  # format 1 has no key
                    return checkpoint
            except Damaged:
                problem = "is damaged"
            shutil.rmtree(aside := path.with_suffix(".damaged"), ignore_errors=True)
            path.rename(aside)
            earlier = self.saved()
            then = f"Going on from {earlier[0]}" if earlier else "The stage starts again"
            warn(f"The checkpoint {path} {problem}. {then}.")
        return None


def _sums(folder: Path) -> dict[str, int]:
    return {file.name: zlib.crc32(file.read_bytes()) for file in folder.iterdir() if file.is_file()}


def _read(path: Path) -> Checkpoint:
    manifest = _Manifest.read(path / _MANIFEST)
    if _STATE not in manifest.crc32 or not manifest.crc32.items() <= _sums(path).items():
        raise Damaged(path)
    state = load((path / _STATE).read_bytes())
    return Checkpoint(
        read_packed(path), state, int(path.name), manifest.iteration, manifest.seconds
    )
