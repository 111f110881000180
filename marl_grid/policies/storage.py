"""A lineup on disk: one safetensors file of arrays, and one JSON file that describes them."""

import json
import zlib
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.numpy import load, save

from marl_grid.core.arrays import group, prefixed
from marl_grid.core.errors import InputError, suggest
from marl_grid.core.files import Damaged, Saved, write_whole
from marl_grid.core.imports import opening
from marl_grid.core.keys import DIGEST, key_of, replaced
from marl_grid.policies.lineup import Lineup
from marl_grid.policies.packing import Packed
from marl_grid.policies.provenance import Origin

DESCRIPTION, WEIGHTS, RECORD = "lineup.json", "weights.safetensors", "run.json"
_REMAKE = "Resuming its run makes it again"
_HEAD = "env", "learned", "substitute", "interim", "ranked", "operator", "origin"
_BODY = "players", "filters", "mixtures"


class _Description(Saved):
    env: dict[str, Any]
    learned: tuple[str, ...]
    substitute: bool
    interim: bool
    ranked: bool = True
    operator: dict[str, Any] = {}
    origin: Origin = Origin()
    players: dict[str, Any]
    filters: list[Any]
    mixtures: list[Any]
    digest: str = ""  # of all the rest, and the weights

    def digest_with(self, weights: bytes) -> str:
        content = self.model_dump(mode="json", exclude={"digest"}, exclude_defaults=True)
        return key_of(content, sha256(weights).hexdigest())


class _Files(Saved):
    data: dict[str, str]  # path -> SHA-256


def stage_folder(run: Path, stage: str, kind: str = "policies", trial: int = 0) -> Path:
    return run / kind / str(trial) / stage


def is_saved(folder: Path) -> bool:
    return (folder / DESCRIPTION).exists()


def write_packed(lineup: Packed, folder: Path) -> None:
    """Each file is replaced at once, and the description last: where it exists, so do weights."""
    head = {name: getattr(lineup.head, name) for name in _HEAD}
    marks = {path: DIGEST + digest for path, digest in _files_of_its_run(folder).items()}
    description = _Description(
        **head, **replaced(lineup.description, lambda text: marks.get(text, text))
    )
    weights = save(lineup.arrays | prefixed("record", lineup.head.record))
    folder.mkdir(parents=True, exist_ok=True)
    write_whole(folder / WEIGHTS, weights)
    digest = description.digest_with(weights)
    description.model_copy(update={"digest": digest}).write(folder / DESCRIPTION)


def read_packed(folder: Path) -> Packed:
    """Checked against its digest. This imports nothing."""
    saved = _Description.read(folder / DESCRIPTION)
    try:
        arrays = load(weights := (folder / WEIGHTS).read_bytes())
    except (OSError, SafetensorError) as error:
        raise Damaged(f"{folder / WEIGHTS}: is missing or damaged ({error!s:.200})") from None
    if (saved.format > 1 or saved.digest) and saved.digest != saved.digest_with(weights):
        raise Damaged(f"{folder}: is damaged: its files aren't as they were saved. {_REMAKE}")
    if not saved.digest:
        _check_against_checkpoint(folder, weights)
    head = {name: getattr(saved, name) for name in _HEAD}
    # A file that has moved is listed twice, and the later path counts.
    paths = {DIGEST + digest: path for path, digest in _files_of_its_run(folder).items()}
    return Packed(
        Lineup(players={}, record=group("record", arrays), **head),
        {
            name: replaced(getattr(saved, name), lambda text: paths.get(text, text))
            for name in _BODY
        },
        {name: array for name, array in arrays.items() if not name.startswith("record/")},
    )


def load_lineup(folder: Path) -> Lineup:
    return opened(read_packed(folder), folder)


def opened(saved: Packed, folder: Path) -> Lineup:
    if DIGEST in str(saved.description):
        raise InputError(f"{folder}: reads a file whose path is only in its run's {RECORD}")
    try:
        with opening(folder):
            return saved.unpack(str(folder))
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, RuntimeError) as error:
        raise Damaged(f"{folder}: is damaged, or its code has changed ({error!r:.200})") from None


def saved_stages(run: Path, trial: int | None = None) -> dict[str, Path]:
    """The folders of a trial's finished stages. Where a run has one, it needn't be named."""
    if trial is None:
        trials = sorted(int(path.name) for path in run.glob("policies/*") if path.name.isdecimal())
        if len(trials) > 1:
            raise InputError(f"{run}: has trials {trials[0]} to {trials[-1]}. Name the trial.")
        trial = trials[0] if trials else 0
    found = sorted(stage_folder(run, "", trial=trial).glob(f"*/{DESCRIPTION}"))
    if not found:
        raise InputError(
            f"{run}: holds no finished stage of a run" + f" in trial {trial}" * bool(trial)
        )
    return {path.parent.name: path.parent for path in found}


def saved_stage(run: Path, stage: str, trial: int | None = None) -> Path:
    stages = saved_stages(run, trial)
    if stage not in stages:
        raise InputError(f"{run}: has no finished stage '{stage}'. {suggest(stage, stages)}")
    return stages[stage]


def load_stage(run: Path, stage: str, trial: int | None = None) -> Lineup:
    return load_lineup(saved_stage(run, stage, trial))


def _files_of_its_run(folder: Path) -> dict[str, str]:
    """Policies get shared, so they hold a file's digest, and only their run has its path."""
    records = [parent / RECORD for parent in folder.absolute().parents[2:4]]
    return next((_Files.read(file).data for file in records if file.is_file()), {})


def _check_against_checkpoint(folder: Path, weights: bytes) -> None:
    """Format 1 has no digest of a stage's weights, but its last checkpoint holds the same ones."""
    sums, trial = [], folder.absolute().parent
    checkpoints = trial.parent.parent / "checkpoints" / trial.name / folder.name
    for manifest in [*folder.glob("checkpoint.json"), *checkpoints.glob("*/checkpoint.json")]:
        with suppress(ValueError, KeyError, TypeError):
            sums.append(json.loads(manifest.read_bytes())["crc32"][WEIGHTS])
    if sums and zlib.crc32(weights) not in sums:
        raise Damaged(f"{folder / WEIGHTS}: is damaged: it isn't as it was saved. {_REMAKE}")
