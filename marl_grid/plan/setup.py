"""A stage's players, filters and attacks, made from its inputs.

Planning sets each stage up from untrained inputs, to show its mistakes, and training from the real.
"""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from marl_grid.core.arrays import Floats
from marl_grid.core.chain import Episodes, Match
from marl_grid.core.draws import derive
from marl_grid.core.errors import InputError, located, suggest
from marl_grid.core.filter import Filter
from marl_grid.core.player import SCRIPTS, Script
from marl_grid.core.settings import build
from marl_grid.core.simulation import Simulation
from marl_grid.evaluation.contest import Entrant
from marl_grid.evaluation.league import Pools
from marl_grid.networks.architectures import make_architecture
from marl_grid.networks.player import NetworkPlayer
from marl_grid.plan.config import Config, Learning, Stage
from marl_grid.plan.search import Family
from marl_grid.policies import catalog
from marl_grid.policies.lineup import Attack, Lineup, Seat
from marl_grid.policies.mixture import MixedFilters, Mixture
from marl_grid.policies.packing import fingerprint
from marl_grid.policies.provenance import Origin
from marl_grid.training import ALGORITHMS
from marl_grid.training.job import Job
from marl_grid.training.methods import Method

Stages = Mapping[str, Lineup]
VALIDATION_EPISODES = 500


@dataclass(frozen=True)
class Recipe:
    """All that a stage needs besides its inputs."""

    stage: Stage
    where: str  # its key in the config, for messages
    config: Config
    simulation: Simulation
    env: dict[str, Any]
    budgets: list[float]
    attacks: Mapping[str, Attack]  # the untrained ones that it names
    pools: Pools | None = None  # in a league: whom it meets
    seeded_as: str = ""  # by default, its name

    def seed(self, *labels: str) -> int:
        return derive(self.config.seed[0], self.seeded_as or self.stage.name, *labels)

    def validation(self) -> Episodes:
        """Those on which it picks a script or a start, and decides when to stop."""
        numbers = np.arange(self.stage.validation_episodes or VALIDATION_EPISODES)
        return Episodes(self.seed(), "validation", numbers, self.budgets)


@dataclass(frozen=True)
class Setup:
    recipe: Recipe
    before: Lineup  # the players that its filters are fitted on, and the inherited filters
    filters: list[Filter]  # yet to be fitted
    learners: dict[str, NetworkPlayer]  # by role, yet to learn
    attacks: list[Entrant | None]
    shares: Floats | None  # of the episodes for each attack; by default, equal
    method: Method | None
    starts: dict[str, list[NetworkPlayer | Script]]  # by role, for those that go on from others
    families: list[Family]  # the attacker's scripts, to be searched

    def lineup(self, filters: list[Filter] | None = None) -> Lineup:
        """`filters` are its own, once they are fitted."""
        players = self.before.players | self.learners
        for family in self.families[:1]:  # until the search has picked one
            players[str(self.recipe.simulation.threat.attacker)] = family.script(family.first)
        return replace(
            self.before,
            players=players,
            filters=self.before.filters + (self.filters if filters is None else filters),
        )

    def matches(self, lineup: Lineup) -> list[Match]:
        """A lineup under each of the stage's attacks, or left alone if there is none."""
        simulation = self.recipe.simulation
        return [
            attack.match(lineup, simulation) if attack else lineup.match(simulation)
            for attack in self.attacks or [None]
        ]

    def job(self, lineup: Lineup) -> Job:
        stage = self.recipe.stage
        assert self.method and stage.steps
        return Job(
            matches=self.matches(lineup),
            discounts={role: learning.discount for role, learning in stage.learn.items()},
            method=self.method,
            steps=stage.steps,
            budgets=self.recipe.budgets,
            seed=self.recipe.seed(),
            shares=self.shares,
            patience=stage.patience,
            **self.recipe.config.model_dump(include={"workers", "learners", "gpus", "threads"}),
        )


