"""A run's folder, opened and checked. Those of format 1 are brought up to date in memory."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from marl_grid.core.errors import InputError
from marl_grid.core.files import Damaged, Saved
from marl_grid.core.imports import opening
from marl_grid.core.keys import (
    DIGEST,
    code_digests,
    edited,
    file_digests,
    leaves,
    replaced,
    without_paths,
)
from marl_grid.core.settings import dotted, merged, user_path
from marl_grid.plan.config import Config, Stage
from marl_grid.plan.loading import CONFIG, changes, configure, load_config, parse_config
from marl_grid.plan.trials import expand
from marl_grid.policies import storage
from marl_grid.policies.lineup import Lineup
from marl_grid.policies.packing import Packed
from marl_grid.policies.provenance import Environment, Origin
from marl_grid.policies.storage import RECORD

_FIRST_READS = {
    "market": "need value market budget funds lie clock",
    "meters": "use record standing",
    "spectrum": "view",
    "grid": "plan need value market budget funds lie clock use record standing view",
}


class Record(Saved):
    evaluates: bool  # whether `run` began it, and not `train`
    versions: dict[str, str]
    data: dict[str, str]  # path -> SHA-256
    # Format 1 has none of these.
    config: dict[str, Any] = {}
    code: dict[str, str] = {}  # import path -> digest
    keys: dict[str, tuple[str, str]] = {}  # TRIAL/NAME -> a node's key and course

    def check_data(self, environments: dict[str, Environment]) -> None:
        for path, digest in (file for one in environments.values() for file in one.files.items()):
            if digest not in self.data.values():
                raise InputError(f"{path}: isn't the data that this run began with")


def is_run(folder: Path) -> bool:
    return (folder / CONFIG).is_file() or (folder / RECORD).is_file()


def existing_run(folder: str | Path) -> Path:
    if not is_run(path := user_path(folder)):
        raise InputError(f"{path}: is not a run's folder: it has no {CONFIG}")
    return path


class StoredRun:
    def __init__(self, folder: str | Path) -> None:
        self.folder = existing_run(folder)
        self.record = Record.read(self.folder / RECORD)
        with opening(self.folder):
            self.config = self._checked_config()
            self.trials = expand(self.config)

    def configured(self, overrides: Sequence[str]) -> Config:
        return configure(self.config.model_dump(mode="json"), overrides, str(self.folder / CONFIG))

    def edited(self) -> list[str]:
        """In words, what has changed of the code and files that its own components rest on."""
        named = [
            t.config.model_dump(mode="json", include={"stages", "attacks", "adversaries"})
            for t in self.trials
        ]
        then = self.record.data
        files = any(
            then.get(path, digest) != digest for path, digest in file_digests(named).items()
        )
        return edited(self.record.code) + ["A file that a component reads"] * files

    def unrecorded(self) -> set[str]:
        """Users' components in a run of format 1, which may have changed since."""
        return set() if self.record.config else set(code_digests(self.config.model_dump()))

    def stage_folder(self, trial: int, name: str) -> Path:
        return storage.stage_folder(self.folder, name, trial=trial)

    def stages(self, trial: int) -> list[str]:
        """The config's, and those that its adversaries make. Other nodes' names have a colon."""
        nodes = (key.partition("/") for key in self.record.keys)
        made = [name for number, _, name in nodes if number == str(trial) and ":" not in name]
        return list(dict.fromkeys([*self.trials[trial].saved_as, *made]))

    def finished(self, trial: int) -> list[str]:
        names = self.stages(trial)
        return [name for name in names if storage.is_saved(self.stage_folder(trial, name))]

    def read(self, trial: int, name: str) -> Packed:
        saved = storage.read_packed(folder := self.stage_folder(trial, name))
        if not saved.head.origin.key:
            return saved._replace(head=self._with_origin(saved.head, trial, name))
        if saved.head.origin.key not in self.record.keys.get(f"{trial}/{name}", ())[:1]:
            raise Damaged(f"{folder}: was made by another run, or with other settings")
        return saved

    def load(self, trial: int, name: str, here: Environment | None = None) -> Lineup:
        """`here` is where it will be tested."""
        lineup = storage.opened(self.read(trial, name), self.stage_folder(trial, name))
        with opening(self.folder):
            return _with_its_charges(lineup, here) if here and not lineup.origin.key else lineup

    def _checked_config(self) -> Config:
        file = self.folder / CONFIG
        if not self.record.config:
            config = load_config(file)
            config = config.model_copy(update={"env": _from_noon(config.env, config.model_dump())})
            _keep_first_reads(config)
            known = {name for stage in config.stages for name in stage.saved_as}
            for path in self.folder.glob(f"policies/*/*/{storage.DESCRIPTION}"):
                if path.parent.name not in known and not config.sweep:
                    raise Damaged(f"{file}: is damaged: it has no stage '{path.parent.name}'")
            return config
        config = parse_config(self.record.config, str(self.folder / RECORD))
        try:
            problem = next(iter(changes(config, load_config(file))), "") if file.exists() else ""
        except InputError:
            problem = "it is no longer a whole config"
        if problem:
            raise Damaged(
                f"{file}: isn't as the run wrote it ({problem}). Move it away, and the run uses "
                "its own copy. To change a setting, give KEY=VALUE."
            )
        return config

    def _with_origin(self, head: Lineup, trial: int, name: str) -> Lineup:
        """Format 1 left a stage's own `env` and `budgets` to the config."""
        config = self.trials[trial].config
        stage = next(stage for stage in config.stages if name in stage.saved_as)
        own = stage.model_dump()
        if stage.league and not stage.run:
            side = name.removeprefix(stage.name).split("-")[1:2]
            own = own["league"][side[0]] if side else {}
        made, asked = (dotted(without_paths(env, {})) for env in (head.env, config.env))
        for key in made.keys() & asked.keys() if not (stage.run or self.config.sweep) else ():
            if made[key] != asked[key] and DIGEST not in str(asked[key]):
                raise InputError(
                    f"{self.folder / CONFIG}: isn't as the run wrote it: '{name}' was made with "
                    f"env.{key}={made[key]}. To change a setting, give KEY=VALUE."
                )
        env = _from_noon(merged(head.env, own.get("env") or {}), config.model_dump())
        relative = {p: self.record.data.get(str(Path(p).absolute())) for p in file_digests(env)}
        env = without_paths(env, self.record.data | {p: d for p, d in relative.items() if d})
        budgets = own.get("budgets") or config.budgets or [0, float("inf")]
        trained_in = {name: env} if own.get("filters") or head.learned else {}
        return replace(
            head, env=env, origin=Origin("", (min(budgets), max(budgets)), {}, trained_in)
        )


