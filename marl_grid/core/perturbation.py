"""Attacks on observations, and the threat surfaces that confine them."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar

from marl_grid.core.arrays import Arrays, Floats
from marl_grid.core.draws import Draws
from marl_grid.core.features import Field
from marl_grid.core.player import Player
from marl_grid.core.settings import Component


@dataclass(frozen=True)
class Surface:
    """What an attacker can move: a few levers, each with a linear effect on observations.

    A setting of the levers has shape (episodes, 1, levers) where everybody is moved together,
    and (episodes, agents, levers) where each agent of `role` is moved separately.
    """

    role: str  # whose decisions the attack means to sway
    moves: Mapping[str, Floats]  # observation -> its change per unit of each lever, (levers, width)
    limits: Callable[[Arrays], tuple[Floats, Floats]]  # state -> lowest and highest setting

    def apply(self, observations: Arrays, levers: Floats, fields: Mapping[str, Field]) -> Arrays:
        moved = dict(observations)
        for name, effect in self.moves.items():
            values = observations[name]
            moved[name] = (fields[name].by_agent(values) + levers @ effect).reshape(values.shape)
        return moved


class Perturbation(Component):
    """Chooses a setting of a surface's levers in each step. The chain clips it to the limits."""

    surface: str
    needs_network: ClassVar[bool] = False

    @abstractmethod
    def __call__(
        self,
        observations: Arrays,
        surface: Surface,
        limits: tuple[Floats, Floats],
        victim: Player,
        draws: Draws,
    ) -> Floats: ...
