from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from marl_grid import InputError, clear_auction
from marl_grid.core.draws import Draws
from marl_grid.envs.market.clearing import MECHANISMS, Book, clear
from marl_grid.envs.market.orders import PRICES, efficient_trade, order_book


def orders(text):
    return [[float(number) for number in order.split("@")[::-1]] for order in text.split()]


@pytest.mark.parametrize(
    ("bids", "asks", "mechanism", "bought", "sold", "pay", "get"),
    [
        ("1@9 1@4", "1@3 1@8", "mcafee", [1, 0], [1, 0], 6, 6),
        ("1@10 1@9 1@8 1@1", "1@2 1@3 1@4 1@12", "mcafee", [1, 1, 1, 0], [1, 1, 1, 0], 6.5, 6.5),
        ("1@10 1@9 1@8 1@1", "1@2 1@3 1@4 1@20", "mcafee", [1, 1, 0, 0], [1, 1, 0, 0], 8, 4),
        ("1@3 2@4 5@1", "4@2 1@1 5@6", "huang", [0, 1, 0], [0, 1, 0], 3, 2),
        ("1@6 .1@5 1.9@4 1@3", "1@1 1.5@2 1@2.5 1@4", "huang",
         [0.8, 0, 1.7, 0], [1, 1.5, 0, 0], 3, 2.5),
        ("1@9 1@8 1@5 1@2", "1@1 1@3 1@5 1@7", "huang", [1, 1, 0, 0], [1, 1, 0, 0], 5, 5),
        # A shill's 0.01 kWh takes the price from 9 to 4.1.
        ("3@10 3@9 9@1", "2@2 2@3 9@4", "huang", [3, 0, 0], [1.5, 1.5, 0], 9, 4),
        ("3@10 3@9 9@1 .01@4.1", "2@2 2@3 9@4", "huang", [2, 2, 0, 0], [2, 2, 0], 4.1, 4),
        # 0.1 + 0.2 leaves a residue over 0.3, which must not bring in the ask at 7.
        (".1@9 .2@8", ".3@1 5@7", "uniform", [0.1, 0.2], [0.3, 0], 4.5, 4.5),
        ("1@9 1e-14@3", "5@1", "uniform", [1, 0], [1], 5, 5),
    ],
)  # fmt: skip
def test_known_results(bids, asks, mechanism, bought, sold, pay, get):
    trade = clear_auction(orders(bids), orders(asks), mechanism=mechanism)
    assert trade.bought == pytest.approx(bought)
    assert trade.sold == pytest.approx(sold)
    assert trade.buy_price == pytest.approx(pay * np.sign(bought))
    assert trade.sell_price == pytest.approx(get * np.sign(sold))


def oracle(bids, asks, mechanism):
    """The rules in exact arithmetic, unit by unit. Orders are (price, units), best first."""
    buyers = [i for i, (_, units) in enumerate(bids) for _ in range(units)]
    sellers = [j for j, (_, units) in enumerate(asks) for _ in range(units)]
    pairs = [(i, j) for i, j in zip(buyers, sellers, strict=False) if bids[i][0] >= asks[j][0]]
    bought = [sum(i == k for i, _ in pairs) for k in range(len(bids))]
    sold = [sum(j == k for _, j in pairs) for k in range(len(asks))]
    pay, get = [price for price, _ in bids], [price for price, _ in asks]
    if not pairs or mechanism == "pay_as_bid":
        return bought, sold, pay, get
    k, m = pairs[-1]
    buy, sell = pay[k], get[m]
    if mechanism == "uniform":
        return bought, sold, [(buy + sell) / 2] * len(bids), [(buy + sell) / 2] * len(asks)
    next_bid = [price for price, units in bids[k + 1 :] if units]
    next_ask = [price for price, units in asks[m + 1 :] if units]
    if mechanism == "mcafee" and next_bid and next_ask:
        middle = (next_bid[0] + next_ask[0]) / 2
        if sell <= middle <= buy:
            buy = sell = middle
            k, m = k + 1, m + 1
    bought = [Fraction(units * (i < k)) for i, (_, units) in enumerate(bids)]
    sold = [Fraction(units * (j < m)) for j, (_, units) in enumerate(asks)]
    volume = min(sum(bought), sum(sold))
    for side in (bought, sold):
        while (excess := sum(side) - volume) > 0:
            left = [amount for amount in side if amount]
            cut = min(excess / len(left), *left)
            side[:] = [max(amount - cut, 0) for amount in side]
    return bought, sold, [buy] * len(bids), [sell] * len(asks)


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_agrees_with_the_oracle_on_books_full_of_ties(mechanism):
    rng, traded = np.random.default_rng(1), 0
    for number in range(1500):
        books, exact = [], []
        for side in ("buyer", "seller"):
            size = rng.integers(1, 9)
            level, tenths = rng.integers(2, 7, (1, size)), rng.integers(0, 5, (1, size))
            book = order_book(side, level, tenths * 0.1, Draws(number, np.arange(1)).stream(side))
            books.append(book)
            exact.append(
                [(Fraction(6 + int(level[0, i]), 10), int(tenths[0, i])) for i in book.queue[0]]
            )
        assert [p for p, _ in exact[0]] == sorted((p for p, _ in exact[0]), reverse=True)
        assert [p for p, _ in exact[1]] == sorted(p for p, _ in exact[1])
        trade = clear(*books, mechanism)
        bought, sold, pay, get = (np.array(part, float) for part in oracle(*exact, mechanism))
        buyers, sellers = books[0].queue[0], books[1].queue[0]
        np.testing.assert_allclose(trade.bought[0, buyers], bought / 10, atol=1e-12)
        np.testing.assert_allclose(trade.sold[0, sellers], sold / 10, atol=1e-12)
        np.testing.assert_allclose(trade.buy_price[0, buyers], pay * (bought > 0))
        np.testing.assert_allclose(trade.sell_price[0, sellers], get * (sold > 0))
        traded += bought.any()
    assert traded > 500