def borrowed(stage: Stage, seed: int, here: Environment) -> Lineup:
    """The lineup that a stage takes from another run."""
    assert stage.run
    name, trial = stage.run_stage or stage.name, stage.run_trial
    if not is_run(stage.run):  # only its policies were passed on
        lineup = storage.load_stage(stage.run, name, trial)
        env = _from_noon(lineup.env, lineup.env)
        lineup = replace(lineup, env=without_paths(env, file_digests(env)))
        with opening(stage.run):
            return lineup if lineup.origin.key else _with_its_charges(lineup, here)
    run = StoredRun(stage.run)
    if trial is None:
        twins = [t.number for t in run.trials if len(run.trials) == 1 or t.seed == seed]
        if len(twins) != 1:
            raise InputError(f"{stage.run} has {len(twins)} trials with this seed. Set run_trial.")
        trial = twins[0]
    storage.saved_stage(run.folder, name, trial)
    return run.load(trial, name, here)


def _from_noon(env: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """Format 1 began a day of charging at noon. A stage or a sweep may be what names the file."""
    charging = any("charging" in key.split(".") and value for key, value in leaves(settings))
    return {"start_hour": 12} | env if env["name"] == "market" and charging else env


def _keep_first_reads(config: Config) -> None:
    """Attackers read less in format 1. Those that such a run has yet to train read the same."""
    names = _FIRST_READS.get(config.env["name"], "").split()
    if "lie" in names and config.env.get("attacker", {}).get("count", 1) > 1:
        names.insert(-1, "seat")
    reads = [name if name == "clock" else f"attacker.{name}" for name in names]
    for stage in config.stages if reads else ():
        if (learning := stage.learn.get("attacker")) and not learning.start:
            learning.reads = learning.reads or reads
        spec = stage.league.attacker.get("learn", {}).get("attacker") if stage.league else None
        if spec is not None and not spec.get("start"):
            spec["reads"] = spec.get("reads") or reads


def _with_its_charges(lineup: Lineup, here: Environment) -> Lineup:
    """Format 1 noted only which homes a stage learned from. The rest follows from its settings."""
    paths = {DIGEST + digest: path for path, digest in here.files.items()}
    if not any(mark in json.dumps(lineup.env) for mark in paths):
        return lineup
    with suppress(InputError):  # it had further data, which isn't here
        made_in = here.other(replaced(lineup.env, lambda text: paths.get(text, text)))
        fitted_on = made_in.simulation.data.fitted_on
        return replace(lineup, record=lineup.record | {"fitted_on": fitted_on})
    return lineup
