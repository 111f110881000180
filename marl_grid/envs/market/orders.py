"""The grid of prices and volumes, and order books built from it."""

import numpy as np

from marl_grid.core.arrays import Floats, Ints
from marl_grid.core.draws import Draws
from marl_grid.core.jit import compiled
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


@compiled
def _queue(level: Ints, highest_first: bool, uniforms: Floats) -> Ints:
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
            place = start[price] + int(uniforms[e, trader] * (end[price] - start[price] + 1))
            queue[e, end[price]] = queue[e, place]
            queue[e, place] = trader
            end[price] += 1
    return queue


@compiled
def efficient_trade(
    value: Ints, demand: Floats, cost: Ints, supply: Floats, largest: float
) -> tuple[Floats, Floats, Floats]:
    """The gains per episode at these true price levels, and the kWh bought and sold."""
    gains, bought, sold = np.zeros(len(value)), np.empty(demand.shape), np.empty(supply.shape)
    wanted, offered = np.empty(LEVELS), np.empty(LEVELS)
    for e in range(len(value)):
        wanted[:] = offered[:] = 0.0
        for trader, level in enumerate(value[e]):
            wanted[level] += min(demand[e, trader], largest)
        for trader, level in enumerate(cost[e]):
            offered[level] += min(supply[e, trader], largest)
        above, below, volume = wanted.sum(), 0.0, 0.0
        for level in range(LEVELS):
            below += offered[level]
            volume = max(volume, min(above, below))
            above -= wanted[level]
        # The keenest trade first. Each level's kWh turn into the share of them that trades.
        to_buy = to_sell = volume
        for level in range(LEVELS):
            top = LEVELS - 1 - level
            buys, sells = min(wanted[top], to_buy), min(offered[level], to_sell)
            gains[e] += buys * PRICES[top] - sells * PRICES[level]
            to_buy, to_sell = to_buy - buys, to_sell - sells
            wanted[top] = buys / wanted[top] if buys > 0 else 0.0
            offered[level] = sells / offered[level] if sells > 0 else 0.0
        for trader, level in enumerate(value[e]):
            bought[e, trader] = min(demand[e, trader], largest) * wanted[level]
        for trader, level in enumerate(cost[e]):
            sold[e, trader] = min(supply[e, trader], largest) * offered[level]
    return gains, bought, sold
