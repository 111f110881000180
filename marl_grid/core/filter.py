"""Defenses: observation filters, and a sequence of them."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from pydantic import PrivateAttr

from marl_grid.core.arrays import Array, Arrays, Bools
from marl_grid.core.draws import Draws
from marl_grid.core.errors import InputError, located, suggest
from marl_grid.core.settings import Component
from marl_grid.core.simulation import Split

THRESHOLD_DECISIONS = 100_000  # honest ones, on which a rate of false alarms is set


class Filtered(NamedTuple):
    # Only the observations that change. Clearing `<role>.acts` makes an agent sit the step out.
    changes: Mapping[str, Array]
    # Role -> whose observation raised an alarm, (episodes, agents) or (episodes, 1) for all.
    flags: Mapping[str, Bools] = MappingProxyType({})
    state: Mapping[str, Array] = MappingProxyType({})


class Examples(Protocol):
    def __call__(
        self, episodes: int, *, attacked: bool, split: Split = "train", during: str | None = None
    ) -> Arrays:
        """Observations as they would reach the filter, with all steps along the first axis.

        With `attacked`, only steps in which the stage's attack changed something. `tampered`
        says which observations are false. `during` keeps only the steps in which that role decides.
        """

    def player(self, stage: str, role: str) -> Any:
        """A player of an earlier stage, for a filter to wrap."""


class Filter(Component):
    """A pure function of observations, state and noise, so that attacks may probe it freely."""

    needs_attack: ClassVar[bool] = False  # whether `fit` asks for attacked examples
    random: ClassVar[bool] = False  # whether it uses `draws`, so that attacks must average
    last: ClassVar[bool] = False  # whether players would bypass any filter after it
    _weights: Arrays = PrivateAttr(default_factory=dict)

    @property
    def weights(self) -> Arrays:
        """What `fit` returned. It is saved with the policies behind the filter."""
        return self._weights

    @property
    def surrogate(self) -> Any:
        """A network player that gradient attacks can take where the victim has none."""
        return None

    def check(self, simulation: Any, stages: Mapping[str, Mapping[str, Any]]) -> None:
        """Raise InputError for settings that can't work. `stages` has earlier stages' players."""

    def fit(self, simulation: Any, examples: Examples, seed: int) -> Arrays:
        return {}

    def load(self, weights: Arrays) -> None:
        self._weights = weights

    @abstractmethod
    def __call__(self, observations: Arrays, state: Mapping[str, Array], draws: Draws) -> Filtered:
        """`state` is what the last step returned, and empty in an episode's first step."""

    def backward(
        self, gradients: Arrays, before: Arrays, after: Arrays, draws: Draws, straight_through: bool
    ) -> Arrays:
        """Gradients for its inputs, from those for its outputs. What it changed has none."""
        if straight_through:
            return gradients
        return {name: part * (before[name] == after[name]) for name, part in gradients.items()}


class FilterChain:
    """Filters applied in order to one batch of episodes, each with its own state."""

    def __init__(self, filters: Sequence[Filter]) -> None:
        self.filters = filters
        self.states: list[Mapping[str, Array]] = [{} for _ in filters]

    def commit(self, observations: Arrays, draws: Draws) -> tuple[Arrays, dict[str, Bools]]:
        """Filter one step's observations and keep the new state. Any filter's flag counts."""
        flags: dict[str, Bools] = {}
        for place, screen in enumerate(self.filters):
            result = _apply(screen, observations, self.states[place], draws.stream(place))
            observations = {**observations, **result.changes}
            self.states[place] = result.state
            for role, flagged in result.flags.items():
                flags[role] = flags[role] | flagged if role in flags else flagged
        return observations, flags

    def probe(self, observations: Arrays, draws: Draws) -> list[Arrays]:
        """What each filter would get, and then the players. No state is kept."""
        trail = [observations]
        for place, screen in enumerate(self.filters):
            result = _apply(screen, trail[-1], self.states[place], draws.stream(place))
            trail.append({**trail[-1], **result.changes})
        return trail

    def backward(
        self, gradients: Arrays, trail: list[Arrays], draws: Draws, straight_through: bool
    ) -> Arrays:
        for place, screen in reversed(list(enumerate(self.filters))):
            ends = trail[place], trail[place + 1]
            gradients = screen.backward(gradients, *ends, draws.stream(place), straight_through)
        return gradients

    def first(self, count: int) -> FilterChain:
        chain = FilterChain(self.filters[:count])
        chain.states = self.states[:count]
        return chain


def _apply(screen: Filter, seen: Arrays, state: Mapping[str, Array], draws: Draws) -> Filtered:
    if not screen.is_users:
        return screen(dict(seen), state, draws)
    try:
        result = screen(screen.handed(seen), screen.handed(state), draws)
    except KeyError as error:
        error.add_note(f"The observations are: {', '.join(seen)}")
        raise
    with located(screen.name):
        _check(result, seen)
    return result


def _check(result: object, seen: Arrays) -> None:
    if not isinstance(result, Filtered):
        raise InputError(f"must return Filtered(changes), not {type(result).__name__}")
    for name, values in result.changes.items():
        if name not in seen:
            raise InputError(f"changes '{name}', which is no observation. {suggest(name, seen)}")
        if not _fits(values, seen[name]):
            raise InputError(f"'{name}' must stay an array with shape {seen[name].shape}")
        if (np.isnan(values) & ~np.isnan(seen[name])).any():
            raise InputError(f"puts NaN into '{name}'")
    roles = [name.removesuffix(".acts") for name in seen if name.endswith(".acts")]
    for role, flagged in result.flags.items():
        if role not in roles:
            raise InputError(f"flags '{role}', which is no role. {suggest(role, roles)}")
        if not (_fits(flagged, acts := seen[f"{role}.acts"]) and flagged.dtype == bool):
            raise InputError(f"the flags of '{role}' must be booleans with shape {acts.shape}")


def _fits(values: object, own: Array) -> bool:
    """All of an episode's agents may get one value."""
    shared = (len(own), 1, *own.shape[2:])
    return isinstance(values, np.ndarray) and values.shape in (own.shape, shared[: own.ndim])
