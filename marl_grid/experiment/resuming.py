"""What may change when a run goes on, and what a longer stage makes stale."""

from collections.abc import Iterator
from itertools import count, zip_longest
from pathlib import Path
from typing import Any

from marl_grid.core.errors import InputError
from marl_grid.evaluation.pages import REPORT
from marl_grid.experiment.config import Config, Stage
from marl_grid.experiment.folder import Record
from marl_grid.experiment.trials import expand
from marl_grid.policies.storage import is_saved, stage_folder

FREE = "workers", "learners", "gpus", "threads", "parallel", "wait", "checkpoint_seconds"
_RESULTS = "results.csv", REPORT, "sweep.csv"


def check_changes(old: Config, new: Config, then: Record, now: Record) -> list[str]:
    """Refuse a change that would make it another experiment, and return warnings."""
    if old.seed != new.seed:
        raise InputError("seed: can't change in a run that has begun")
    before, after = (_leaves(config.model_dump(mode="json"), "") for config in (old, new))
    was, is_now = dict(before), dict(after)
    for key in was | is_now:
        first, second = was.get(key), is_now.get(key)
        if key in FREE or (key.startswith("stages.") and key.split(".")[2:] == ["run"] and first):
            continue
        if str(first) in then.data and str(second) in now.data:  # the file may have moved
            if then.data[first] != now.data[second]:  # type: ignore[index]
                raise InputError(f"{key}: {second} isn't the data that this run began with")
        elif key.startswith("stages.") and key.split(".")[2:] == ["steps"] and first and second:
            if second < first:
                raise InputError(f"{key}: can grow from {first:,}, but not shrink")
        elif first != second:
            raise InputError(
                f"{key}: can't change from {first} to {second} in a run that has begun. "
                f"Only a stage's steps and {', '.join(FREE)} can."
            )
    then.check_data(now)
    return [
        f"This run began with {name} {version}, and goes on with {now.versions.get(name)}."
        for name, version in then.versions.items()
        if now.versions.get(name) != version
    ]


def set_aside(folder: Path, old: Config, new: Config) -> Path | None:
    """Move what longer stages outdate, and all that was built on it, to the returned folder."""
    moves = []
    for before, after in zip(expand(old), expand(new), strict=True):
        stale: set[str] = set()
        for was, stage in zip(before.config.stages, after.config.stages, strict=True):
            built_on = not stage.run and bool(stale & _references(stage, after.config))
            if built_on or (stage.steps != was.steps and not stage.run):
                stale.update(stage.saved_as)
                kinds = ("policies", "checkpoints") if built_on else ("policies",)
                moves += [
                    stage_folder(folder, name, kind, after.number)
                    for name in stage.saved_as
                    for kind in kinds
                ]
    if not any(map(is_saved, moves)):
        return None
    aside = next(path for n in count(1) if not (path := folder / "superseded" / str(n)).exists())
    # The last stages first, so that a crash leaves none without what it was built on.
    for path in [*(folder / name for name in _RESULTS), *reversed(moves)]:
        if path.exists():
            (target := aside / path.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
            path.rename(target)
    return aside


def _references(stage: Stage, config: Config) -> set[Any]:
    """The names by which a stage may mean earlier ones."""
    names: set[Any] = set()
    for key, value in _leaves(stage.model_dump(), ""):
        parts = key.split(".")
        lists = {"attack", "attackers", "defenders"} & set(parts[-2:])
        if lists or "players" in parts or parts[-1] in ("base", "start", "stage"):
            names.add(value)
    return names | {
        config.attacks[name].get("substitute") for name in names & config.attacks.keys()
    }


def _leaves(node: Any, key: str) -> Iterator[tuple[str, Any]]:
    """Single values by their dotted keys."""
    if isinstance(node, list):
        names = [item["name"] for item in node] if key == "stages" else ()
        node = {name or n: item for n, (item, name) in enumerate(zip_longest(node, names))}
    if not isinstance(node, dict):
        yield key, node
        return
    for name, child in node.items():
        yield from _leaves(child, f"{key}.{name}".lstrip("."))
