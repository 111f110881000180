"""`reproduce`: train a paper's runs, and write its tables, figures and claims."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name

import pandas as pd

from marl_grid.core.errors import InputError, located, suggest
from marl_grid.core.files import write_whole
from marl_grid.core.imports import opening, trusting
from marl_grid.core.settings import user_path
from marl_grid.plan.config import Config
from marl_grid.plan.experiment import Experiment
from marl_grid.plan.loading import dump_config, load_config, override_keys
from marl_grid.plan.stored import is_run
from marl_grid.reproduction import PAPERS
from marl_grid.reproduction.account import write_account
from marl_grid.reproduction.paper import Paper
from marl_grid.reproduction.request import REQUEST, Request
from marl_grid.reproduction.trained import Trained
from marl_grid.runs import commands
from marl_grid.runs.commands import Location
from marl_grid.runs.display import Display
from marl_grid.runs.folder import dated_folder, empty_folder, locked
from marl_grid.runs.interrupts import advising
from marl_grid.runs.resources import check_machine, cluster_address
from marl_grid.runs.resuming import FREE

_CHARTS = "evaluation.charts"
_FULL_SEEDS = "seed=[0, 1, 2]"


@dataclass(frozen=True)
class Reproduction:
    folder: Path
    claims: pd.DataFrame  # the rows of claims.csv
    table: pd.DataFrame  # those of figures.csv


def reproduce(
    paper: str,
    overrides: Sequence[str] = (),
    *,
    quick: bool = False,
    out: Location | None = None,
    address: str | None = None,
    quiet: bool = False,
) -> Reproduction:
    """Run a paper's protocol. The same call with the same `out` goes on where it stopped."""
    protocol, keys = _paper(paper), override_keys(overrides)
    for key in keys:
        for own in ("sweep", "env.name", *protocol.varied):
            if f"{key}.".startswith(f"{own}.") or own.startswith(f"{key}."):
                raise InputError(f"{key}: can't change, since the protocol of {paper} sets {own}")
    free = [text for text, key in zip(overrides, keys, strict=True) if key in (*FREE, _CHARTS)]
    configs, fixed = _configs(protocol, overrides, quick), [t for t in overrides if t not in free]
    check_machine(list(configs.values()), cluster_address(address))  # before anything is written
    request = Request(paper=paper, quick=quick, overrides=fixed, runs=[*configs])
    folder = user_path(out or dated_folder(paper + "-quick" * quick))
    if not (folder / REQUEST).exists():
        with locked(empty_folder(folder)):
            request.write(folder / REQUEST)
    elif str(begun := Request.read(folder / REQUEST)) != str(request):
        raise InputError(f"{folder}: holds 'reproduce {begun}'. Choose another folder with --out.")
    with locked(folder):
        for name, config in configs.items():
            if not (file := folder / f"{name}.yaml").exists():
                write_whole(file, dump_config(config))
    with trusting(False, *overrides):
        return go_on(folder, free, address=address, quiet=quiet)


def go_on(
    folder: Path,
    overrides: Sequence[str] = (),
    *,
    address: str | None = None,
    quiet: bool = False,
    trust: bool = False,
) -> Reproduction:
    """Train what is left of a reproduction, and examine all of it."""
    request, display = Request.read(folder / REQUEST), Display(quiet)
    protocol = _paper(request.paper)
    keys = override_keys(overrides)
    for key in keys:
        if key not in (*FREE, _CHARTS):
            allowed = ", ".join([*FREE, _CHARTS])
            raise InputError(f"{key}: a reproduction that has begun can change only {allowed}")
    charts = load_config(folder / f"{request.runs[0]}.yaml", overrides).evaluation.charts
    overrides = [text for text, key in zip(overrides, keys, strict=True) if key != _CHARTS]
    advice = f"Go on with: marl-grid resume {shlex.quote(str(folder))}"
    with (
        trusting(trust),
        opening(folder),
        locked(folder, lambda: advice) as check_folder,
        advising(advice),
    ):
        for place, name in enumerate(request.runs, start=1):
            display.say(f"Run {place} of {len(request.runs)}: {name}")
            check_folder()
            if is_run(folder / name):
                commands.resume(folder / name, overrides, address=address, quiet=quiet)
            else:
                config = folder / f"{name}.yaml"
                commands.train(config, overrides, out=folder / name, address=address, quiet=quiet)
        runs = {name: Trained(folder / name) for name in request.runs}
        tables = write_account(folder, request, protocol, runs, charts, display)
    return Reproduction(folder, *tables)


def _paper(name: str) -> Paper:
    if name not in PAPERS:
        raise InputError(f"unknown paper {name!r}. {suggest(name, PAPERS)}")
    return resolve_name(PAPERS[name])()


def _configs(paper: Paper, overrides: Sequence[str], quick: bool) -> dict[str, Config]:
    """All runs are checked before the first begins."""
    preset, size = load_config(paper.preset), [_FULL_SEEDS]
    if quick:
        size = [
            f"stages.{s.name}.steps={s.steps // paper.shrink}" for s in preset.stages if s.steps
        ]
        size += paper.quick
    asked = load_config(paper.preset, [*size, *overrides])
    parts, asked_parts = _parts(preset), _parts(asked)
    if changed := [key for key in parts | asked_parts if parts.get(key) != asked_parts.get(key)]:
        raise InputError(
            f"{changed[0]}: a reproduction can change settings, but not which stages, attacks, "
            "networks and filters there are"
        )
    configs = {}
    for name, config in paper.runs(asked).items():
        with located(name):
            configs[name] = Experiment(config).config
    return configs


def _parts(config: Config) -> dict[str, object]:
    """What a paper's tables take for granted."""
    parts: dict[str, object] = {
        f"attacks.{a}": s.get("name") for a, s in config.attacks.items() if s
    }
    for stage in config.stages:
        networks = {role: own.network.get("name") for role, own in stage.learn.items()}
        components = [spec.get("name") for spec in (stage.algorithm or {}, *stage.filters)]
        parts[f"stages.{stage.name}"] = networks, components, stage.run, stage.base, stage.operator
    return parts
