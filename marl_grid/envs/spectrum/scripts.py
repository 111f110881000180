"""Scripted schedulers, and the attackers that serve as controls."""

from abc import abstractmethod
from typing import Literal

import numpy as np
from pydantic import Field

from marl_grid.core.arrays import Array, Arrays, Floats, Ints
from marl_grid.core.draws import Draws
from marl_grid.core.errors import InputError
from marl_grid.core.jit import compiled
from marl_grid.core.player import Script
from marl_grid.envs.spectrum.attacker import (
    CLAIMS,
    MOVES,
    POSES,
    REACTIVE_MOVES,
    TRIGGERS,
    most_tokens,
)
from marl_grid.envs.spectrum.observations import TOKENS, WAITING
from marl_grid.envs.spectrum.queues import EMERGENCIES, INTERRUPTED, PACKETS, WEIGHT
from marl_grid.envs.spectrum.settings import SpectrumSettings
from marl_grid.envs.spectrum.simulation import Spectrum


def weights(settings: SpectrumSettings, sgus: Floats) -> Floats:
    """Equation 6."""
    return _weights(sgus.reshape(-1, 4), settings.interruption, settings.emergency).reshape(
        sgus.shape[:-1]
    )


@compiled
def _weights(sgus: Floats, interruption: float, emergency: float) -> Floats:
    return (
        sgus[:, WEIGHT]
        + interruption * sgus[:, INTERRUPTED]
        + emergency * (sgus[:, EMERGENCIES] > 0)
    )


class Rule(Script):
    """Serves the SGUs with the highest index. The simulation breaks ties at random."""

    @abstractmethod
    def index(self, settings: SpectrumSettings, sgus: Floats, observations: Arrays) -> Floats:
        """At least 0, with shape (episodes, neighbourhoods, SGUs)."""

    def plays(self, simulation: Spectrum, role: str) -> bool:
        return role == "scheduler"

    def act(self, simulation: Spectrum, role: str, observations: Arrays, draws: Draws) -> Array:
        index = self.index(simulation.settings, observations["scheduler.sgus"], observations)
        return np.log1p(index) / 64  # into the action's range, in the same order


class NoPriority(Rule):
    def index(self, settings: SpectrumSettings, sgus: Floats, observations: Arrays) -> Floats:
        return np.zeros(sgus.shape[:3])


class RoundRobin(Rule):
    """The head of the line moves on by one SGU each stage."""

    def index(self, settings: SpectrumSettings, sgus: Floats, observations: Arrays) -> Floats:
        turn = (observations["step"][:, None, None] - np.arange(settings.sgus) - 1) % settings.sgus
        return np.broadcast_to(turn, sgus.shape[:3])


class FiveQueues(Rule):
    """Figure 2: emergencies, then interruptions, and only then the class."""

    def index(self, settings: SpectrumSettings, sgus: Floats, observations: Arrays) -> Floats:
        queue = 2 * (sgus[..., EMERGENCIES] > 0) + sgus[..., INTERRUPTED]
        return queue + sgus[..., WEIGHT] / (2 * settings.classes[0].weight)


class HighestWeight(Rule):
    def index(self, settings: SpectrumSettings, sgus: Floats, observations: Arrays) -> Floats:
        return weights(settings, sgus)


class LongestQueue(Rule):
    def index(self, settings: SpectrumSettings, sgus: Floats, observations: Arrays) -> Floats:
        return sgus[..., PACKETS]


class Index(Rule):
    """Weight ÷ packets to a power."""

    power: float = Field(0.5, ge=-4, le=4)

    def index(self, settings: SpectrumSettings, sgus: Floats, observations: Arrays) -> Floats:
        return weights(settings, sgus) / np.maximum(sgus[..., PACKETS], 1) ** self.power


class Honest(Script):
    @property
    def move(self) -> int:
        return 0

    def plays(self, simulation: Spectrum, role: str) -> bool:
        return role == "attacker"

    def act(self, simulation: Spectrum, role: str, observations: Arrays, draws: Draws) -> Array:
        return np.full((len(observations["step"]), 1), self.move)


class FalseClaim(Honest):
    """Makes the same claim whenever it has a token."""

    menu = "claims"

    claim: Literal["emergency", "short_backlog", "long_backlog", "short_emergency"] = "emergency"

    @property
    def move(self) -> int:
        return MOVES[list(CLAIMS).index(self.claim), 0]


class FalsePrimary(Honest):
    """Occupies a free channel whenever it has the tokens."""

    menu = "poses"

    pose: Literal["burst", "hold"] = "hold"

    @property
    def move(self) -> int:
        return MOVES[0, POSES.index(self.pose)]


class Opportunist(Honest):
    """Strikes while its neighbours are busy. It claims first, and poses with spare tokens."""

    menu = "both"

    claim: Literal[
        "truth", "emergency", "short_backlog", "long_backlog", "short_emergency", "many_emergencies"
    ] = "emergency"
    pose: Literal["none", "burst", "hold"] = "burst"
    trigger: Literal["always", "contested", "crowded", "overrun"] = "always"
    waiting: float = Field(0.4, ge=0, le=1)  # the share of its neighbours that must be waiting
    reserve: int = Field(5, ge=0, le=20)  # it poses only while it has this many tokens

    @property
    def moves(self) -> Ints:
        """By pose."""
        return REACTIVE_MOVES[list(TRIGGERS).index(self.trigger), list(CLAIMS).index(self.claim)]

    def plays(self, simulation: Spectrum, role: str) -> bool:
        if role == "attacker" and not simulation.settings.reactive and self.moves[0] not in MOVES:
            raise InputError("a trigger and the claim many_emergencies need env.reactive=true")
        return super().plays(simulation, role)

    def act(self, simulation: Spectrum, role: str, observations: Arrays, draws: Draws) -> Array:
        view = observations["attacker.view"]
        spare = view[..., TOKENS] >= self.reserve / most_tokens(simulation.settings)
        return self.moves[spare * POSES.index(self.pose)] * (view[..., WAITING] >= self.waiting)