prices = st.integers(-2, 6).map(float) | st.floats(-10, 100)
books = st.lists(
    st.tuples(prices, st.sampled_from([0, 0.1, 1, 3]) | st.floats(0, 1e4)), max_size=12
)


@given(books, books, st.sampled_from(MECHANISMS))
def test_invariants(bids, asks, mechanism):
    trade = clear_auction(bids, asks, mechanism)
    (bid, wanted), (ask, offered) = np.reshape(bids, (-1, 2)).T, np.reshape(asks, (-1, 2)).T
    assert trade.bought.sum() == pytest.approx(trade.sold.sum(), abs=1e-7)
    assert np.all((trade.bought >= 0) & (trade.bought <= wanted))
    assert np.all((trade.sold >= 0) & (trade.sold <= offered))
    assert np.all((trade.buy_price <= bid)[trade.bought > 0])
    assert np.all((trade.sell_price >= ask)[trade.sold > 0])
    assert trade.bought @ trade.buy_price >= trade.sold @ trade.sell_price - 1e-5


distinct = st.lists(st.integers(1, 60), min_size=7, max_size=7, unique=True)


@given(distinct, st.integers(0, 61), st.sampled_from(["huang", "mcafee"]))
def test_with_unit_orders_no_false_bid_pays(prices, false_bid, mechanism):
    def utility(bid):
        bids = [(bid, 1), *((price, 1) for price in prices[1:4])]
        trade = clear_auction(bids, [(price, 1) for price in prices[4:]], mechanism)
        return trade.bought[0] * (prices[0] - trade.buy_price[0])

    assert utility(false_bid + 0.25) <= utility(prices[0]) + 1e-9


def test_ties_are_broken_evenly():
    level, draws = np.full((6000, 3), 5), Draws(0, np.arange(6000))
    queues = order_book("buyer", level, np.ones(level.shape), draws).queue
    _, counts = np.unique(queues, axis=0, return_counts=True)
    assert counts == pytest.approx([1000] * 6, abs=100)
    wins = [clear_auction([(5, 1)] * 2, [(1, 1)], "uniform", seed=s).bought[0] for s in range(200)]
    assert 75 < sum(wins) < 125


def test_attainable_gains_are_those_of_the_efficient_trade():
    rng = np.random.default_rng(0)
    (value, cost), (demand, supply) = rng.integers(10, size=(2, 200, 6)), rng.random((2, 200, 6))
    bids = Book(PRICES[value], demand, np.argsort(-value))
    trade = clear(bids, Book(PRICES[cost], supply, np.argsort(cost)), "pay_as_bid")
    expected = (trade.bought * trade.buy_price - trade.sold * trade.sell_price).sum(axis=1)
    np.testing.assert_allclose(
        efficient_trade(value, demand, cost, supply, 1.0)[0], expected, atol=1e-9
    )


@pytest.mark.parametrize(
    ("bids", "mechanism", "message"),
    [
        ([(1, 1), (np.nan, 1)], "huang", r"bids\[1\]"),
        ([(1, -1)], "huang", r"bids\[0\]"),
        ([1, 2], "huang", "rows of"),
        ([(1, 2), (3,)], "huang", "rows of"),
        ([(1, 1)], "macafee", "Did you mean 'mcafee'"),
    ],
)
def test_bad_orders(bids, mechanism, message):
    with pytest.raises(InputError, match=message):
        clear_auction(bids, [(1, 1)], mechanism)
