"""The part of a config that evaluation needs, turned into objects."""

from collections.abc import Iterator, Mapping

import numpy as np

from marl_grid.core.chain import Episodes
from marl_grid.core.errors import InputError
from marl_grid.core.simulation import Simulation
from marl_grid.evaluation.contest import Contest, Entrant
from marl_grid.evaluation.games import Game, games_of
from marl_grid.plan.adversaries import with_suite
from marl_grid.plan.config import Config
from marl_grid.policies import catalog
from marl_grid.policies.lineup import Attack, Lineup, Seat
from marl_grid.policies.provenance import Environment


class Arena:
    """The environment, the untrained attacks and the baselines."""

    def __init__(self, config: Config, environments: dict[str, Environment] | None = None) -> None:
        self.environment = Environment.of(config.env, {} if environments is None else environments)
        self.simulation = simulation = self.environment.simulation
        budgets = config.budgets or list(simulation.threat.budgets)
        self.budgets = check_budgets(budgets, simulation, "budgets")
        config = with_suite(config, simulation)
        self.attacks: dict[str, Attack] = {}
        resolved = {}
        for name, spec in config.attacks.items():
            assert spec
            self.attacks[name] = attack = catalog.make_attack(spec, simulation, f"attacks.{name}")
            resolved[name] = attack.model_dump(mode="json")
        defaults = {"env": self.environment.settings, "budgets": budgets, "attacks": resolved}
        self.config = config.model_copy(update=defaults)
        self.baselines: dict[str, Lineup] = {}
        for place, spec in enumerate(config.evaluation.baselines):
            where = f"evaluation.baselines.{place}"
            scripts: dict[str, Seat] = {
                role: catalog.script_for(spec, simulation, role, where)
                for role in simulation.defenders
            }
            if f"script:{spec['name']}" in self.baselines:
                raise InputError(f"{where}: '{spec['name']}' is given twice")
            self.baselines[f"script:{spec['name']}"] = Lineup(self.environment.public, scripts)

    def contest(self, stages: Mapping[str, Lineup]) -> Contest:
        contest = Contest(self.environment, baselines=self.baselines)
        contest.enter(stages, self.budgets[-1])
        contest.attacks |= {name: self.entrant(name, stages) for name in self.attacks}
        return contest

    def games(self, stages: Mapping[str, Lineup]) -> Iterator[Game]:
        evaluation = self.config.evaluation
        test = Episodes(evaluation.seed, "test", np.arange(evaluation.episodes))
        return games_of(self.contest(stages), self.budgets, test)

    def entrant(self, name: str, stages: Mapping[str, Lineup]) -> Entrant:
        return Entrant.named(name, self.attacks, self.simulation, stages)


def check_budgets(budgets: list[float], simulation: Simulation, where: str) -> list[float]:
    if budgets[-1] > simulation.threat.max_budget:
        most = f"{simulation.threat.max_budget:g}"
        raise InputError(f"{where}: should be at most {most} here, not {budgets[-1]:g}")
    return budgets
