"""`reproduce`: train a paper's runs, and write its tables, figures and claims."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name

import pandas as pd

from marl_grid.core.errors import InputError, located, suggest
from marl_grid.core.files import write_whole
from marl_grid.core.settings import user_path
from marl_grid.experiment import commands
from marl_grid.experiment.commands import Location
from marl_grid.experiment.config import Config
from marl_grid.experiment.display import Display
from marl_grid.experiment.folder import dated_folder, empty_folder, locked
from marl_grid.experiment.interrupts import Interrupted
from marl_grid.experiment.launch import Experiment
from marl_grid.experiment.loading import CONFIG, dump_config, load_config, override_keys
from marl_grid.experiment.resources import check_machine, cluster_address
from marl_grid.experiment.resuming import FREE
from marl_grid.reproduction import PAPERS
from marl_grid.reproduction.account import write_account
from marl_grid.reproduction.paper import Paper
from marl_grid.reproduction.request import REQUEST, Request
from marl_grid.reproduction.trained import Trained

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
    configs = _configs(protocol, overrides, quick, address)
    request = Request(paper, quick, [text for text in overrides if text not in free], [*configs])
    folder = user_path(out or dated_folder(paper + "-quick" * quick))
    if not (folder / REQUEST).exists():
        with locked(empty_folder(folder)):
            request.write(folder)
    elif (begun := Request.read(folder)) != request:
        raise InputError(f"{folder}: holds 'reproduce {begun}'. Choose another folder with --out.")
    with locked(folder):
        for name, config in configs.items():
            if not (file := folder / f"{name}.yaml").exists():
                write_whole(file, dump_config(config))
    return go_on(folder, free, address=address, quiet=quiet)


def go_on(
    folder: Path, overrides: Sequence[str] = (), *, address: str | None = None, quiet: bool = False
) -> Reproduction:
    """Train what is left of a reproduction, and examine all of it."""
    request, display = Request.read(folder), Display(quiet)
    protocol = _paper(request.paper)
    keys = override_keys(overrides)
    for key in keys:
        if key not in (*FREE, _CHARTS):
            allowed = ", ".join([*FREE, _CHARTS])
            raise InputError(f"{key}: a reproduction that has begun can change only {allowed}")
    charts = load_config(folder / f"{request.runs[0]}.yaml", overrides).evaluation.charts
    overrides = [text for text, key in zip(overrides, keys, strict=True) if key != _CHARTS]
    with locked(folder):
        try:
            for place, name in enumerate(request.runs, start=1):
                display.say(f"Run {place} of {len(request.runs)}: {name}")
                if (folder / name / CONFIG).exists():
                    commands.resume(folder / name, overrides, address=address, quiet=quiet)
                else:
                    config = folder / f"{name}.yaml"
                    commands.train(
                        config, overrides, out=folder / name, address=address, quiet=quiet
                    )
            runs = {name: Trained(folder / name) for name in request.runs}
            tables = write_account(folder, request, protocol, runs, charts, display)
        except KeyboardInterrupt as stop:
            raise Interrupted(
                f"Stopped, and saved. Go on with: marl-grid resume {shlex.quote(str(folder))}",
                getattr(stop, "number", 2),
            ) from None
    return Reproduction(folder, *tables)


def _paper(name: str) -> Paper:
    if name not in PAPERS:
        raise InputError(f"unknown paper {name!r}. {suggest(name, PAPERS)}")
    return resolve_name(PAPERS[name])()


def _configs(
    paper: Paper, overrides: Sequence[str], quick: bool, address: str | None
) -> dict[str, Config]:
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
        check_machine(config, cluster_address(address))
    return configs


def _parts(config: Config) -> dict[str, object]:
    """What a paper's tables take for granted."""
    parts: dict[str, object] = {f"attacks.{a}": s.get("name") for a, s in config.attacks.items()}
    for stage in config.stages:
        networks = {role: own.network.get("name") for role, own in stage.learn.items()}
        components = [spec.get("name") for spec in (stage.algorithm or {}, *stage.filters)]
        parts[f"stages.{stage.name}"] = networks, components, stage.run, stage.base
    return parts
