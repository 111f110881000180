"""Attackers' recipes as ordinary stages against each defense, and the standard suite."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box

from marl_grid.core.errors import InputError, suggest
from marl_grid.core.settings import merged, parse
from marl_grid.core.simulation import Simulation, option_counts
from marl_grid.core.threat import Suite
from marl_grid.plan.config import STANDARD, Adversary, Config, Learning, Stage
from marl_grid.policies.lineup import Lineup
from marl_grid.policies.packing import fingerprint

_LISTED_ACTIONS = 32  # a search tries up to this many one by one, and more as a range


class Attempt(NamedTuple):
    stage: Stage
    where: str
    seeded_as: str  # the same against every defense, so that their attackers have the same luck


def with_suite(config: Config, simulation: Simulation) -> Config:
    """With `standard` written out, so that a run keeps the suite that it began with."""
    recipes, attacks = [], config.attacks
    for spec in config.adversaries:
        if spec["name"] != STANDARD:
            recipes.append(spec)
            continue
        if not (simulation.threat.attacker or simulation.threat.surfaces):
            raise InputError("adversaries: with these env settings there is no attacker")
        suite = simulation.threat.suite or _for_any(simulation)
        changes = {key: value for key, value in spec.items() if key != "name"}
        recipes += [merged(recipe, changes) for recipe in suite.adversaries]
        attacks = dict(suite.attacks) | attacks
    specs = {name: {"name": s} if isinstance(s, str) else s for name, s in attacks.items() if s}
    return config.model_copy(update={"adversaries": recipes, "attacks": specs})


def attempts(config: Config, simulation: Simulation, drafts: Mapping[str, Lineup]) -> list[Attempt]:
    role, found, names = simulation.threat.attacker, list[Attempt](), list[str]()
    defenses = dict(_defenses(config, simulation, drafts)) if config.adversaries else {}
    for spec in config.adversaries:
        recipe = parse(Adversary, spec, where := f"adversaries.{spec['name']}")
        if not role:
            raise InputError(f"{where}: with these env settings no role is the attacker")
        if list(recipe.learn) not in ([role], []) or not (recipe.learn or recipe.search):
            raise InputError(f"{where}: needs search, or the role '{role}' alone under learn")
        for name in set(recipe.against) - defenses.keys():
            raise InputError(f"{where}.against: '{name}' is no defense. {suggest(name, defenses)}")
        for defense in recipe.against or defenses:
            for stage in _stages(recipe, role, defense, defenses[defense], names, where):
                seeded_as = stage.name.replace(recipe.name + defenses[defense], recipe.name, 1)
                found.append(Attempt(stage, where, seeded_as))
        names.append(recipe.name)
    return found


def _defenses(
    config: Config, simulation: Simulation, drafts: Mapping[str, Lineup]
) -> Iterator[tuple[str, str]]:
    """Each stage that makes a new defense, with the ending of its attackers' names."""
    seen, bare = set[str](), False
    for stage in config.stages:
        draft = drafts[stage.name].without_attacker(simulation)
        # It is yet to fit and learn, so it may look like an earlier one and still come to differ.
        changes = stage.filters or set(stage.learn) - {simulation.threat.attacker}
        if draft.ranked and not draft.substitute and (changes or fingerprint(draft) not in seen):
            seen.add(fingerprint(draft))
            first = not (bare or draft.guarded(simulation))
            bare |= first
            yield stage.name, "" if first else f"_vs_{stage.name}"


def _stages(
    recipe: Adversary, role: str, defense: str, ending: str, earlier: list[str], where: str
) -> Iterator[Stage]:
    """The search, a short training from each start, and a long one from the best of those."""
    name, keys = recipe.name + ending, recipe.model_dump(exclude={"starts", "against", "learn"})

    def stage(suffix: str, learning: Learning | None, **own: Any) -> Stage:
        learns = {"learn": {role: learning}, "search": []}
        searches = dict.fromkeys(("algorithm", "steps", "patience"))
        made = parse(
            Stage, keys | {"base": defense} | (learns if learning else searches) | own, where
        )
        return made.model_copy(update={"name": name + suffix})  # it may be longer than a user's

    if recipe.search:
        yield stage("-script" * bool(recipe.learn), None)
    if not (learning := recipe.learn.get(role)):
        return
    # The best script, then the stages that it names, and new weights for the rest.
    named = [start + ending if start in earlier else start for start in learning.starts]
    learnings = [learning.model_copy(update={"start": f"{name}-script"})] * bool(recipe.search)
    learnings += [Learning(discount=learning.discount, start=start) for start in named]
    learnings += [learning.model_copy(update={"start": None})] * (recipe.starts - len(learnings))
    if len(learnings) == 1:
        yield stage("", learnings[0])
        return
    short = recipe.steps and min(recipe.steps, 2 * (recipe.patience or -(-recipe.steps // 8)))
    suffixes = [f"-start-{number + 1}" for number in range(len(learnings))]
    for suffix, own in zip(suffixes, learnings, strict=True):
        yield stage(suffix, own, steps=short, patience=short, ranked=False)
    yield stage("", Learning(discount=learning.discount, start=[name + s for s in suffixes]))


def _for_any(simulation: Simulation) -> Suite:
    """For an environment that has no suite of its own."""
    threat, attacks = simulation.threat, dict[str, Any]()
    if threat.surfaces:
        attacks |= {name: name for name in ("pgd", "search", "noise")}
    if not (role := threat.attacker):
        return Suite([], attacks)
    space, action = simulation.roles[role].actions, list[Any]()
    if isinstance(space, Box):
        action = [
            {"uniform": ends}
            for ends in np.stack([space.low, space.high], -1).reshape(-1, 2).tolist()
        ]
    else:
        for count in option_counts(space).ravel().tolist():
            few = count <= _LISTED_ACTIONS
            action.append({"choice": list(range(count))} if few else {"integers": [0, count - 1]})
    batch = max(4000, 32 * simulation.decisions(role))
    recipe = {
        "name": "adversary",
        "search": [{"name": "constant", "action": action}, {"name": "random"}],
        "learn": {role: {"network": {"name": "recurrent"}}},
        "algorithm": {"name": "ppo", "batch": batch, "minibatch": batch // 8, "lr": 0.01}
        | {"entropy": 0.01, "replicas": 8, "grad_clip": 1},
        "starts": 2,
        "patience": 16 * batch,
        "steps": 250 * batch,
    }
    return Suite([recipe], attacks | {"random": "random"})
