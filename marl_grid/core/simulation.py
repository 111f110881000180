"""What a domain provides: roles, observations, rules and metrics, for many episodes at once."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from marl_grid.core.arrays import Array, Arrays, Bools, Floats, Ints, Metrics
from marl_grid.core.draws import Draws
from marl_grid.core.errors import InputError
from marl_grid.core.features import Field, Layout
from marl_grid.core.perturbation import Surface
from marl_grid.core.player import option_counts
from marl_grid.core.settings import Settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Split = Literal["train", "validation", "test"]
ActionSpace = Discrete | MultiDiscrete | Box
MAX_BUDGET = 1000.0


@dataclass(frozen=True)
class Role:
    """Agents that share a policy."""

    count: int
    actions: ActionSpace
    reads: tuple[str, ...]
    # Named tables of Discrete actions that a learner may be confined to. A table with several
    # axes lets PPO choose along each one separately.
    menus: Mapping[str, Ints] = field(default_factory=dict)
    script: str = "random"  # plays the role where a stage names nobody else

    def check(self, name: str, actions: Array, acting: Bools) -> Array:
        """The actions in their space's type. Those of masked agents become harmless ones."""
        space = self.actions
        plain = isinstance(space, Discrete) and actions.dtype == np.int64
        # The usual case in one pass: as unsigned numbers, negative ones are huge.
        if plain and actions.shape == acting.shape and actions.view(np.uint64).max() < space.n:  # type: ignore[union-attr]
            return actions
        shape = (*acting.shape, *(space.shape or ()))
        if actions.shape != shape or actions.dtype.kind not in "iuf":
            raise InputError(
                f"{name}: actions must be numbers with shape {shape} (episodes, agents, ...), "
                f"not {actions.dtype} with shape {actions.shape}"
            )
        low: Any
        high: Any
        if isinstance(space, Box):
            low, high = space.low, space.high
        else:
            low, high = 0, option_counts(space) - 1
        if not acting.all():
            actions = np.where(acting.reshape(acting.shape + (1,) * (len(shape) - 2)), actions, low)
        valid = (actions >= low) & (actions <= high)  # false for NaN
        if actions.dtype.kind == "f" and not isinstance(space, Box):
            valid &= actions == np.floor(actions)
        if not valid.all():
            episode, agent = np.argwhere(~valid)[0][:2]
            raise InputError(f"{name}_{agent}: action {actions[episode, agent]} is not in {space}")
        return actions.astype(space.dtype, copy=False)


class Simulation(ABC):
    """The rules of a domain. All that changes lives in the `state` that `reset` returns.

    Observations hold `<role>.acts` for each role: which agents decide in this step.
    """

    settings_class: ClassVar[type[Settings]]
    # Built-in names and their import paths, so that nothing is imported before it's used.
    scripts: ClassVar[Mapping[str, str]] = {}
    filters: ClassVar[Mapping[str, str]] = {}

    settings: Any
    roles: dict[str, Role]
    fields: dict[str, Field]
    surfaces: dict[str, Surface]
    horizon: int
    attacker: str | None  # the adversary's role
    victim: str  # damage is the fall in this role's utility
    headline: tuple[str, str]  # the metric by which learned and scripted defenders are compared
    budget_meaning: str
    provenance: str  # where the data comes from, and what is synthetic

    @abstractmethod
    def __init__(self, settings: Any) -> None: ...

    @abstractmethod
    def reset(self, draws: Draws, budget: Floats, split: Split) -> Arrays:
        """The first state of each episode. `budget` is what the attacker may use in each."""

    @abstractmethod
    def observe(self, state: Arrays) -> Arrays:
        """Named observations. Later steps must not write into them."""

    @abstractmethod
    def step(self, state: Arrays, actions: Arrays, acting: Arrays, draws: Draws) -> Arrays:
        """Advance `state` in place and return each role's rewards, (episodes, agents)."""

    @abstractmethod
    def metrics(self, state: Arrays) -> Metrics:
        """Figures of finished episodes. `(victim, "utility")` must be among them."""

    @abstractmethod
    def tampered(self, state: Arrays) -> Bools:
        """Which episodes' observations now hold a false report. Filters never see this."""

    @abstractmethod
    def draw_episode(self, figure: "Figure", plays: Mapping[str, list[Arrays]]) -> None:
        """Draw one episode for the report, from its states under each named attack."""

    def layout(self, role: str) -> Layout:
        return Layout({name: self.fields[name] for name in self.roles[role].reads})

    @property
    def defenders(self) -> list[str]:
        return [role for role in self.roles if role != self.attacker]
