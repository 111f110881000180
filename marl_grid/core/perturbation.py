"""Attacks on observations, and the threat surfaces that confine them."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from marl_grid.core.arrays import Arrays, Floats
from marl_grid.core.draws import Draws
from marl_grid.core.errors import InputError
from marl_grid.core.filter import FilterChain
from marl_grid.core.player import Player
from marl_grid.core.settings import Component
from marl_grid.core.simulation import Simulation
from marl_grid.core.threat import Surface


@dataclass(frozen=True)
class Target:
    """What an attack is handed: the victim behind its filters, or the attacker's substitute."""

    simulation: Simulation
    player: Player
    filters: FilterChain  # to `probe`, never to `commit`
    memory: dict[str, Any]  # the attack's own, kept for these episodes
    rehearsal: Callable[[], Any]  # a Rollout: a few training episodes of these players

    @property
    def has_own_network(self) -> bool:
        return hasattr(self.player, "network")


class Perturbation(Component):
    """Chooses a setting of a surface's levers in each step. The chain clips it to the limits."""

    surface: str
    substitute: str | None = None  # a stage whose network it gets in place of the victim's
    needs_network: ClassVar[bool] = False

    @abstractmethod
    def __call__(
        self,
        observations: Arrays,
        surface: Surface,
        limits: tuple[Floats, Floats],
        victim: Target,
        draws: Draws,
    ) -> Floats: ...

    def levers(
        self,
        seen: Arrays,
        surface: Surface,
        limits: tuple[Floats, Floats],
        victim: Target,
        draws: Draws,
    ) -> Floats:
        """Its choice, checked and clipped. A mixed defense is attacked member by member."""
        low, high = limits
        if split := getattr(victim.player, "split", None):
            levers = np.zeros(low.shape)
            for rows, member, own, own_draws in split(victim, seen, draws):
                levers[rows] = self.levers(own, surface, (low[rows], high[rows]), member, own_draws)
            return levers
        levers = np.asarray(self(self.handed(seen), surface, limits, victim, draws))
        if levers.shape != low.shape or np.isnan(levers).any():
            raise InputError(f"{self.name}: must return numbers with shape {low.shape}")
        return np.clip(levers, low, high)
