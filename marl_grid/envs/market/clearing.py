"""The double auction: who trades how much, and at what price."""

from typing import Literal, NamedTuple, get_args

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from marl_grid.core.arrays import Floats, Ints
from marl_grid.core.errors import InputError, suggest
from marl_grid.core.jit import compiled

Mechanism = Literal["mcafee", "huang", "uniform", "pay_as_bid"]
MECHANISMS: tuple[str, ...] = get_args(Mechanism)
MCAFEE, HUANG, UNIFORM, PAY_AS_BID = range(4)
# Less than this many kWh is rounding residue: it neither trades nor sets a price.
RESIDUE = 1e-9


class Trade(NamedTuple):
    """kWh and price per kWh, one entry per trader. The price is 0 where nothing is traded."""

    bought: Floats
    sold: Floats
    buy_price: Floats
    sell_price: Floats


class Book(NamedTuple):
    """One side's orders, (episodes, traders)."""

    price: Floats
    kwh: Floats
    queue: Ints  # the traders, best price first


def clear_auction(
    bids: ArrayLike, asks: ArrayLike, mechanism: str = "mcafee", *, seed: int = 0
) -> Trade:
    """Clear one auction. Bids and asks are rows of (price, kWh); `seed` breaks ties."""
    if mechanism not in MECHANISMS:
        raise InputError(f"unknown mechanism {mechanism!r}. {suggest(mechanism, MECHANISMS)}")
    if not (isinstance(seed, int | np.integer) and seed >= 0):
        raise InputError(f"seed: should be a whole number from 0 up, not {seed!r}")
    uniforms = np.random.default_rng(seed)
    books = []
    for name, orders, sign in (("bids", bids, -1), ("asks", asks, 1)):
        price, kwh = _orders(name, orders).T.copy()
        queue = np.lexsort((uniforms.random(len(price)), sign * price))
        books.append(Book(price[None], kwh[None], queue[None]))
    return Trade(*(column[0] for column in clear(books[0], books[1], mechanism)))


def clear(bids: Book, asks: Book, mechanism: str) -> Trade:
    """Clear one auction in each episode."""
    trade = Trade(*(np.zeros(book.kwh.shape) for book in (bids, asks, bids, asks)))
    _clear_all(*bids, *asks, MECHANISMS.index(mechanism), *trade)
    return trade


def _orders(name: str, orders: ArrayLike) -> Floats:
    try:
        rows = np.array(orders, dtype=float)
    except TypeError, ValueError:
        raise InputError(f"{name}: must be rows of two numbers, (price, kWh)") from None
    if rows.size == 0:
        return np.empty((0, 2))
    if rows.ndim != 2 or rows.shape[1] != 2:
        raise InputError(f"{name}: must be rows of (price, kWh), not shape {rows.shape}")
    for row in np.flatnonzero(~np.isfinite(rows).all(axis=1) | (rows[:, 1] < 0)):
        raise InputError(
            f"{name}[{row}]: needs a finite price and kWh of 0 or more, not {rows[row].tolist()}"
        )
    return rows


