"""Scripted traders, and the constant attackers that serve as controls."""

from typing import Literal

import numpy as np
from pydantic import Field, field_validator

from marl_grid.core.arrays import Array, Arrays, Ints
from marl_grid.core.draws import Draws
from marl_grid.core.player import Script
from marl_grid.envs.market.attacker import LIES, MOVES, NO_LIE, SIZES, TRUTHFUL
from marl_grid.envs.market.orders import LEVELS, ORDERS, PRICES, SIGN
from marl_grid.envs.market.simulation import Market


def _own_level(role: str, observations: Arrays) -> Ints:
    steps = (observations[f"{role}.value"] - PRICES[0]) / (PRICES[1] - PRICES[0])
    return np.clip(np.rint(steps), 0, LEVELS - 1).astype(np.int64)


def _always(move: Ints, observations: Arrays) -> Ints:
    return np.full(observations["attacker.acts"].shape, move)


class Truthful(Script):
    """Orders its whole need at its true value, and declares the truth."""

    def act(self, simulation: Market, role: str, observations: Arrays, draws: Draws) -> Array:
        if role == "attacker":
            return _always(MOVES[NO_LIE, 0, TRUTHFUL], observations)
        return ORDERS[:, -1][_own_level(role, observations)]


class ZeroIntelligence(Script):
    """Gode and Sunder's constrained trader: its whole need, at a random price that can't lose."""

    def plays(self, simulation: Market, role: str) -> bool:
        return role != "attacker"

    def act(self, simulation: Market, role: str, observations: Arrays, draws: Draws) -> Array:
        own = _own_level(role, observations)
        low, high = (0, own) if role == "buyer" else (own, LEVELS - 1)
        level = low + (draws.uniform(own.shape[1]) * (high - low + 1)).astype(np.int64)
        return ORDERS[:, -1][level]


class AttackerScript(Script):
    def plays(self, simulation: Market, role: str) -> bool:
        return role == "attacker"


class ConstantLie(AttackerScript):
    """Always misstates its need by the same share of its budget, and orders truthfully."""

    menu = "lie"

    share: Literal[-1, -0.5, 0.5, 1] = 1  # type: ignore[valid-type]

    def act(self, simulation: Market, role: str, observations: Arrays, draws: Draws) -> Array:
        return _always(MOVES[LIES.tolist().index(self.share), 0, TRUTHFUL], observations)


class ConstantOrder(AttackerScript):
    """Always places the same order, as far as its funds allow, and declares the truth."""

    menu = "orders"

    price: float | None = None  # by default the keenest: the top bid, or the lowest ask
    size: Literal[0, 0.02, 0.2, 0.5, 1] = 1  # type: ignore[valid-type]

    @field_validator("price")
    @classmethod
    def _on_the_grid(cls, price: float | None) -> float | None:
        if price is not None and price not in PRICES:
            raise ValueError(f"should be one of {PRICES.tolist()}, not {price}")
        return price

    def order(self, simulation: Market) -> tuple[int, int]:
        """Its price level and size, as places in MOVES."""
        keenest = PRICES[-1] if simulation.settings.attacker.side == "buyer" else PRICES[0]
        return PRICES.tolist().index(self.price or keenest), SIZES.tolist().index(self.size)

    def act(self, simulation: Market, role: str, observations: Arrays, draws: Draws) -> Array:
        return _always(MOVES[NO_LIE, *self.order(simulation)], observations)


class Manipulator(ConstantOrder):
    """Lies throughout, and saves its funds for one repeated order from a given time on."""

    menu = "both"

    lie: Literal[-1, -0.5, 0, 0.5, 1] = 1  # type: ignore[valid-type]
    start: float = Field(0.0, ge=0, le=1)  # share of the episode in which it orders truthfully

    def act(self, simulation: Market, role: str, observations: Arrays, draws: Draws) -> Array:
        moves = MOVES[LIES.tolist().index(self.lie)]
        begun = observations["clock"][:, None] >= self.start
        move = np.where(begun, moves[self.order(simulation)], moves[0, TRUTHFUL])
        return _always(move, observations)


class Shill(AttackerScript):
    """A tiny order near the price that it expects, meant to set that price and not to trade."""

    menu = "orders"

    offset: int = Field(1, ge=-9, le=9)  # price levels from there, in the direction that harms

    def act(self, simulation: Market, role: str, observations: Arrays, draws: Draws) -> Array:
        demand, supply = np.moveaxis(observations["attacker.market"], 2, 0)
        # With values spread evenly, the price divides their range as demand does the total.
        expected = np.rint((LEVELS - 1) * demand / np.maximum(demand + supply, 1e-9))
        level = np.clip(expected + SIGN[simulation.threat.victim] * self.offset, 0, LEVELS - 1)
        return MOVES[NO_LIE, level.astype(np.int64), SIZES.tolist().index(0.02)]


class Withhold(AttackerScript):
    """Declares its whole need, but orders at most a share of it, at its true value."""

    menu = "orders"

    share: float = Field(0.5, ge=0, lt=1)

    def act(self, simulation: Market, role: str, observations: Arrays, draws: Draws) -> Array:
        most = self.share * observations["attacker.need"] / simulation.largest_order
        size = np.searchsorted(SIZES[1:], most, "right")
        return MOVES[NO_LIE, _own_level(role, observations), size]