def set_up(recipe: Recipe, stages: Stages, payoffs: Mapping[str, Floats]) -> Setup:
    stage, where, pools, simulation = recipe.stage, recipe.where, recipe.pools, recipe.simulation
    attacks: list[Entrant | None] = [_attack(recipe, name, stages) for name in stage.attack]
    defense, shares = pools.mixtures(payoffs) if pools else (None, None)
    if pools and not attacks:  # the league's own defense, and the attackers that meet it
        members = {name: stages[name].without_attacker(simulation) for name in pools.defenders}
        before = Lineup.mixed(Mixture(list(members.values()), defense), recipe.env)
        trained_in = {
            f"{part} in {name}": env
            for name, member in members.items()
            for part, env in member.origin.trained_in.items()
        }
        before, shares = replace(before, origin=Origin(trained_in=trained_in)), None
    else:
        before = inherit(recipe, stages)
        attacks = [None, *attacks] if pools else attacks
    filters, seats = _filters(recipe, stages)
    method = None
    if stage.learn:
        method = build(stage.algorithm or {"name": "ppo"}, Method, ALGORITHMS, f"{where}.algorithm")
    starts = {role: _starts(recipe, role, stages) for role, own in stage.learn.items() if own.start}
    learners = {
        role: _learner(recipe, role, starts.get(role, []))
        for role in stage.learn
        if role not in seats
    }
    for role, player in (learners | seats).items():
        assert method
        with located(f"{where}.learn.{role}"):
            method.check(player)
            if player.architecture.memory and not method.trains_memory:
                raise InputError("a network with memory needs ppo, without robustness")
    families = [
        Family(spec, simulation, f"{where}.search.{n}") for n, spec in enumerate(stage.search)
    ]
    return Setup(recipe, before, filters, learners, attacks, shares, method, starts, families)


def inherit(recipe: Recipe, stages: Stages) -> Lineup:
    """The defenders and filters that a stage starts from."""
    stage, where, simulation = recipe.stage, recipe.where, recipe.simulation
    players: dict[str, Seat] = {
        role: catalog.default_script(simulation, role) for role in simulation.defenders
    }
    sources, trained_in = [], dict[str, Any]()
    if stage.base:
        sources.append(earlier(stages, stage.base, f"{where}.base"))
        players |= sources[0].without_attacker(simulation).players
        trained_in |= sources[0].origin.trained_in
    for role, spec in stage.players.items():
        key, name = f"{where}.players.{role}", spec.get("name")
        if role == simulation.threat.attacker:
            raise InputError(f"{key}: name the attacker under {where}.attack")
        if role not in players or role in stage.learn:
            problem = "is also under learn." if role in players else "unknown role."
            raise InputError(f"{key}: {problem} {suggest(role, players.keys() - stage.learn)}")
        known = [*stages, *SCRIPTS, *simulation.catalog.scripts]
        if isinstance(name, str) and name not in known and ":" not in name:
            raise InputError(f"{key}: no earlier stage or script '{name}'. {suggest(name, known)}")
        trained_in.pop(role, None)
        if isinstance(name, str) and name in stages and len(spec) == 1:
            sources.append(stages[name])
            players[role], parts = stages[name].players[role], stages[name].origin.trained_in
            trained_in |= {p: env for p, env in parts.items() if p == role or p not in players}
        else:
            players[role] = catalog.script_for(spec, simulation, role, key)
    # A policy never plays without its filters, and a filter that two of them share runs once.
    filters: dict[tuple[str, int], Filter] = {}
    for source in sources:
        marks = [fingerprint(Lineup({}, {}, [screen])) for screen in source.filters]
        for place, screen in enumerate(source.filters):
            kept = filters.setdefault((marks[place], marks[:place].count(marks[place])), screen)
            if isinstance(screen, MixedFilters) and isinstance(kept, MixedFilters):
                players |= {
                    r: kept.mixture for r, seat in players.items() if seat is screen.mixture
                }
    return Lineup(
        recipe.env,
        players,
        list(filters.values()),
        substitute=stage.substitute or any(source.substitute for source in sources),
        origin=Origin(trained_in=trained_in),
    )


