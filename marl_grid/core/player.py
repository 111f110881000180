"""Players: whatever chooses a role's actions."""

from abc import abstractmethod
from typing import Any, ClassVar, Protocol

import numpy as np
from gymnasium.spaces import Box

from marl_grid.core.arrays import Array, Arrays
from marl_grid.core.draws import Draws
from marl_grid.core.settings import Component
from marl_grid.core.simulation import Simulation, option_counts


class Player(Protocol):
    def act(self, observations: Arrays, draws: Draws) -> Array:
        """Actions with shape (episodes, agents, ...). Those of masked agents are ignored."""


class Script(Component):
    """A player that follows a rule."""

    # For an attacker: the role's menu that it keeps to, which says whose control it is.
    menu: ClassVar[str | None] = None

    @abstractmethod
    def act(self, simulation: Any, role: str, observations: Arrays, draws: Draws) -> Array: ...

    def plays(self, simulation: Any, role: str) -> bool:
        """Whether the rule makes sense for this role. It may raise InputError to say why not."""
        return True


class Scripted:
    """A script in a role."""

    def __init__(self, script: Script, simulation: Simulation, role: str) -> None:
        self.script, self.simulation, self.role = script, simulation, role

    def act(self, observations: Arrays, draws: Draws) -> Array:
        seen = self.script.handed(observations)
        return np.asarray(self.script.act(self.simulation, self.role, seen, draws))


class Random(Script):
    """Every action is equally likely."""

    def act(self, simulation: Simulation, role: str, observations: Arrays, draws: Draws) -> Array:
        space = simulation.roles[role].actions
        share = draws.uniform(simulation.roles[role].count, *(space.shape or ()))
        if isinstance(space, Box):
            return space.low + share * (space.high - space.low)
        return (share * option_counts(space)).astype(np.int64)


def confidence(margin: Array) -> Array:
    """A graded action from a score that means yes above 0. Unlike a sigmoid, it makes no ties."""
    return 0.5 + np.arctan(np.asarray(margin, float)) / np.pi


SCRIPTS = {"random": "marl_grid.core.player:Random"}
