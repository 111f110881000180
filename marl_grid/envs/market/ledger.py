"""One side's bookkeeping in a slot. Arrays are (episodes, traders), with any attacker last.

These are compiled loops, because a PettingZoo step would spend its time on numpy's overhead.
"""

import numpy as np

from marl_grid.core.arrays import Bools, Floats, Ints
from marl_grid.core.jit import compiled
from marl_grid.envs.market.clearing import RESIDUE
from marl_grid.envs.market.orders import ORDER_LEVEL, ORDER_VOLUME


@compiled
def honest_orders(
    actions: Ints, acting: Bools, need: Floats, largest: float
) -> tuple[Ints, Floats]:
    """Price levels and kWh. By equations 5 and 6, an order is capped at the trader's true need."""
    level, kwh = np.zeros(need.shape, np.int64), np.zeros(need.shape)
    for e in range(actions.shape[0]):
        for i in range(actions.shape[1]):
            level[e, i] = ORDER_LEVEL[actions[e, i]]
            kwh[e, i] = min(ORDER_VOLUME[actions[e, i]] * largest, need[e, i]) * acting[e, i]
    return level, kwh


@compiled
def settle(
    sign: int,
    value: Floats,
    need: Floats,
    excess_worth: float,
    kwh: Floats,
    price: Floats,
    volume: Floats,
    money: Floats,
    gains: Floats,
) -> Floats:
    """Each trader's gain from its trade. Also adds the trade to `volume`, `money` and `gains`."""
    gain = np.empty(kwh.shape)
    for e in range(kwh.shape[0]):
        for i in range(kwh.shape[1]):
            needed, paid = min(kwh[e, i], need[e, i]), price[e, i] * kwh[e, i]
            gain[e, i] = sign * (value[e, i] * needed + excess_worth * (kwh[e, i] - needed) - paid)
            volume[e, i] += kwh[e, i]
            money[e, i] += paid
            gains[e, i] += gain[e, i]
    return gain


@compiled
def published_rewards(sign: int, order_price: Floats, order_kwh: Floats, traded: Floats) -> Floats:
    """Equations 13 and 14 pay on the order, whatever the clearing price and volume."""
    won = traded > 0
    return order_price * order_kwh * (won - 2.0 if sign > 0 else won - 0.0)


@compiled
def replenish(
    need: Floats,
    traded: Floats,
    carry_over: float,
    fresh: Floats,
    departure: Ints,
    slot: int,
) -> Floats:
    """The next slot's needs: what is carried over plus what is new."""
    after = np.empty(need.shape)
    for e in range(need.shape[0]):
        for i in range(need.shape[1]):
            present, left = departure[e, i] > slot, need[e, i] - traded[e, i]
            after[e, i] = (carry_over * left * (left > RESIDUE) + fresh[e, i]) * present
    return after