def earlier(stages: Stages, name: str, where: str) -> Lineup:
    if name not in stages:
        raise InputError(f"{where}: no earlier stage '{name}'. {suggest(name, stages)}")
    return stages[name]


def _attack(recipe: Recipe, name: str, stages: Stages) -> Entrant:
    if recipe.simulation.threat.attacker in recipe.stage.learn:
        raise InputError(f"{recipe.where}.attack: can't be set while the attacker learns")
    return Entrant.named(name, recipe.attacks, recipe.simulation, stages)


def _filters(recipe: Recipe, stages: Stages) -> tuple[list[Filter], dict[str, NetworkPlayer]]:
    """The stage's own, and the player of the last one if that learns."""
    stage, where, simulation = recipe.stage, recipe.where, recipe.simulation
    filters, seats = [], {}
    for place, spec in enumerate(stage.filters):
        screen = catalog.make_filter(spec, type(simulation), key := f"{where}.filters.{place}")
        with located(key):
            screen.check(simulation, {name: lineup.players for name, lineup in stages.items()})
        if name := screen.learns_as:
            if name not in stage.learn or name in simulation.roles or stage.filters[place + 1 :]:
                raise InputError(f"{where}: learn.{name} and a last filter {name} go together")
            learning = stage.learn[name]
            for extra in learning.model_dump(
                exclude_defaults=True, exclude={"discount", "network"}
            ):
                raise InputError(f"{where}.learn.{name}.{extra}: a {name} has no such setting")
            with located(f"{where}.learn.{name}"):
                screen = screen.seated(simulation, learning.network, recipe.seed(name))
            seats[name] = screen.player
        filters.append(screen)
    return filters, seats


def _learner(recipe: Recipe, role: str, starts: list[NetworkPlayer | Script]) -> NetworkPlayer:
    simulation, learning = recipe.simulation, recipe.stage.learn[role]
    roles, key = simulation.roles, f"{recipe.where}.learn.{role}"
    if role not in roles:
        raise InputError(
            f"{key}: is no role of this environment, nor the stage's last filter. "
            + suggest(role, roles)
        )
    if learning.false_alarms and not roles[role].graded:
        raise InputError(f"{key}.false_alarms: '{role}' gives no verdicts")
    if networks := [start for start in starts if isinstance(start, NetworkPlayer)]:
        if learning.menu or learning.reads or learning.network != Learning().network:
            raise InputError(
                f"{key}.start: brings its own network, menu and reads. Leave those out."
            )
        if (
            len({(n.architecture.model_dump_json(), n.menu, *n.layout.fields) for n in networks})
            > 1
        ):
            raise InputError(f"{key}.start: these stages' networks, menus or reads differ")
        return networks[0]
    if learning.menu is not None and learning.menu not in roles[role].menus:
        hint = suggest(learning.menu, roles[role].menus)
        raise InputError(f"{key}.menu: unknown menu '{learning.menu}'. {hint}")
    with located(f"{key}.reads"):
        simulation.layout(role, learning.reads)
    architecture = make_architecture(
        learning.network, simulation.catalog.networks, f"{key}.network"
    )
    with located(f"{key}.network"):
        player = NetworkPlayer.untrained(
            simulation, role, architecture, learning.menu, recipe.seed(role), learning.reads
        )
    if starts and architecture.head(player.layout):
        raise InputError(f"{key}.start: the network {architecture.name} can't imitate a script")
    return player


def _starts(recipe: Recipe, role: str, stages: Stages) -> list[NetworkPlayer | Script]:
    where, found = f"{recipe.where}.learn.{role}.start", list[NetworkPlayer | Script]()
    for name in recipe.stage.learn[role].starts:
        source = earlier(stages, name, where)
        if not isinstance(player := source.players.get(role), NetworkPlayer | Script):
            raise InputError(f"{where}: '{name}' has no network or script for '{role}'")
        source.check_fit(recipe.simulation, recipe.env["name"], where)
        if isinstance(player, NetworkPlayer):
            player = deepcopy(player.sized_for(recipe.simulation))
            player.threshold = None if player.threshold is None else 0.0
        found.append(player)
    return found
