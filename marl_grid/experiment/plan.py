"""A config turned into objects, so that every mistake shows before any training."""

import os
from dataclasses import dataclass, field
from typing import Any

from gymnasium.spaces import Box

from marl_grid.core.draws import derive
from marl_grid.core.errors import InputError, suggest
from marl_grid.core.filter import Filter
from marl_grid.core.player import SCRIPTS
from marl_grid.core.settings import build
from marl_grid.envs import make_simulation
from marl_grid.evaluation.contest import Contest, Entrant
from marl_grid.experiment.config import Config, Stage
from marl_grid.networks.player import NetworkPlayer
from marl_grid.policies import catalog
from marl_grid.policies.lineup import Attack, Lineup, Seat
from marl_grid.policies.storage import load_stage
from marl_grid.training import ALGORITHMS
from marl_grid.training.methods import Method


class Arena:
    """What a config says about evaluation: the simulation, untrained attacks and baselines.

    It writes each component's defaults back into the config, which is then fully resolved.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        for key, wanted in (("workers", config.workers), ("threads", config.threads)):
            if wanted > (cpus or 1):
                raise InputError(f"{key}: {wanted} is more than the {cpus} CPUs available")
        self.simulation = simulation = make_simulation(config.env)
        config.env = {"name": config.env["name"], **simulation.settings.model_dump(mode="json")}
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
        contest.attacks |= {name: Entrant(attack) for name, attack in self.attacks.items()}
        return contest


@dataclass(frozen=True)
class Step:
    """One stage, ready to run. Running it fills in the weights of its lineup, which later steps
    already share."""

    stage: Stage
    lineup: Lineup
    before: Lineup  # the players that filters are fitted on, and the inherited filters
    filters: list[Filter] = field(default_factory=list)  # to be fitted
    attack: Attack | None = None
    method: Method | None = None


class Plan(Arena):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.steps: dict[str, Step] = {}
        for stage in config.stages:
            prepare = self._borrow if stage.run else self._prepare
            self.steps[stage.name] = prepare(stage, f"stages.{stage.name}")

    def _borrow(self, stage: Stage, where: str) -> Step:
        assert stage.run
        try:
            lineup = load_stage(stage.run, stage.run_stage or stage.name)
        except InputError as error:
            raise InputError(f"{where}.run: {error}") from None
        lineup.check_fit(self.simulation, self.config.env["name"], f"{where}.run")
        return Step(stage, lineup, lineup)

    def _prepare(self, stage: Stage, where: str) -> Step:
        simulation = self.simulation
        before = self._inherit(stage, where)
        attack = self._attack(stage, where)
        filters = [
            catalog.make_filter(spec, type(simulation), f"{where}.filters.{place}")
            for place, spec in enumerate(stage.filters)
        ]
        stage.filters = [screen.model_dump(mode="json") for screen in filters]
        for screen in filters:
            if screen.needs_attack and (attack is None or not max(self.config.budgets)):
                raise InputError(f"{where}: {screen.name} needs an attack, and a budget above 0")
        method = None
        if stage.learn:
            method = build(
                stage.algorithm or {"name": "ppo"}, Method, ALGORITHMS, f"{where}.algorithm"
            )
            stage.algorithm = method.model_dump(mode="json")
        learners = {role: self._learner(stage, role, method, where) for role in stage.learn}
        players = before.players | learners
        lineup = Lineup(self.config.env, players, before.filters + filters, tuple(learners))
        if not (before if filters else lineup).exposed_to(simulation, attack):
            raise InputError(f"{where}.attack: '{stage.attack}' needs a victim with a network")
        return Step(stage, lineup, before, filters, attack, method)

    def _inherit(self, stage: Stage, where: str) -> Lineup:
        simulation = self.simulation
        players: dict[str, Seat] = {
            role: catalog.default_script(simulation, role) for role in simulation.defenders
        }
        sources = []
        if stage.base:
            sources.append(self._earlier(stage.base, f"{where}.base"))
            players |= sources[0].defense(simulation).players
        for role, spec in stage.players.items():
            key, name = f"{where}.players.{role}", spec.get("name")
            if role == simulation.attacker:
                raise InputError(f"{key}: name the attacker under {where}.attack")
            if role not in players or role in stage.learn:
                problem = "is also under learn." if role in players else "unknown role."
                raise InputError(f"{key}: {problem} {suggest(role, players.keys() - stage.learn)}")
            known = [*self.steps, *SCRIPTS, *simulation.scripts]
            if isinstance(name, str) and name not in known and ":" not in name:
                raise InputError(
                    f"{key}: no earlier stage or script '{name}'. {suggest(name, known)}"
                )
            if isinstance(name, str) and name in self.steps and len(spec) == 1:
                sources.append(self.steps[name].lineup)
                players[role] = sources[-1].players[role]
            else:
                players[role] = catalog.script_for(spec, simulation, role, key)
        # A policy never plays without its filters, and a filter that two of them share runs once.
        filters = {id(screen): screen for source in sources for screen in source.filters}
        return Lineup(self.config.env, players, list(filters.values()))

    def _earlier(self, name: str, where: str) -> Lineup:
        if name not in self.steps:
            raise InputError(f"{where}: no earlier stage '{name}'. {suggest(name, self.steps)}")
        return self.steps[name].lineup

    def _attack(self, stage: Stage, where: str) -> Attack | None:
        if stage.attack is None:
            return None
        attacker = self.simulation.attacker
        known = self.attacks | {
            name: step.lineup.players[attacker]
            for name, step in self.steps.items()
            if attacker in step.lineup.learned
        }
        if attacker in stage.learn:
            raise InputError(f"{where}.attack: can't be set while the attacker learns")
        if stage.attack not in known:
            hint = suggest(stage.attack, known)
            raise InputError(f"{where}.attack: unknown attack '{stage.attack}'. {hint}")
        return known[stage.attack]

    def _learner(self, stage: Stage, role: str, method: Any, where: str) -> NetworkPlayer:
        roles, learner, key = self.simulation.roles, stage.learn[role], f"{where}.learn.{role}"
        if role not in roles:
            raise InputError(f"{key}: this environment has no such role. {suggest(role, roles)}")
        if isinstance(roles[role].actions, Box) and not method.continuous:
            raise InputError(f"{key}: {method.name} can't learn continuous actions. Use ppo.")
        if learner.menu is not None and learner.menu not in roles[role].menus:
            hint = suggest(learner.menu, roles[role].menus)
            raise InputError(f"{key}.menu: unknown menu '{learner.menu}'. {hint}")
        architecture = catalog.make_architecture(learner.network, f"{key}.network")
        learner.network = architecture.model_dump(mode="json")
        seed = derive(self.config.seed, stage.name, role)
        return NetworkPlayer.untrained(self.simulation, role, architecture, learner.menu, seed)
