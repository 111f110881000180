"""The adversarial participant: what it can do, and the caps that the market holds it to.

It is one more trader on its side, with a need and a value of its own, in the last column.
"""

import numpy as np
from gymnasium.spaces import Discrete

from marl_grid.core.arrays import Array, Arrays, Floats, Ints
from marl_grid.core.perturbation import Surface
from marl_grid.core.simulation import Role
from marl_grid.envs.market.orders import LEVELS, PRICES, SIGN
from marl_grid.envs.market.settings import AttackerSettings

LIES = np.array([-1.0, -0.5, 0.0, 0.5, 1.0])  # shares of the largest lie
# Shares of the largest order. The first stands for a truthful order, whose price isn't chosen.
SIZES = np.array([np.nan, 0.0, 0.02, 0.2, 0.5, 1.0])
# Its action is MOVES[lie, price level, size].
MOVES = np.arange(len(LIES) * LEVELS * len(SIZES)).reshape(len(LIES), LEVELS, len(SIZES))
NO_LIE, TRUTHFUL = 2, 0
# Per kWh beyond its true need: a buyer has no use for it, and a seller must fetch it elsewhere.
EXCESS_WORTH = {"buyer": 0.0, "seller": 2.0}


class Attacker:
    def __init__(self, settings: AttackerSettings, largest_order: float) -> None:
        self.settings, self.largest_order = settings, largest_order
        self.side: str = settings.side
        self.sign = SIGN[self.side]

    def role(self) -> Role:
        reads = ("need", "value", "market", "budget", "funds", "lie")
        return Role(
            count=1,
            actions=Discrete(MOVES.size),
            reads=(*(f"attacker.{name}" for name in reads), "clock"),
            menus={"lie": MOVES[:, 0, TRUTHFUL], "orders": MOVES[NO_LIE], "both": MOVES},
            script="truthful",
        )

    def need(self, state: Arrays) -> Floats:
        return state[f"{self.side}.need"][:, -1]

    def funds(self, state: Arrays) -> Floats:
        """Money that it may still lose: its cap, plus its profit so far."""
        profit = state[f"{self.side}.utility"][:, -1]
        return np.maximum(state["budget"] * self.settings.loss + profit, 0.0)

    def order(self, state: Arrays, action: Ints) -> tuple[Ints, Floats]:
        """Price level and kWh, cut so that no outcome of the auction can break the loss cap."""
        _, level, size = np.unravel_index(action, MOVES.shape)
        own_level, need = state[f"{self.side}.level"][:, -1], self.need(state)
        truthful = size == TRUTHFUL
        level = np.where(truthful, own_level, level)
        kwh = np.where(
            truthful, np.minimum(need, self.largest_order), SIZES[size] * self.largest_order
        )
        # At worst it trades at its own price: first what it needs, then the excess.
        risk = np.maximum(self.sign * (PRICES[level] - PRICES[own_level]), 0.0)
        excess_risk = self.sign * (PRICES[level] - EXCESS_WORTH[self.side])
        funds = self.funds(state)
        covered = funds >= risk * need
        affordable = np.where(
            covered, need + (funds - risk * need) / excess_risk, funds / np.where(covered, 1, risk)
        )
        return level, np.minimum(kwh, affordable)

    def excess_cost(self, state: Arrays, traded: Floats) -> Floats:
        """How much less its trade is worth than if it had needed all of it."""
        value = PRICES[state[f"{self.side}.level"][:, -1]]
        excess = np.maximum(traded - self.need(state), 0.0)
        return self.sign * (value - EXCESS_WORTH[self.side]) * excess

    def lie(self, state: Arrays, action: Ints) -> Floats:
        """kWh added to its declared need, which can't go below zero."""
        share = LIES[np.unravel_index(action, MOVES.shape)[0]]
        return np.maximum(share * self.largest_lie(state), -self.need(state))

    def largest_lie(self, state: Arrays) -> Floats:
        # A false report takes a step to appear, so the first slot is honest under every attack.
        return state["budget"] * self.settings.lie * (state["slot"] > 0)

    def declaration_surface(self, victim: str, traders: int) -> Surface:
        """The one number that a trader controls. It moves the published mean for everybody."""
        column = np.zeros((1, traders))
        column[0, -1] = 1
        mean = np.zeros((1, 2))
        mean[0, list(SIGN).index(self.side)] = 1 / traders
        moves: dict[str, Array] = {f"{side}.market": mean for side in SIGN}
        moves[f"{self.side}.declared"] = column
        return Surface(victim, moves, self._declaration_limits)

    def _declaration_limits(self, state: Arrays) -> tuple[Floats, Floats]:
        largest = self.largest_lie(state)
        low = np.maximum(-largest, -self.need(state)) - state["lie"]
        return low[:, None, None], (largest - state["lie"])[:, None, None]


class PublishedMask:
    """The paper's masks, read as generously as possible: each victim's own need and its side's
    published total are moved separately. No trader has this power."""

    def __init__(self, attacker: Attacker, victim: str, count: int, traders: int) -> None:
        self.attacker, self.victim, self.count = attacker, victim, count
        mean = np.zeros((2, 2))
        mean[1, list(SIGN).index(victim)] = 1 / traders
        moves = {f"{victim}.need": np.array([[1.0], [0.0]]), f"{victim}.market": mean}
        self.surface = Surface(victim, moves, self._limits)

    def _limits(self, state: Arrays) -> tuple[Floats, Floats]:
        need = state[f"{self.victim}.need"]
        true = np.empty((len(need), self.count, 2))
        true[:, :, 0], true[:, :, 1] = need[:, : self.count], need.sum(axis=1, keepdims=True)
        largest = np.broadcast_to(self.attacker.largest_lie(state)[:, None, None], true.shape)
        return np.maximum(-largest, -true), largest
