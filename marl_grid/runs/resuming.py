"""What may change when a run goes on, and what that makes stale."""

from collections.abc import Iterator
from pathlib import Path

from marl_grid.core.errors import InputError
from marl_grid.core.files import Damaged, read_json
from marl_grid.core.settings import user_path
from marl_grid.evaluation.league import ROUNDS, Round
from marl_grid.plan.config import Config
from marl_grid.plan.experiment import Experiment
from marl_grid.plan.graph import PayoffNode, SummaryNode
from marl_grid.plan.loading import changes
from marl_grid.plan.stored import Record, StoredRun
from marl_grid.policies.storage import is_saved, stage_folder
from marl_grid.runs.folder import set_aside

FREE = "workers", "learners", "gpus", "threads", "parallel", "wait", "checkpoint_seconds"


def check_changes(run: StoredRun, asked: Config, experiment: Experiment, now: Record) -> list[str]:
    """Refuse a change that would make it another experiment, and return warnings."""
    then, new = run.record, experiment.config
    if run.config.seed != new.seed:
        raise InputError("seed: can't change in a run that has begun")
    known = {f"stages.{stage.name}" for stage in run.config.stages}
    known |= {f"adversaries.{recipe['name']}" for recipe in run.config.adversaries}
    known |= {f"attacks.{name}" for name in run.config.attacks}
    overridden = changes(run.config, asked)
    for key, (first, second) in changes(run.config, new).items():
        if key not in overridden:  # the default of a setting that a later release added
            continue
        section, *inner = key.split(".")
        if (
            section in ("stages", "adversaries", "attacks")
            and ".".join([section, *inner[:1]]) not in known
        ):
            continue
        part = inner[1:] if section in ("stages", "adversaries") else []
        paths = [str(user_path(str(value)).absolute()) for value in (first, second)]
        if key in FREE or (part == ["run"] and first):
            continue
        if paths[0] in then.data and paths[1] in now.data:  # the file may have moved
            if then.data[paths[0]] != now.data[paths[1]]:
                raise InputError(f"{key}: {second} isn't the data that this run began with")
        elif part == ["steps"] and first and second:
            if second < first:
                raise InputError(f"{key}: can grow from {first:,}, but not shrink")
        else:
            raise InputError(
                f"{key}: can't change from {first} to {second} in a run that has begun. "
                f"Only a stage's steps and {', '.join(FREE)} can. "
                "Stages, adversaries and attacks can be added."
            )
    then.check_data(experiment.environments)
    return [
        f"This run began with {name} {version}, and goes on with {now.versions.get(name)}."
        for name, version in then.versions.items()
        if now.versions.get(name) != version
    ]


def clear_stale(run: StoredRun, experiment: Experiment) -> list[str]:
    """Move away what is outdated or damaged, so that it is made again. Returns warnings."""
    warnings: list[str] = []
    stale = [path for path in _stale(run, experiment, warnings) if path.exists()]
    if not stale:
        return []
    # The last stages first, so that a crash leaves none without what it was built on.
    aside = set_aside(run.folder, *reversed(stale))
    return [*warnings, f"What is outdated will be made again. The old files are kept in {aside}."]


def _stale(run: StoredRun, experiment: Experiment, warnings: list[str]) -> Iterator[Path]:
    keys = run.record.keys or _keys_at_the_start(run, experiment)
    for (trial, name), node in experiment.nodes.items():
        if isinstance(node, PayoffNode):
            continue
        key, course = keys.get(f"{trial}/{name}", ("", ""))
        summary = isinstance(node, SummaryNode) and run.stage_folder(trial, node.league) / ROUNDS
        path = summary or run.stage_folder(trial, name)
        if course != node.course:
            yield stage_folder(run.folder, name, "checkpoints", trial)
        try:
            if key != node.key:
                yield path
            elif summary and path.exists():
                read_json(path, list[Round])
            elif is_saved(path):
                run.read(trial, name)
        except Damaged as error:
            warnings.append(f"{error}.")
            yield path


def _keys_at_the_start(run: StoredRun, experiment: Experiment) -> dict[str, tuple[str, str]]:
    """Format 1 has no keys. Only steps can have changed, or stages been added."""
    pairs = zip(run.config.stages, experiment.config.stages, strict=False)
    stages = [now.model_copy(update={"steps": then.steps}) for then, now in pairs]
    if stages != experiment.config.stages:
        experiment = Experiment(experiment.config.model_copy(update={"stages": stages}), run)
    return experiment.record(run.record.evaluates).keys
