"""The part of a config that evaluation needs, turned into objects."""

from collections.abc import Mapping

from marl_grid.core.errors import InputError, suggest
from marl_grid.core.perturbation import Perturbation
from marl_grid.core.simulation import Simulation
from marl_grid.envs import make_simulation
from marl_grid.evaluation.contest import Contest, Entrant
from marl_grid.experiment.config import Config
from marl_grid.networks.player import NetworkPlayer
from marl_grid.policies import catalog
from marl_grid.policies.lineup import Attack, Lineup, Seat


class Arena:
    """What a config says about evaluation: the simulation, untrained attacks and baselines.

    It writes each component's defaults back into the config, which is then fully resolved.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self.simulation = simulation = make_simulation(config.env)
        config.env = {"name": config.env["name"], **simulation.settings.model_dump(mode="json")}
        config.budgets = config.budgets or list(simulation.threat.budgets)
        self.budgets = check_budgets(config.budgets, simulation, "budgets")
        self.attacks: dict[str, Attack] = {}
        for name, spec in config.attacks.items():
            self.attacks[name] = attack = catalog.make_attack(spec, simulation, f"attacks.{name}")
            config.attacks[name] = attack.model_dump(mode="json")
        self.baselines: dict[str, Lineup] = {}
        for place, spec in enumerate(config.evaluation.baselines):
            where = f"evaluation.baselines.{place}"
            scripts: dict[str, Seat] = {
                role: catalog.script_for(spec, simulation, role, where)
                for role in simulation.defenders
            }
            if f"script:{spec['name']}" in self.baselines:
                raise InputError(f"{where}: '{spec['name']}' is given twice")
            self.baselines[f"script:{spec['name']}"] = Lineup(config.env, scripts)

    def contest(self, stages: dict[str, Lineup]) -> Contest:
        contest = Contest(self.simulation, baselines=self.baselines)
        contest.enter(stages)
        contest.attacks |= {name: self.entrant(name, stages) for name in self.attacks}
        return contest

    def entrant(self, name: str, stages: Mapping[str, Lineup]) -> Entrant:
        """A stage's attacker, or an untrained attack with the substitute that it names."""
        if name in stages:
            trained = stages[name].players[str(self.simulation.threat.attacker)]
            assert isinstance(trained, NetworkPlayer)
            return Entrant(trained)
        attack = self.attacks[name]
        if not (isinstance(attack, Perturbation) and attack.substitute):
            return Entrant(attack)
        role = self.simulation.threat.surfaces[attack.surface].role
        models = {
            stage: seat
            for stage, lineup in stages.items()
            if isinstance(seat := lineup.players.get(role), NetworkPlayer)
        }
        if attack.substitute not in models:
            raise InputError(
                f"attacks.{name}.substitute: no earlier stage '{attack.substitute}' has a network "
                f"for '{role}'. {suggest(attack.substitute, models)}"
            )
        return Entrant(attack, substitute=models[attack.substitute])


def check_budgets(budgets: list[float], simulation: Simulation, where: str) -> list[float]:
    if budgets[-1] > simulation.threat.max_budget:
        most = f"{simulation.threat.max_budget:g}"
        raise InputError(f"{where}: should be at most {most} here, not {budgets[-1]:g}")
    return budgets
