"""Defenses: observation filters, and a sequence of them."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from pydantic import PrivateAttr

from marl_grid.core.arrays import Array, Arrays, Bools
from marl_grid.core.draws import Draws
from marl_grid.core.errors import InputError, suggest
from marl_grid.core.knowledge import DEFENDERS, OPERATOR, Knowledge
from marl_grid.core.player import Decision, Player
from marl_grid.core.settings import Component
from marl_grid.core.simulation import Split

THRESHOLD_DECISIONS = 100_000  # honest ones, on which a rate of false alarms is set


class NotANumber(InputError):
    """A filter made NaN, which may be the fault of the examples that it was fitted on."""


class Filtered(NamedTuple):
    # Only the observations that change. Clearing `<role>.acts` makes an agent sit the step out.
    changes: Mapping[str, Array]
    # Role -> whose observation raised an alarm, (episodes, agents) or (episodes, 1) for all.
    flags: Mapping[str, Bools] = {}
    state: Mapping[str, Array] = {}
    decision: Decision | None = None  # of its player, if it learns


class Screened(NamedTuple):
    """What all filters make of a step."""

    observations: Arrays
    flags: dict[str, Bools]  # any filter's flag counts
    decisions: dict[str, Decision | None]  # by `learns_as`


class Examples(Protocol):
    def __call__(
        self, episodes: int, *, attacked: bool, split: Split = "train", during: str | None = None
    ) -> Arrays:
        """Observations as they would reach the filter, with all steps along the first axis.

        With `attacked`, only steps in which the stage's attack changed something. `during` keeps
        only those in which that role decides. `<role>.tampered` says whose observations are false,
        (rows, agents), and `tampered` is that of `during` or else of the victim. An observation
        whose shape varies from step to step is left out.
        """

    def in_order(
        self, episodes: int, *, attacked: bool, split: Split = "train", during: str | None = None
    ) -> Iterator[Iterator[Arrays]]:
        """For a filter with a state: batches of episodes, each with its steps one after another."""

    def player(self, stage: str, role: str) -> Any:
        """A player of an earlier stage, for a filter to wrap."""


class Filter(Component):
    """A pure function of observations, state and noise, so that attacks may probe it freely."""

    owner: ClassVar[str] = OPERATOR  # or a defending role. It gets only what its owner knows.
    learns_as: ClassVar[str | None] = None  # its name under a stage's `learn`, if it has a player
    needs_attack: ClassVar[bool] = False  # whether `fit` asks for attacked examples
    random: ClassVar[bool] = False  # whether it uses `draws`, so that attacks must average
    last: ClassVar[bool] = False  # whether players would bypass any filter after it
    _weights: Arrays = PrivateAttr(default_factory=dict)
    _player: Any = PrivateAttr(None)

    @property
    def weights(self) -> Arrays:
        """What `fit` returned. It is saved with the policies behind the filter."""
        return self._weights

    @property
    def fitted(self) -> bool:
        """An instance that a user gives with weights keeps them."""
        return bool(self._weights)

    @property
    def fits(self) -> bool:
        """Whether it has a `fit` of its own."""
        return type(self).fit is not Filter.fit

    @property
    def surrogate(self) -> Any:
        """A network player that gradient attacks can take where the victim has none."""
        return None

    @property
    def player(self) -> Any:
        """The network of a filter that learns. It decides in each step before the roles do."""
        return self._player

    def played_by(self, player: Player) -> Self:
        twin = self.model_copy()
        twin._player = player
        return twin

    def seated(self, simulation: Any, network: dict[str, Any], seed: int) -> Self:
        """For a filter that learns: a copy with an untrained player."""
        raise NotImplementedError

    def check_owner(self, knowledge: Knowledge) -> None:
        if self.owner not in (owners := (OPERATOR, DEFENDERS, *knowledge.defenders)):
            raise InputError(f"{self.name}: its owner must be one of {', '.join(owners)}")

    def check(self, simulation: Any, stages: Mapping[str, Mapping[str, Any]]) -> None:
        """Raise InputError for settings that can't work. `stages` has earlier stages' players."""

    def fit(self, simulation: Any, examples: Examples, seed: int) -> Arrays:
        return {}

    def load(self, weights: Arrays) -> None:
        self._weights = weights

    @abstractmethod
    def __call__(self, observations: Arrays, state: Mapping[str, Array], draws: Draws) -> Filtered:
        """`state` is what the last step returned, and empty in an episode's first step."""

    def apply(
        self, observations: Arrays, state: Mapping[str, Array], draws: Draws, knowledge: Knowledge
    ) -> Filtered:
        """Call it on what its owner knows."""
        self.check_owner(knowledge)
        seen = knowledge.view(self.owner, observations)
        try:
            result = self(self.handed(seen), self.handed(state), draws)
        except KeyError as error:
            knowledge.explain(error, self.name, self.owner, observations)
            raise
        if self.is_users:
            try:
                _check(result, seen, self.owner)
            except InputError as error:
                raise type(error)(f"{self.name}: {error}") from None
        return result

    def backward(
        self, gradients: Arrays, before: Arrays, after: Arrays, draws: Draws, straight_through: bool
    ) -> Arrays:
        """Gradients for its inputs, from those for its outputs. What it changed has none."""
        if straight_through:
            return gradients
        return {name: part * (before[name] == after[name]) for name, part in gradients.items()}


