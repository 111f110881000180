"""Players: whatever chooses a role's actions."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from math import prod
from typing import Any, ClassVar, NamedTuple

import numpy as np

from marl_grid.core.arrays import Array, Arrays
from marl_grid.core.draws import Draws
from marl_grid.core.errors import InputError
from marl_grid.core.settings import Component, Several
from marl_grid.core.simulation import MASK, Simulation, paths


class Decision(NamedTuple):
    actions: Array
    observations: Arrays  # that it was taken on
    record: Mapping[str, Array] = {}  # what training needs, with a row for each acting agent
    # What it remembers. It finds this among its observations in the episode's later steps.
    state: Mapping[str, Array] = {}


class Player(ABC):
    """Asking a player changes nothing, so an attack may do so as often as it likes."""

    @abstractmethod
    def decide(self, observations: Arrays, draws: Draws) -> Decision: ...

    def act(self, observations: Arrays, draws: Draws) -> Array:
        """Actions with shape (episodes, agents, ...). Those of masked agents are ignored."""
        return self.decide(observations, draws).actions


class Script(Component):
    """A player that follows a rule."""

    # For an attacker: the role's menu that it keeps to, which says whose control it is.
    menu: ClassVar[str | None] = None
    oracle: ClassVar[bool] = False  # whether it gets all observations, and not just its role's

    @abstractmethod
    def act(self, simulation: Any, role: str, observations: Arrays, draws: Draws) -> Array: ...

    def plays(self, simulation: Any, role: str) -> bool:
        """Whether the rule makes sense for this role. It may raise InputError to say why not."""
        return True


class Scripted(Player):
    """A script in a role."""

    def __init__(self, script: Script, simulation: Simulation, role: str) -> None:
        self.script, self.simulation, self.role = script, simulation, role

    def decide(self, observations: Arrays, draws: Draws) -> Decision:
        script, knowledge = self.script, self.simulation.knowledge
        seen = observations if script.oracle else knowledge.view(self.role, observations)
        try:
            actions = script.act(self.simulation, self.role, script.handed(seen), draws)
        except KeyError as error:
            knowledge.explain(error, script.name, self.role, observations)
            raise
        return Decision(np.asarray(actions), seen)


class Random(Script):
    """Every action is equally likely."""

    def act(self, simulation: Simulation, role: str, observations: Arrays, draws: Draws) -> Array:
        return simulation.roles[role].random(draws, observations.get(role + MASK))


class Constant(Script):
    """Always takes the same action."""

    action: Several[float]  # a number for each axis of the role's actions

    def plays(self, simulation: Simulation, role: str) -> bool:
        spec = simulation.roles[role]
        if len(self.action) != (axes := prod(spec.actions.shape or ())):
            raise InputError(f"action: should be {axes} number(s), for {spec.actions}")
        spec.check(role, self._actions(simulation, role, 1), np.ones((1, spec.count), bool))
        return True

    def act(self, simulation: Simulation, role: str, observations: Arrays, draws: Draws) -> Array:
        return self._actions(simulation, role, len(draws.episodes))

    def _actions(self, simulation: Simulation, role: str, episodes: int) -> Array:
        spec = simulation.roles[role]
        shape = spec.actions.shape or ()
        return np.full((episodes, spec.count, *shape), np.reshape(self.action, shape))


def confidence(margin: Array) -> Array:
    """A graded action from a score that means yes above 0. Unlike a sigmoid, it makes no ties."""
    return 0.5 + np.arctan(np.asarray(margin, float)) / np.pi


SCRIPTS = paths(__name__, "Random", "Constant")
