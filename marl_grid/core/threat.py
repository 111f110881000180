"""An environment's threat model: who attacks whom, by what means and on what budget."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from marl_grid.core.arrays import Arrays, Floats, Key
from marl_grid.core.features import Field

MAX_BUDGET = 1000.0


@dataclass(frozen=True)
class Surface:
    """What an attacker can move: a few levers, each with a linear effect on observations.

    A setting of the levers has shape (episodes, 1, levers) where everybody is moved together,
    and (episodes, agents, levers) where each agent of `role` is moved separately.
    """

    role: str  # whose decisions the attack means to sway
    moves: Mapping[str, Floats]  # observation -> its change per unit of each lever, (levers, width)
    limits: Callable[[Arrays], tuple[Floats, Floats]]  # state -> lowest and highest setting
    wanted: int | None = None  # the action that the attacker wants, or else any but the best
    script: str | None = None  # plays the attacker's role meanwhile
    real: bool = True  # whether an attacker could control it. Others count in no worst case.
    # Where the levers are real reports with consequences, this writes them into the state.
    commit: Callable[[Arrays, Floats], None] | None = None

    def apply(self, observations: Arrays, levers: Floats, fields: Mapping[str, Field]) -> Arrays:
        moved = dict(observations)
        for name, effect in self.moves.items():
            values = observations[name]
            moved[name] = (fields[name].by_agent(values) + levers @ effect).reshape(values.shape)
        return moved


class Stake(NamedTuple):
    """What an attack puts at risk. Damage is its fall."""

    metric: Key
    words: str
    verb: str = "takes"  # "... takes 5% of <words>"
    link: str = "of"


class Suite(NamedTuple):
    """What `adversaries: standard` stands for, written as in a config."""

    adversaries: Sequence[dict[str, Any]]
    attacks: Mapping[str, Any]


def _untouched(state: Arrays) -> Arrays:
    return {}


@dataclass(frozen=True)
class Threat:
    victim: str
    attacker: str | None = None  # the adversary's role
    surfaces: Mapping[str, Surface] = field(default_factory=dict)  # the first is the default
    # State -> role -> whose observations now hold a false report, (episodes, 1 or agents).
    tampered: Callable[[Arrays], Arrays] = _untouched
    at_stake: Stake | None = None  # where that isn't the victim's utility
    budgets: tuple[float, ...] = (0.0, 2.5, 5.0, 10.0)  # a config's, by default
    usual_budget: float = 5.0  # the PettingZoo view's, by default
    max_budget: float = MAX_BUDGET
    budget_meaning: str = ""
    # Whether the defending players are themselves the defense, as detectors are.
    players_defend: bool = False
    suite: Suite | None = None  # by default, one that suits any environment

    @property
    def stake(self) -> Stake:
        return self.at_stake or Stake((self.victim, "utility"), f"each {self.victim}'s utility")
