"""What a domain provides: roles, observations, rules and metrics, for many episodes at once."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from marl_grid.core.arrays import Array, Arrays, Bools, Floats, Key, Metrics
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
    # axes lets PPO choose along each one separately. For MultiDiscrete actions, a menu is a mask
    # of the options on each axis, (axes, most options).
    menus: Mapping[str, Array] = field(default_factory=dict)
    script: str = "random"  # plays the role where a stage names nobody else
    # A yes-or-no action may also be given as a confidence from 0 to 1, which is yes above a half.
    graded: bool = False

    def within(self, menu: str, other: str) -> bool:
        """Whether the other menu has all the actions of this one."""
        own, theirs = self.menus[menu], self.menus[other]
        return bool((own <= theirs if own.dtype == bool else np.isin(own, theirs)).all())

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
        if actions.dtype.kind == "f" and not (isinstance(space, Box) or self.graded):
            valid &= actions == np.floor(actions)
        if not valid.all():
            episode, agent = np.argwhere(~valid)[0][:2]
            raise InputError(f"{name}_{agent}: action {actions[episode, agent]} is not in {space}")
        return actions if self.graded else actions.astype(space.dtype, copy=False)


class Stake(NamedTuple):
    """What an attack puts at risk. Damage is its fall."""

    metric: Key
    words: str
    verb: str = "takes"  # "... takes 5% of <words>"
    link: str = "of"


class Outcome(NamedTuple):
    values: dict[Key, float]
    adapted: bool


# Defense -> attack -> how they met at the largest budget.
Figures = Mapping[str, Mapping[str, Outcome]]


class Chart(NamedTuple):
    title: str
    note: str
    figure: Figure


class Simulation(ABC):
    """The rules of a domain. All that changes lives in the `state` that `reset` returns.

    Observations hold `<role>.acts` for each role: which agents decide in this step.
    """

    settings_class: ClassVar[type[Settings]]
    # Built-in names and their import paths, so that nothing is imported before it's used.
    scripts: ClassVar[Mapping[str, str]] = {}
    filters: ClassVar[Mapping[str, str]] = {}
    networks: ClassVar[Mapping[str, str]] = {}
    budgets: ClassVar[tuple[float, ...]] = (0.0, 2.5, 5.0, 10.0)  # a config's, by default
    usual_budget: ClassVar[float] = 5.0  # the PettingZoo view's, by default
    max_budget: ClassVar[float] = MAX_BUDGET
    # Whether the defending players are themselves the defense, as detectors are.
    players_defend: ClassVar[bool] = False
    # Observations that the rules themselves act on. `step` finds them, filtered, among `actions`.
    acts_on: ClassVar[tuple[str, ...]] = ()
    drawn: ClassVar[tuple[str, ...]] = ()  # the state that `draw_episode` needs; by default, all
    drawn_steps = 1000
    hosts: ClassVar[tuple[str, ...]] = ()  # other environments, whose defenders can play here
    # Whether `reset` and `step` get the world's draws whole, to key by clocks of their own.
    own_clock: ClassVar[bool] = False
    columns: ClassVar[tuple[Key, ...]] = ()  # the metrics that the report's tables add

    settings: Any
    roles: dict[str, Role]
    fields: dict[str, Field]
    surfaces: dict[str, Surface]
    horizon: int
    attacker: str | None  # the adversary's role
    victim: str
    headline: Key  # the metric by which learned and scripted defenders are compared
    headline_sign = 1  # -1 where less of it is better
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
        """Advance `state` in place and return each role's rewards, (episodes, agents).

        Where the attacker has a substitute of its victim, `actions["substitute"]` is its choice.
        """

    @abstractmethod
    def metrics(self, state: Arrays) -> Metrics:
        """Figures of finished episodes. `(victim, "utility")` must be among them."""

    @abstractmethod
    def tampered(self, state: Arrays) -> Bools:
        """Which observations now hold a false report: (episodes, 1), or (episodes, agents) for
        each of the victims. Filters see this only while they are fitted."""

    @abstractmethod
    def draw_episode(self, figure: Figure, plays: Mapping[str, list[Arrays]]) -> None:
        """Draw one episode for the report, from its states under each named attack."""

    def over(self, state: Arrays) -> bool:
        """Whether all these episodes have ended before the horizon."""
        return False

    def cut_short(self, state: Arrays, role: str) -> Bools | None:
        """The agents of finished episodes whom only a time limit stopped, which they couldn't see
        coming. Learners value what would have followed."""
        return None

    def charts(self, results: Figures) -> list[Chart]:
        """The domain's own charts, from the figures of each defense and attack."""
        return []

    def record(self) -> Arrays:
        """What saved policies should remember about their data."""
        return {}

    def warnings(self) -> list[str]:
        """What a user should know about these settings before a run."""
        return []

    def overlap(self, env: Mapping[str, Any], record: Arrays) -> str | None:
        """Why this test data isn't new to policies made with those settings, if it isn't."""
        return None

    def decisions(self, role: str) -> int:
        """The most that a role's agents can take in an episode."""
        return self.horizon * self.roles[role].count

    def readable(self, role: str) -> Sequence[str]:
        """The observations that a role's network may read: none that its owner couldn't know."""
        return self.roles[role].reads

    def layout(self, role: str, reads: Sequence[str] | None = None) -> Layout:
        return Layout({name: self.fields[name] for name in reads or self.roles[role].reads})

    @property
    def footprint(self) -> int:
        """An episode's size in agents, by which batches are cut."""
        return sum(role.count for role in self.roles.values())

    @property
    def defenders(self) -> list[str]:
        return [role for role in self.roles if role != self.attacker]

    @property
    def stake(self) -> Stake:
        return Stake((self.victim, "utility"), f"each {self.victim}'s utility")
