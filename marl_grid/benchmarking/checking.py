"""Checking somebody's result file against a new run of its entry."""

from pathlib import Path

from marl_grid.benchmarking.entries import Entry
from marl_grid.benchmarking.tasks import Task
from marl_grid.core.errors import InputError, TrainingError
from marl_grid.core.keys import DIGEST
from marl_grid.evaluation.statistics import percent

# Another processor rounds differently, so training there takes another course.
_TOLERANCE = 0.15  # as a share of the damage


def read_claim(file: Path) -> Entry:
    if not file.is_file():
        raise InputError(f"{file}: no such file")
    entry = Entry.read(file)
    if entry.unofficial:
        raise InputError(
            f"{file}: is unofficial, since {entry.unofficial[0]}, so it can't be checked"
        )
    task = Task(entry.task)
    if entry.task_key != task.key or [own.seed for own in entry.seeds] != task.config["seed"]:
        raise InputError(f"{file}: was made for another {entry.task} than this installation has")
    if DIGEST in str(entry.stages):
        raise InputError(f"{file}: its defense reads a file, which only its author has")
    return entry


def compared(claim: Entry, again: Entry, quick: bool) -> str:
    """Seed by seed, since one that was forged would only widen an interval over all of them."""
    for name in (name for name in claim.code if again.code.get(name) != claim.code[name]):
        raise TrainingError(f"the entry doesn't check: it ran other code for {name}")
    if not again.keys.items() <= claim.keys.items():
        raise TrainingError("the entry doesn't check: its keys aren't those of its stages")
    for reason in again.unofficial[quick:]:
        raise TrainingError(f"the entry doesn't check: it isn't official, since {reason}")
    then = claim.on_seeds([seed.seed for seed in again.seeds])
    checks = "The entry's first seed checks" if quick else "The entry checks"
    if then.seeds == again.seeds:
        return f"{checks}: its keys and every episode are the same here."
    for place, own in enumerate(again.seeds):
        calm = again.episodes("calm")[place]
        allowed = _TOLERANCE * abs(percent(calm - again.episodes("attacked")[place], calm).value)
        for part, whole in (("calm", "calm"), ("attacked", "calm"), ("utility", "utility")):
            apart = (then.episodes(part) - again.episodes(part))[place]
            gap = percent(apart, again.episodes(whole)[place])
            if abs(gap.value) > allowed + min(allowed, gap.high - gap.value):
                raise TrainingError(
                    f"the entry doesn't check: on seed {own.seed}, its '{part}' figures are off "
                    f"by {gap.show(unit=' points')}"
                )
    return f"{checks}: its keys are the same here, and its damage and cost nearly so."
