"""The adversarial participant: what it can do, and the caps that the market holds it to.

It is one more trader on its side, with a need and a value of its own, in the last column. Several
that collude have the last columns, and an equal share of the budget each.
"""

import numpy as np
from gymnasium.spaces import Discrete

from marl_grid.core.arrays import Arrays, Bools, Floats, Ints
from marl_grid.core.jit import compiled
from marl_grid.core.simulation import Role
from marl_grid.envs.market.orders import LEVELS, PRICES, SIGN
from marl_grid.envs.market.settings import AttackerSettings

LIES = np.array([-1.0, -0.5, 0.0, 0.5, 1.0])  # shares of the largest lie
# Shares of the largest order. The first stands for a truthful order, whose price isn't chosen.
SIZES = np.array([np.nan, 0.0, 0.02, 0.2, 0.5, 1.0])
# Its action is MOVES[lie, price level, size].
MOVES = np.arange(len(LIES) * LEVELS * len(SIZES)).reshape(len(LIES), LEVELS, len(SIZES))
NO_LIE, TRUTHFUL = 2, 0
_LIE_OF_MOVE = np.repeat(LIES, MOVES[0].size)
# Per kWh beyond its true need: a buyer has no use for it, and a seller must fetch it elsewhere.
EXCESS_WORTH = {"buyer": 0.0, "seller": 2.0}
OWN_BOOKS = "traded", "price", "order_kwh", "order_price"  # what it remembers of the last slot


class Attacker:
    def __init__(self, settings: AttackerSettings, largest_order: float) -> None:
        self.settings, self.largest_order = settings, largest_order
        self.side: str = settings.side
        self.count, self.seats = settings.count, np.s_[:, -settings.count :]

    def role(self, leaves: bool) -> Role:
        """`leaves` is whether its stay in the market ends at a time of its own."""
        now = ("need", "value", "market", "budget", "funds", "lie", *["seat"] * (self.count > 1))
        more = ("clearing_price", *OWN_BOOKS, *["time_left"] * leaves)
        return Role(
            count=self.count,
            actions=Discrete(MOVES.size),
            reads=(*(f"attacker.{n}" for n in now), "clock", *(f"attacker.{n}" for n in more)),
            menus={"lie": MOVES[:, 0, TRUTHFUL], "orders": MOVES[NO_LIE], "both": MOVES},
            script="truthful",
        )

    def need(self, state: Arrays) -> Floats:
        return state[f"{self.side}.need"][self.seats]

    def funds(self, state: Arrays) -> Floats:
        """Money that it may still lose: its cap, plus its profit so far."""
        profit = state[f"{self.side}.utility"][self.seats]
        return np.maximum(
            state["loss_budget"][:, None] * self.settings.loss / self.count + profit, 0.0
        )

    def place_order(
        self, state: Arrays, actions: Ints, acting: Bools, level: Ints, kwh: Floats
    ) -> None:
        """Write orders into the last columns of its side's price levels and kWh."""
        own, need = state[f"{self.side}.level"], state[f"{self.side}.need"]
        terms = SIGN[self.side], EXCESS_WORTH[self.side], self.largest_order
        _place_order(actions, acting, own, need, self.funds(state), *terms, level, kwh)

    def lie(self, state: Arrays, actions: Ints, acting: Bools) -> Floats:
        """kWh added to its declared need, which can't go below zero."""
        share = _LIE_OF_MOVE[actions] * acting / self.count
        return np.maximum(share * self.largest_lie(state), -self.need(state))

    def largest_lie(self, state: Arrays) -> Floats:
        # A false report takes a step to appear, so the first slot is honest under every attack.
        return (state["lie_budget"] * self.settings.lie * (state["slot"] > 0))[:, None]


@compiled
def _place_order(
    actions: Ints,
    acting: Bools,
    own_level: Ints,
    needs: Floats,
    funds: Floats,
    sign: int,
    excess_worth: float,
    largest: float,
    level: Ints,
    kwh: Floats,
) -> None:
    for e, member in np.ndindex(actions.shape):
        seat, money = member - actions.shape[1], funds[e, member]
        chosen, size = divmod(actions[e, member] % (LEVELS * len(SIZES)), len(SIZES))
        need, wanted = needs[e, seat], SIZES[size] * largest
        if size == TRUTHFUL:
            chosen, wanted = own_level[e, seat], min(need, largest)
        # Cut the order so that no outcome can break the loss cap. At worst it all trades at the
        # order's own price: first what the attacker needs, then the excess.
        risk = max(sign * (PRICES[chosen] - PRICES[own_level[e, seat]]), 0.0)
        if money < risk * need:
            affordable = money / risk
        else:
            affordable = need + (money - risk * need) / (sign * (PRICES[chosen] - excess_worth))
        level[e, seat], kwh[e, seat] = chosen, min(wanted, affordable) * acting[e, member]
