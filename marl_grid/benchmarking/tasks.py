"""A task: the settings, victims, attacks, seeds and episodes that all its entries share."""

import re
from collections.abc import Sequence
from copy import deepcopy
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

import yaml

from marl_grid.core.errors import InputError, suggest
from marl_grid.core.keys import key_of
from marl_grid.core.simulation import Simulation
from marl_grid.envs import make_simulation
from marl_grid.plan.adversaries import with_suite
from marl_grid.plan.loading import parse_config
from marl_grid.policies.storage import WEIGHTS

FOLDER = Path(__file__).parent / "tasks"
VICTIMS, YOURS = "victims", "yours"  # stages


def task_names() -> list[str]:
    """Each environment's versions, the latest last."""
    names = (file.parent.name for file in FOLDER.glob("*/task.yaml"))
    return sorted(names, key=lambda name: (name.partition("-v")[0], int(name.rpartition("v")[2])))


class Task:
    def __init__(self, name: str) -> None:
        known = {re.sub(r"-v\d+$", "", own): own for own in task_names()}
        known |= {own: own for own in task_names()}
        if not isinstance(name, str) or name not in known:
            raise InputError(f"unknown task {name!r}. {suggest(name, known)}")
        self.name, self.folder = known[name], FOLDER / known[name]
        content = yaml.safe_load((self.folder / "task.yaml").read_bytes())
        self.about: str = content["about"]
        self.config: dict[str, Any] = content["config"]  # whose only stage is the victims'
        self.examples: str = content["examples"]  # the attack that users' filters are fitted on
        self.operator: list[str] = content.get("operator", [])  # what a defense may set
        self.defenses: dict[str, list[dict[str, Any]]] = content["defenses"]  # ours, as stages
        self.victims, self.results = self.folder / VICTIMS, self.folder / "results"

    @cached_property
    def simulation(self) -> Simulation:
        return make_simulation(self.config["env"])

    @cached_property
    def key(self) -> str:
        """Digests all that entries share, so that results from different tasks never mix."""
        config = with_suite(parse_config(self.config, self.name), self.simulation)
        weights = [sha256(f.read_bytes()).hexdigest() for f in sorted(self.victims.rglob(WEIGHTS))]
        return key_of(self.config, config.adversaries, config.attacks, weights)

    @property
    def trains_victims(self) -> bool:
        return "learn" in self.config["stages"][0]

    def tree(self, stages: Sequence[dict[str, Any]], shipped: bool, ranked: bool) -> dict[str, Any]:
        """An entry's config. `shipped` victims aren't trained, and `ranked` ones are attacked."""
        tree = deepcopy(self.config)
        victims = tree["stages"][0] | {"ranked": ranked}
        victims |= {"run": str(self.victims)} if shipped and self.trains_victims else {}
        return tree | {"stages": [victims, *stages]}
