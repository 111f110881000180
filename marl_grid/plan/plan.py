"""One trial's config as a graph, checked so that every mistake shows before any training."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from marl_grid.checks.automatic import check_environment, check_planned, check_scripts
from marl_grid.core.chain import Episodes
from marl_grid.core.draws import derive
from marl_grid.core.errors import InputError, located, suggest
from marl_grid.core.filter import Filter
from marl_grid.core.keys import code_digests, file_digests, key_of, leaves, without_paths
from marl_grid.core.player import Script
from marl_grid.core.settings import Component, dotted
from marl_grid.evaluation.contest import NONE
from marl_grid.evaluation.league import Pools
from marl_grid.networks.player import NetworkPlayer
from marl_grid.plan.adversaries import attempts
from marl_grid.plan.arena import Arena, check_budgets
from marl_grid.plan.config import Config, Stage
from marl_grid.plan.graph import BorrowedNode, Node, PayoffNode, StageNode, SummaryNode
from marl_grid.plan.league import league_turns
from marl_grid.plan.setup import Recipe, Setup, earlier, inherit, set_up
from marl_grid.plan.stored import borrowed
from marl_grid.policies.lineup import Lineup
from marl_grid.policies.packing import fingerprint, hosted, pack
from marl_grid.policies.provenance import Environment, Origin
from marl_grid.training.fitting import tampers


class Plan(Arena):
    def __init__(
        self,
        config: Config,
        environments: dict[str, Environment] | None = None,
        kept: dict[str, Lineup] | None = None,
    ) -> None:
        """`kept` are its own copies of stages from other runs, which may be gone by now."""
        environments = {} if environments is None else environments
        check_environment(Environment.of(config.env, environments))
        super().__init__(config, environments)
        self.nodes: dict[str, Node] = {}
        self.drafts: dict[str, Lineup] = {}  # each stage's lineup, untrained
        self.setups: dict[str, Setup] = {}  # likewise
        self.warnings: list[str] = []
        stages = []
        for stage in config.stages:
            where = f"stages.{stage.name}"
            if stage.run:
                self._borrow(stage, where, (kept or {}).get(stage.name))
            elif stage.league:
                self._add_league(stage, f"{where}.league")
            else:
                stage = _resolved(self._add(stage, where))
            stages.append(stage)
        self.config = self.config.model_copy(update={"stages": stages})
        for stage, where, seeded_as in attempts(self.config, self.simulation, dict(self.drafts)):
            if stage.name.lower() in map(str.lower, [*self.drafts, *self.attacks]):
                raise InputError(f"{where}: makes the stage '{stage.name}', and that name is taken")
            self._add(stage, where, seeded_as=seeded_as)
        for name in self.attacks:
            self.entrant(name, self.drafts)
        if all(draft.substitute for draft in self.drafts.values()):
            raise InputError("stages: all are the attacker's substitutes, so nothing is defended")
        if not any(draft.ranked and not draft.substitute for draft in self.drafts.values()):
            raise InputError("stages: none is ranked, so there is nothing to evaluate")

    def _add(
        self,
        stage: Stage,
        where: str,
        pools: Pools | None = None,
        interim: bool = False,
        seeded_as: str = "",
    ) -> Setup:
        self._check_attacks(stage.attack, f"{where}.attack")
        named = [stage.base, *(s.get("name") for s in stage.players.values() if len(s) == 1)]
        sources = self._stages_among([*named, *(pools.defenders if pools else ())])
        operator = self._operator(stage, sources, where, pools)
        environment = self._environment(stage, operator, where)
        simulation, env = environment.simulation, environment.public
        budgets = check_budgets(stage.budgets or self.budgets, simulation, f"{where}.budgets")
        attacks = {name: self.attacks[name] for name in stage.attack if name in self.attacks}
        recipe = Recipe(
            stage, where, self.config, simulation, env, budgets, attacks, pools, seeded_as
        )
        setup = self.setups[stage.name] = set_up(recipe, self.drafts, {})
        check_planned(setup.filters, environment, self.drafts, where)
        check_scripts(setup.before.players, environment, where)
        _check(setup)

        inputs = self._stages_among(
            [
                *sources,
                *self._attack_inputs(stage.attack),
                *(name for learning in stage.learn.values() for name in learning.starts),
                *(name for screen in setup.filters for name in self._filter_inputs(screen)),
            ]
        )
        data = [self.drafts[name].fitted_on for name in inputs]
        if pools and not pools.latest:
            inputs += pools.cells()
        draft = setup.lineup()
        code = code_digests([components := [*draft.components(), *stage.search], env])
        settings = _settings(setup) | {"env": environment.chosen, "operator": operator}
        course = self._key(inputs, settings, code, pools)
        key = key_of(course, stage.steps)

        parts = [role for role in setup.learners if role in simulation.defenders]
        parts += [f"filters of {stage.name}"] * any(screen.fits for screen in setup.filters)
        trained_in = draft.origin.trained_in | dict.fromkeys(parts, env)
        # A league may leave members out of its mixture, and their files with them.
        files = () if pools else tuple(sorted(set(file_digests(components).values())))
        learns = bool(parts or stage.learn or stage.search)
        if stage.env and not learns:
            self.warnings.append(
                f"{where}.env does nothing, since this stage learns nothing. Settings that are "
                "part of a defense go under operator."
            )
        own = simulation.data.fitted_on if learns else np.empty(0, np.int64)
        self.drafts[stage.name] = draft = replace(
            draft,
            learned=(str(simulation.threat.attacker),) if stage.search else tuple(stage.learn),
            ranked=stage.ranked,
            record=simulation.data.facts | {"fitted_on": np.unique(np.concatenate([own, *data]))},
            interim=interim,
            operator=operator,
            origin=Origin(key, (budgets[0], budgets[-1]), code, trained_in, files),
        )
        draft.check_unseen(self.simulation, where)
        head = replace(draft, players={}, filters=[])
        self.nodes[stage.name] = StageNode(stage.name, tuple(inputs), key, course, recipe, head)
        return setup

    def _add_league(self, league: Stage, where: str) -> None:
        assert league.league
        for name in league.league.defenders:
            earlier(self.drafts, name, f"{where}.defenders")
        self._check_attacks(league.league.attackers, f"{where}.attackers")
        seed, numbers = derive(self.config.seed[0], league.name), np.arange(league.league.episodes)
        episodes, responses = Episodes(seed, "validation", numbers, self.budgets[-1:]), {}
        for turn in league_turns(league, self.simulation, where):
            self._add_payoffs(turn.pools, episodes, where)
            self._add(*turn)
            if self.simulation.threat.attacker in turn.stage.learn:
                responses[turn.stage.name] = turn.pools
        self._add_payoffs(pools := turn.pools.joined(turn.stage.name), episodes, where)
        name, key = f"{league.name}: summary", self._key(pools.cells())
        inputs = (league.name, *pools.cells())
        self.nodes[name] = SummaryNode(name, inputs, key, key, league.name, responses)

    def _add_payoffs(self, pools: Pools, episodes: Episodes, where: str) -> None:
        for name, (defender, attack) in pools.cells().items():
            if name in self.nodes:
                continue
            member, attacks = self.drafts[defender], {}
            simulation = self.environment.operated(member.operator).simulation
            if attack in self.attacks:
                attacks[attack] = self.attacks[attack]
                self.entrant(attack, self.drafts)
                if not member.exposed_to(simulation, attacks[attack]):
                    raise InputError(
                        f"{where}.attackers: '{attack}' needs a network, and '{defender}' has none"
                    )
            played = replace(episodes, budgets=[0.0]) if attack == NONE else episodes
            inputs = (defender, *self._stages_among(self._attack_inputs([attack])))
            settings = [_chosen(attacks.get(attack)), self.environment.chosen]
            key = self._key(inputs, settings, played.seed, played.budgets, len(played.numbers))
            self.nodes[name] = PayoffNode(
                name, inputs, key, key, defender, attack, attacks, simulation, played
            )

    def _borrow(self, stage: Stage, where: str, lineup: Lineup | None) -> None:
        simulation, env = self.simulation, self.environment.public
        with located(f"{where}.run"):
            lineup = lineup or borrowed(stage, self.config.seed[0], self.environment)
            if lineup.env["name"] in simulation.catalog.hosts:
                lineup = hosted(lineup, env, simulation.defenders)
                bare = Recipe(Stage(name=stage.name), where, self.config, simulation, env, [], {})
                lineup = replace(lineup, players=inherit(bare, {}).players | lineup.players)
        lineup.check_fit(simulation, env["name"], f"{where}.run")
        lineup.check_unseen(simulation, f"{where}.run")
        # The keys of the stage that it was may stay, so that `run` works as an override.
        saved = [screen.name for screen in lineup.filters]
        asked = [spec.get("name") for spec in stage.filters]
        if (
            saved[len(saved) - len(asked) :] != asked
            or not set(stage.learn) <= set(lineup.learned)
            or not dotted(stage.operator).items() <= lineup.operator.items()
        ):
            raise InputError(
                f"{where}: a stage taken from a run stays as it is. Put new filters, learners and "
                f"operator's settings in a further stage, with base: {stage.name}"
            )
        key = key_of(fingerprint(lineup))
        self.drafts[stage.name] = lineup = replace(
            lineup, ranked=stage.ranked, origin=replace(lineup.origin, key=key)
        )
        self.nodes[stage.name] = BorrowedNode(stage.name, (), key, key, pack(lineup))

    def _operator(
        self, stage: Stage, sources: list[str], where: str, pools: Pools | None
    ) -> dict[str, Any]:
        """Its own settings, over those that come with the defenders that it takes."""
        own, inherited = dotted(stage.operator), [self.drafts[name].operator for name in sources]
        operator = {key: value for one in inherited for key, value in one.items()}
        if pools and any(one != operator | own for one in inherited):
            raise InputError(f"{where}: a league's defenders must have the same operator settings")
        for key in operator.keys() - own.keys():
            if any(one.get(key, operator[key]) != operator[key] for one in inherited):
                raise InputError(f"{where}.operator.{key}: is needed, since its players' differ")
        return operator | own

    def _environment(self, stage: Stage, operator: dict[str, Any], where: str) -> Environment:
        if "name" in stage.env:
            raise InputError(f"{where}.env.name: all stages are in the same environment")
        part = "operator"
        try:
            environment, part = self.environment.operated(operator), "env"
            return check_environment(environment.changed(stage.env))
        except InputError as error:
            named = str(error).startswith("env")
            problem = str(error).removeprefix("env") if named else f": {error}"
            raise InputError(f"{where}.{part}{problem}") from None

    def _check_attacks(self, names: list[str], where: str) -> None:
        role = self.simulation.threat.attacker
        known = [*self.attacks, *(n for n, draft in self.drafts.items() if role in draft.learned)]
        for name in names:
            if name not in known:
                raise InputError(f"{where}: unknown attack '{name}'. {suggest(name, known)}")

    def _attack_inputs(self, names: list[str]) -> list[Any]:
        return [*names, *(getattr(self.attacks.get(name), "substitute", None) for name in names)]

    def _filter_inputs(self, screen: Filter) -> list[Any]:
        if screen.is_users and screen.fits:  # it may ask for any stage's player
            return list(self.drafts)
        return [value for _, value in leaves(screen.model_dump(exclude={"name"}))]

    def _stages_among(self, names: Iterable[Any]) -> list[str]:
        return list(dict.fromkeys(n for n in names if isinstance(n, str) and n in self.drafts))

    def _key(self, inputs: Iterable[str], *settings: object) -> str:
        named = without_paths(settings, file_digests(settings))
        return key_of(named, code_digests(settings), [self.nodes[name].key for name in inputs])


def _check(setup: Setup) -> None:
    """The mistakes that take a few steps of play to find, or the whole lineup."""
    recipe, lineup = setup.recipe, setup.lineup()
    where, simulation, victim = recipe.where, recipe.simulation, recipe.simulation.threat.victim
    if any(screen.last for screen in lineup.filters[:-1]):
        raise InputError(f"{where}: smoothing must be the last filter, inherited ones included")
    model = lineup.players.get(victim)
    if lineup.substitute and (not isinstance(model, NetworkPlayer) or model.architecture.memory):
        raise InputError(f"{where}: a substitute needs a network without memory for '{victim}'")
    attacks = [attack for attack in setup.attacks if attack]
    for name, entrant in zip(recipe.stage.attack, attacks, strict=True):
        if not (setup.before if setup.filters else lineup).exposed_to(simulation, entrant.attack):
            raise InputError(f"{where}.attack: '{name}' needs a victim with a network")
    for screen in (screen for screen in setup.filters if screen.needs_attack):
        if not (attacks and tampers(setup.matches(setup.before), recipe.budgets[-1])):
            raise InputError(
                f"{where}: {screen.name} needs an attack that changes observations, and a "
                "budget above 0"
            )


def _resolved(setup: Setup) -> Stage:
    """The stage with every default filled in."""
    stage = setup.recipe.stage
    networks = {
        role: stage.learn[role].model_copy(
            update={"network": player.architecture.model_dump(mode="json")}
        )
        for role, player in setup.learners.items()
        if all(isinstance(start, Script) for start in setup.starts.get(role, ()))
    }
    defaults = {
        "filters": [screen.model_dump(mode="json") for screen in setup.filters],
        "algorithm": setup.method and setup.method.model_dump(mode="json"),
        "learn": stage.learn | networks,
    }
    return stage.model_copy(update=defaults)


def _settings(setup: Setup) -> dict[str, Any]:
    """What a stage chooses, for its key. Its name counts, since its seeds follow from that."""
    recipe = setup.recipe
    unresolved = {"filters", "algorithm", "env", "operator", "steps", "learn"}
    chosen = recipe.stage.model_dump(mode="json", exclude_defaults=True, exclude=unresolved)
    learn = [
        [role, own.model_dump(exclude_defaults=True, exclude={"network"})]
        for role, own in recipe.stage.learn.items()
    ]
    networks = [player.architecture for player in setup.learners.values()]
    components = [setup.method, *setup.filters, *networks, *recipe.attacks.values()]
    return chosen | {
        "seed": recipe.config.seed,
        "budgets": recipe.budgets,
        "learn": learn,
        "components": list(map(_chosen, components)),
    }


def _chosen(component: object) -> dict[str, Any] | None:
    """Without defaults, so that a release that adds a setting changes no key."""
    if not isinstance(component, Component):
        return None
    return component.model_dump(mode="json", exclude_defaults=True) | {"name": component.name}
