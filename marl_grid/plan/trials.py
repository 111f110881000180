"""A config's trials: each setting of its sweep, with each of its seeds."""

import json
import math
import re
from copy import deepcopy
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from marl_grid.core.draws import derive
from marl_grid.core.errors import InputError
from marl_grid.core.keys import replaced
from marl_grid.plan.config import Config, Sweep
from marl_grid.plan.loading import assign, parse_config

MAX_TRIALS = 1000


class Trial(NamedTuple):
    number: int
    setting: str  # the sweep's values, written as overrides
    config: Config  # with one seed and no sweep

    @property
    def seed(self) -> int:
        return self.config.seed[0]

    @property
    def saved_as(self) -> list[str]:
        return [name for stage in self.config.stages for name in stage.saved_as]

    def __str__(self) -> str:
        return f"trial {self.number} ({f'{self.setting} seed={self.seed}'.strip()})"


def expand(config: Config) -> list[Trial]:
    sweep, trials = config.sweep, list[Trial]()
    count = len(config.seed) * (
        sweep.samples * math.prod(map(len, sweep.grid.values())) if sweep else 1
    )
    if count > MAX_TRIALS:
        raise InputError(f"seed and sweep: make {count:,} trials, and {MAX_TRIALS:,} is the most")
    files: list[str] = []

    def label(text: str) -> str:
        """Reports show it, and a file's path may hold an account number."""
        if not re.search(r"[/\\]|\.[A-Za-z]\w*$", text) or re.fullmatch(r"[\w.]+:[\w.]+", text):
            return text
        files.extend({text} - set(files))
        return f"file-{files.index(text) + 1}"

    for values in _settings(sweep) if sweep else [{}]:
        setting = " ".join(
            f"{key}={json.dumps(replaced(v, label), default=str).strip('"')}"
            for key, v in values.items()
        )
        if any(trial.setting == setting for trial in trials):
            continue  # drawn twice
        for seed in config.seed:
            tree = config.model_dump(mode="json") | {"seed": seed, "sweep": None}
            for key, value in values.items():
                assign(tree, key, deepcopy(value))
            trials.append(Trial(len(trials), setting, parse_config(tree, f"sweep: {setting}")))
    return trials


def by_setting(trials: list[Trial]) -> dict[str, list[Trial]]:
    groups: dict[str, list[Trial]] = {}
    for trial in trials:
        groups.setdefault(trial.setting, []).append(trial)
    return groups


def _settings(sweep: Sweep) -> list[dict[str, Any]]:
    drawn: list[dict[str, Any]] = [{} for _ in range(sweep.samples)]
    for (sample, values), (key, span) in product(enumerate(drawn), sweep.random.items()):
        # A hash, since a later numpy may draw other numbers, and old runs must still open.
        share = derive(sweep.seed, sample, key) / 2**63
        if span.choice:
            values[key] = span.choice[int(share * len(span.choice))]
        elif span.integers:
            low, high = span.integers
            values[key] = low + int(share * (high - low + 1))
        else:
            ends = span.uniform or np.log(span.log_uniform or ())
            value = ends[0] + share * (ends[1] - ends[0])
            values[key] = float(f"{value if span.uniform else math.exp(value):.4g}")
    points = [dict(zip(sweep.grid, row, strict=True)) for row in product(*sweep.grid.values())]
    return [point | values for point, values in product(points, drawn)]
