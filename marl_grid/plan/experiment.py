"""A config's trials, each with its plan."""

import platform
from contextlib import suppress
from importlib.metadata import version
from typing import Any

from marl_grid.core.errors import located
from marl_grid.core.files import Damaged
from marl_grid.core.keys import code_digests, file_digests, replaced
from marl_grid.core.settings import user_path
from marl_grid.networks.architectures import limited_size
from marl_grid.plan.config import Config
from marl_grid.plan.graph import Node
from marl_grid.plan.plan import Plan
from marl_grid.plan.stored import Record, StoredRun
from marl_grid.plan.sweeps import goal
from marl_grid.plan.trials import Trial, expand
from marl_grid.policies.lineup import Lineup
from marl_grid.policies.provenance import Environment

type Ticket = tuple[int, str]  # a node's trial and name


class Experiment:
    """Making one shows every trial's mistakes. `stored` is the run that it goes on with."""

    def __init__(self, config: Config, stored: StoredRun | None = None) -> None:
        self.trials, self.plans = expand(config), list[Plan]()
        self.environments: dict[str, Environment] = {}
        for trial in self.trials:
            with located(f"sweep: {trial.setting}" if trial.setting else ""), limited_size():
                plan = Plan(trial.config, self.environments, _kept(trial, stored))
                if config.sweep:
                    goal(config.sweep, plan, plan.drafts)
            self.plans.append(plan)
        self.nodes: dict[Ticket, Node] = {
            (number, name): node
            for number, plan in enumerate(self.plans)
            for name, node in plan.nodes.items()
        }
        self.files = {p: d for one in self.environments.values() for p, d in one.files.items()}
        # Users' own components may read files too.
        self.files |= file_digests(
            [draft.components() for plan in self.plans for draft in plan.drafts.values()]
        )
        self.files |= file_digests([plan.config.attacks for plan in self.plans])
        self.config = self._resolved(config)

    def warnings(self) -> list[str]:
        lines = [
            line for one in self.environments.values() for line in one.simulation.data.warnings
        ]
        return list(dict.fromkeys(lines + [line for plan in self.plans for line in plan.warnings]))

    def record(self, evaluates: bool) -> Record:
        versions = {name: version(name) for name in ("marl-grid", "numpy", "ray", "torch")}
        drafts = [draft for plan in self.plans for draft in plan.drafts.values()]
        named = [plan.config.model_dump() for plan in self.plans]
        return Record(
            evaluates=evaluates,
            versions=versions | {"python": platform.python_version()},
            data=self.files,
            config=self.config.model_dump(mode="json"),
            code={n: d for one in drafts for n, d in one.origin.code.items()} | code_digests(named),
            keys={f"{t}/{name}": (node.key, node.course) for (t, name), node in self.nodes.items()},
        )

    def _resolved(self, config: Config) -> Config:
        """With every default, and paths that hold from any folder."""
        tree: dict[str, Any] = self.plans[0].config.model_dump(mode="json")
        if config.sweep:  # it may exchange a component, whose settings then can't be filled in
            swept = {key.split(".")[1] for key in config.sweep.keys if key.startswith("env.")}
            env = config.env | {
                key: value for key, value in tree["env"].items() if key not in swept
            }
            tree = config.model_dump(mode="json") | {"env": env}

        def pinned(text: str) -> str:
            return path if (path := str(user_path(text).absolute())) in self.files else text

        return Config(**replaced(tree, pinned) | {"seed": config.seed})


def _kept(trial: Trial, stored: StoredRun | None) -> dict[str, Lineup]:
    if not stored or trial.number >= len(stored.trials):
        return {}
    kept = {}
    for name in (stage.name for stage in trial.config.stages if stage.run):
        with suppress(Damaged):  # or missing, so it is taken from its run again
            kept[name] = stored.load(trial.number, name)
    return kept