class FilterChain:
    """Filters applied in order to one batch of episodes, each with its own state."""

    def __init__(
        self,
        filters: Sequence[Filter],
        knowledge: Knowledge,
        states: Sequence[Mapping[str, Array]] = (),
    ) -> None:
        self.filters, self.knowledge = filters, knowledge
        self.states = list(states) or [{} for _ in filters]

    def commit(self, observations: Arrays, draws: Draws) -> Screened:
        """Filter one step's observations and keep the new state."""
        flags: dict[str, Bools] = {}
        decisions = {}
        for place, screen in enumerate(self.filters):
            result = self._apply(place, observations, draws)
            observations = {**observations, **result.changes}
            self.states[place] = result.state
            for role, flagged in result.flags.items():
                flags[role] = flags[role] | flagged if role in flags else flagged
            if screen.learns_as:
                decisions[screen.learns_as] = result.decision
        return Screened(observations, flags, decisions)

    def probe(self, observations: Arrays, draws: Draws) -> list[Arrays]:
        """What reaches each filter, and then the players. No state is kept."""
        trail = [observations]
        for place in range(len(self.filters)):
            trail.append({**trail[-1], **self._apply(place, trail[-1], draws).changes})
        return trail

    def backward(
        self, gradients: Arrays, trail: list[Arrays], draws: Draws, straight_through: bool
    ) -> Arrays:
        for place, screen in reversed(list(enumerate(self.filters))):
            parts = gradients, trail[place], trail[place + 1]
            own, before, after = (self.knowledge.view(screen.owner, part) for part in parts)
            passed = {name: part for name, part in gradients.items() if name not in own}
            noise = draws.stream(place)
            gradients = passed | screen.backward(own, before, after, noise, straight_through)
        return gradients

    def first(self, count: int) -> FilterChain:
        return FilterChain(self.filters[:count], self.knowledge, self.states[:count])

    def _apply(self, place: int, observations: Arrays, draws: Draws) -> Filtered:
        screen, state = self.filters[place], self.states[place]
        return screen.apply(observations, state, draws.stream(place), self.knowledge)


def _check(result: object, seen: Arrays, owner: str) -> None:
    if not isinstance(result, Filtered):
        raise InputError(f"must return Filtered(changes), not {type(result).__name__}")
    for name, values in result.changes.items():
        if name not in seen:
            raise InputError(
                f"changes '{name}', which '{owner}' doesn't know. {suggest(name, seen)}"
            )
        if not _fits(values, seen[name]):
            raise InputError(f"'{name}' must stay an array with shape {seen[name].shape}")
        if (np.isnan(values) & ~np.isnan(seen[name])).any():
            raise NotANumber(f"puts NaN into '{name}'")
    roles = [name.removesuffix(".acts") for name in seen if name.endswith(".acts")]
    for role, flagged in result.flags.items():
        if role not in roles:
            raise InputError(
                f"flags '{role}', which is no role that it sees. {suggest(role, roles)}"
            )
        if not (_fits(flagged, acts := seen[f"{role}.acts"]) and flagged.dtype == bool):
            raise InputError(f"the flags of '{role}' must be booleans with shape {acts.shape}")


def _fits(values: object, own: Array) -> bool:
    """All of an episode's agents may get one value."""
    shared = (len(own), 1, *own.shape[2:])
    return isinstance(values, np.ndarray) and values.shape in (own.shape, shared[: own.ndim])