@compiled
def _clear_all(
    bid: Floats,
    bid_kwh: Floats,
    bid_queue: Ints,
    ask: Floats,
    ask_kwh: Floats,
    ask_queue: Ints,
    mechanism: int,
    bought: Floats,
    sold: Floats,
    buy_price: Floats,
    sell_price: Floats,
) -> None:
    buyers, sellers = np.empty(bid.shape[1], np.int64), np.empty(ask.shape[1], np.int64)
    for e in range(len(bid)):
        n_buyers = _real_orders(bid_queue[e], bid_kwh[e], buyers)
        n_sellers = _real_orders(ask_queue[e], ask_kwh[e], sellers)
        k, m = _match(
            bid[e], bid_kwh[e], buyers[:n_buyers], ask[e], ask_kwh[e], sellers[:n_sellers],
            bought[e], sold[e],
        )  # fmt: skip
        if k < 0:
            continue
        pay, get = bid[e, buyers[k]], ask[e, sellers[m]]
        if mechanism == UNIFORM:
            pay = get = (pay + get) / 2
        elif mechanism != PAY_AS_BID:
            # The marginal pair sets the prices, so it may not trade, unless the next pair can.
            marginal = 0
            if mechanism == MCAFEE and k + 1 < n_buyers and m + 1 < n_sellers:
                middle = (bid[e, buyers[k + 1]] + ask[e, sellers[m + 1]]) / 2
                slack = 1e-12 * (abs(pay) + abs(get))  # (0.7 + 0.1) / 2 is not quite 0.4
                if get - slack <= middle <= pay + slack:
                    pay = get = min(max(middle, get), pay)
                    marginal = 1
            bought[e, buyers[k]] = sold[e, sellers[m]] = 0.0
            winners, suppliers = buyers[: k + marginal], sellers[: m + marginal]
            volume = min(_total(bid_kwh[e], winners), _total(ask_kwh[e], suppliers))
            _ration(bid_kwh[e], winners, volume, bought[e])
            _ration(ask_kwh[e], suppliers, volume, sold[e])
        for i in buyers[: k + 1]:
            if bought[e, i] > 0:
                buy_price[e, i] = bid[e, i] if mechanism == PAY_AS_BID else pay
        for j in sellers[: m + 1]:
            if sold[e, j] > 0:
                sell_price[e, j] = ask[e, j] if mechanism == PAY_AS_BID else get


@njit(inline="always")
def _real_orders(queue: Ints, kwh: Floats, out: Ints) -> int:
    count = 0
    for trader in queue:
        out[count] = trader
        count += kwh[trader] > RESIDUE
    return count


@njit(inline="always")
def _match(
    bid: Floats,
    bid_kwh: Floats,
    buyers: Ints,
    ask: Floats,
    ask_kwh: Floats,
    sellers: Ints,
    bought: Floats,
    sold: Floats,
) -> tuple[int, int]:
    """Fill in the efficient trade. Returns the queue places of its last buyer and seller."""
    i, j, last_i, last_j = 0, 0, -1, -1
    volume = 0.0
    while i < len(buyers) and j < len(sellers) and bid[buyers[i]] >= ask[sellers[j]]:
        buyer, seller = buyers[i], sellers[j]
        wanted, offered = bid_kwh[buyer] - bought[buyer], ask_kwh[seller] - sold[seller]
        kwh = min(wanted, offered)
        bought[buyer] = min(bought[buyer] + kwh, bid_kwh[buyer])
        sold[seller] = min(sold[seller] + kwh, ask_kwh[seller])
        last_i, last_j = i, j
        volume += kwh
        residue = max(RESIDUE, 1e-13 * volume)  # rounding grows with the sums
        i += wanted - kwh <= residue
        j += offered - kwh <= residue
    return last_i, last_j


@njit(inline="always")
def _total(kwh: Floats, traders: Ints) -> float:
    total = 0.0
    for trader in traders:
        total += kwh[trader]
    return total


@njit(inline="always")
def _ration(kwh: Floats, traders: Ints, volume: float, out: Floats) -> None:
    """Cut each order by the same amount, never below zero, so that they sum to `volume` kWh.

    Equal cuts, not proportional ones: otherwise inflating an order would scale up its share.
    """
    cut, before = 0.0, -1
    while volume > 0:
        # Orders that the cut wipes out can't bear their share, so the others are cut again.
        total, count = 0.0, 0
        for trader in traders:
            if kwh[trader] > cut:
                total += kwh[trader]
                count += 1
        if count == before or count == 0:
            break
        cut, before = max(cut, (total - volume) / count), count
    for trader in traders:
        left = kwh[trader] - cut
        out[trader] = left if volume > 0 and left > RESIDUE else 0.0
