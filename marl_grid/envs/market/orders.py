"""The grid of prices and volumes, and order books built from it."""

import numpy as np
from numba import njit

from marl_grid.core.arrays import Floats, Ints
from marl_grid.core.draws import Draws
from marl_grid.envs.market.clearing import Book

LEVELS = 10
PRICES = np.arange(6, 16) / 10
VOLUMES = np.arange(1, 11) / 10  # shares of the largest order
# A trader's action is ORDERS[price level, volume level].
ORDERS = np.arange(LEVELS * len(VOLUMES)).reshape(LEVELS, len(VOLUMES))
ORDER_LEVEL = np.repeat(np.arange(LEVELS), len(VOLUMES))
ORDER_VOLUME = np.tile(VOLUMES, LEVELS)
# +1 for the side that gains from a low price.
SIGN = {"buyer": 1, "seller": -1}


def order_book(side: str, level: Ints, kwh: Floats, draws: Draws) -> Book:
    queue = _queue(level, side == "buyer", draws.uniform(level.shape[1]))
    return Book(PRICES[level], kwh, queue)


@njit(cache=True)
def _queue(level: Ints, highest_first: bool, lots: Floats) -> Ints:
    """A counting sort, so that time grows no faster than the number of traders."""
    queue = np.empty(level.shape, np.int64)
    start, end = np.empty(LEVELS, np.int64), np.empty(LEVELS, np.int64)
    for e in range(len(level)):
        end[:] = 0
        for price in level[e]:
            end[price] += 1
        place = 0
        for rank in range(LEVELS):
            price = LEVELS - 1 - rank if highest_first else rank
            start[price], place = place, place + end[price]
            end[price] = start[price]
        for trader, price in enumerate(level[e]):
            # Each newcomer takes a random place among those with its price.
            place = start[price] + int(lots[e, trader] * (end[price] - start[price] + 1))
            queue[e, end[price]] = queue[e, place]
            queue[e, place] = trader
            end[price] += 1
    return queue


@njit(cache=True)
def attainable_gains(
    value: Ints, demand: Floats, cost: Ints, supply: Floats, largest: float
) -> Floats:
    """The gains from trade of the efficient trade at these true price levels, per episode."""
    gains = np.zeros(len(value))
    wanted, offered = np.empty(LEVELS), np.empty(LEVELS)
    for e in range(len(value)):
        wanted[:] = offered[:] = 0.0
        for trader, level in enumerate(value[e]):
            wanted[level] += min(demand[e, trader], largest)
        for trader, level in enumerate(cost[e]):
            offered[level] += min(supply[e, trader], largest)
        # The area between the two curves, one price step at a time.
        above, below = wanted.sum(), 0.0
        for level in range(LEVELS - 1):
            above -= wanted[level]
            below += offered[level]
            gains[e] += max(min(above, below), 0.0) * (PRICES[level + 1] - PRICES[level])
    return gains
