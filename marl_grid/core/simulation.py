"""What a domain provides: roles, observations, rules and metrics, for many episodes at once."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from marl_grid.core.arrays import Array, Arrays, Bools, Floats, Ints, Metrics
from marl_grid.core.draws import Draws
from marl_grid.core.errors import InputError, suggest
from marl_grid.core.features import Field, Layout
from marl_grid.core.knowledge import OPERATOR, Knowledge, KnownBy
from marl_grid.core.presentation import Presentation
from marl_grid.core.settings import Settings
from marl_grid.core.threat import Threat

Split = Literal["train", "validation", "test"]
ActionSpace = Discrete | MultiDiscrete | Box
MASK = ".action_mask"  # after a role's name: a field that is 1 for each Discrete action allowed now


def option_counts(space: Discrete | MultiDiscrete) -> Array:
    return np.asarray(space.n if isinstance(space, Discrete) else space.nvec)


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

    def random(self, draws: Draws, mask: Array | None = None) -> Array:
        """Actions among which all that are allowed are equally likely."""
        if mask is not None:
            return (draws.uniform(*mask.shape[1:]) * mask).argmax(axis=2)
        space = self.actions
        share = draws.uniform(self.count, *(space.shape or ()))
        if isinstance(space, Box):
            return space.low + share * (space.high - space.low)
        return (share * option_counts(space)).astype(np.int64)

    @cached_property
    def _span(self) -> tuple[float, float] | None:
        """The numbers that every axis of a Box allows."""
        space = self.actions
        return (space.low.max(), space.high.min()) if isinstance(space, Box) else None

    def check(self, name: str, actions: Array, acting: Bools) -> Array:
        """The actions in their space's type. Masked agents' may be anything, and become valid."""
        space = self.actions
        plain = actions.dtype == np.int64 and actions.shape == acting.shape
        # The usual case in one pass: as unsigned numbers, negative ones are huge.
        if plain and isinstance(space, Discrete) and actions.view(np.uint64).max() < int(space.n):
            return actions
        shape = (*acting.shape, *(space.shape or ()))
        if actions.shape != shape or actions.dtype.kind not in "iuf":
            raise InputError(
                f"{name}: actions must be numbers with shape {shape} (episodes, agents, ...), "
                f"not {actions.dtype} with shape {actions.shape}"
            )
        # Likewise, since comparing with each axis's own bounds is slow. It is false for NaN.
        if (span := self._span) and span[0] <= actions.min() and actions.max() <= span[1]:
            return actions.astype(space.dtype, copy=False)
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


@dataclass(frozen=True)
class Data:
    """What an environment's episodes are drawn from."""

    description: str = ""  # it is shared, so it names no file: a name may hold an account number
    warnings: tuple[str, ...] = ()  # what a user should know before a run
    facts: Arrays = field(default_factory=dict)  # what saved policies remember
    # Hashes of the units of data, such as homes, that training may use and that tests use.
    fitted_on: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    held_out: Ints = field(default_factory=lambda: np.zeros(0, np.int64))


class Catalog(NamedTuple):
    """An environment's own components, by import path so that none is imported before its use."""

    scripts: Mapping[str, str] = {}
    filters: Mapping[str, str] = {}
    networks: Mapping[str, str] = {}
    hosts: tuple[str, ...] = ()  # other environments, whose defenders can play here


def paths(module: str, *classes: str, **renamed: str) -> dict[str, str]:
    """Entries for a catalog. Unless it is renamed, a class goes by its name in snake case."""
    named = {re.sub(r"(?<=[a-z])(?=[A-Z])", "_", kind).lower(): kind for kind in classes}
    return {name: f"{module}:{kind}" for name, kind in (named | renamed).items()}


class Simulation(ABC):
    """The rules of a domain. All that changes lives in the `state` that `reset` returns.

    A new one needs `roles`, `fields`, `horizon` and the four abstract methods.
    """

    roles: dict[str, Role]
    fields: dict[str, Field]  # the observations that networks can read
    horizon: int

    settings_class: ClassVar[type[Settings]] = Settings
    catalog: ClassVar[Catalog] = Catalog()
    data: Data = Data()
    # Who knows an observation, besides the roles that read it. One that is left out is secret.
    known_by: KnownBy = {}
    # Observations that the rules themselves act on. `step` finds them, filtered, among `actions`.
    acts_on: ClassVar[tuple[str, ...]] = ()
    # Whether `reset` and `step` get the world's draws whole, to key by clocks of their own.
    own_clock: ClassVar[bool] = False

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    @abstractmethod
    def reset(self, draws: Draws, budget: Floats, split: Split) -> Arrays:
        """The first state of each episode. `budget` is what the attacker may use in each."""

    @abstractmethod
    def observe(self, state: Arrays) -> Arrays:
        """Named observations, with `<role>.acts` for each role: which agents decide in this step.
        Later steps must not write into them."""

    @abstractmethod
    def step(self, state: Arrays, actions: Arrays, acting: Arrays, draws: Draws) -> Arrays:
        """Advance `state` in place and return each role's rewards, (episodes, agents).

        Where the attacker has a substitute of its victim, `actions["substitute"]` is its choice.
        """

    @abstractmethod
    def metrics(self, state: Arrays) -> Metrics:
        """Figures of finished episodes. `(victim, "utility")` must be among them."""

    @cached_property
    def threat(self) -> Threat:
        """Unless a subclass sets its own, nothing attacks."""
        return Threat(victim=list(self.roles)[-1])

    @cached_property
    def presentation(self) -> Presentation:
        return Presentation(headline=(self.threat.victim, "utility"))

    @cached_property
    def knowledge(self) -> Knowledge:
        known_by = {name: list(parties) for name, parties in self.known_by.items()}
        for role, spec in self.roles.items():
            # Not the attacker's: whoever knows `acts` may clear it, and so switch an agent off.
            known_by[f"{role}.acts"] = [role, OPERATOR] if role in self.defenders else [role]
            for name in spec.reads:
                known_by[name] = list(dict.fromkeys([role, *known_by.get(name, ())]))
        return Knowledge(known_by, self.defenders)

    def over(self, state: Arrays) -> bool:
        """Whether all these episodes have ended before the horizon."""
        return False

    def truncated(self, state: Arrays, role: str) -> Bools | bool:
        """Whether only a time limit, which they couldn't see coming, stopped the role's agents.
        Learners then value what would have followed. An array is (episodes, agents)."""
        return False

    def decisions(self, role: str) -> int:
        """The most that a role's agents can take in an episode."""
        return self.horizon * self.roles[role].count

    def readable(self, role: str) -> list[str]:
        """The observations that a role's network may read: the fields that the role knows."""
        return [name for name in self.fields if name in self.knowledge.of(role)]

    def layout(self, role: str, reads: Sequence[str] | None = None) -> Layout:
        for name in set(reads or ()) - set(readable := self.readable(role)):
            raise InputError(f"can't read '{name}'. {suggest(name, readable)}")
        return Layout({name: self.fields[name] for name in reads or self.roles[role].reads})

    @property
    def footprint(self) -> int:
        """An episode's size in agents, by which batches are cut."""
        return sum(role.count for role in self.roles.values())

    @property
    def defenders(self) -> list[str]:
        return [role for role in self.roles if role != self.threat.attacker]

    @property
    def first_victim(self) -> str:
        """A role to stand for the victims, who may be a group of several."""
        return self.threat.victim if self.threat.victim in self.roles else self.defenders[0]
