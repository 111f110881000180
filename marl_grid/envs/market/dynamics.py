"""A slot of the market: orders, one double auction, settlement, and the next needs."""

from collections.abc import Callable

import numpy as np

from marl_grid.core.arrays import Arrays, Floats
from marl_grid.core.draws import Draws
from marl_grid.core.simulation import Data, Simulation, Split
from marl_grid.envs.market import ledger
from marl_grid.envs.market.attacker import EXCESS_WORTH, Attacker
from marl_grid.envs.market.clearing import Book, Trade, clear
from marl_grid.envs.market.demand import Charging, Process, Stay, Steady
from marl_grid.envs.market.orders import LEVELS, PRICES, SIGN, efficient_trade, order_book
from marl_grid.envs.market.settings import MarketSettings

# Sums over the episode so far, per trader. Under the sound rules, utility equals gains.
_ACCOUNTS = ("utility", "gains", "energy", "volume", "money")


class Trading(Simulation):
    """State arrays `<side>.<name>` are (episodes, traders). A step writes only into accounts and
    replaces the rest, so observations can share its memory."""

    settings: MarketSettings

    def __init__(self, settings: MarketSettings) -> None:
        self.settings = settings
        self.horizon = slots = settings.slots or (24 if settings.charging else 10)
        self.processes: dict[str, Process]
        if settings.charging:
            charging = Charging(settings, slots)
            supply = Steady(slots, settings.carry_over, charging.mean / slots)
            self.processes = {"buyer": charging, "seller": supply}
            self.largest_order = settings.charger_kw * 24 / slots
            self.data = charging.data
        else:
            self.processes = dict.fromkeys(SIGN, Steady(slots, settings.carry_over))
            self.largest_order = 5.0
            self.data = Data("Demand, supply and prices are synthetic.")

        attacker = settings.attacker
        self.honest = {"buyer": settings.buyers, "seller": settings.sellers}
        self.traders = {
            side: self.honest[side] + attacker.count * (side == attacker.side) for side in SIGN
        }
        self.adversary = Attacker(attacker, self.largest_order) if attacker.side in SIGN else None

    def reset(self, draws: Draws, budget: Floats, split: Split) -> Arrays:
        state: Arrays = {"slot": np.zeros(len(budget), np.int64), "budget": budget}
        state |= {"lie_budget": budget, "loss_budget": budget}
        state["attainable"] = np.zeros(len(budget))
        state["lie"] = np.zeros((len(budget), self.settings.attacker.count))
        state["seat"] = state["lie"] + np.linspace(0, 1, self.settings.attacker.count)
        for side, traders in self.traders.items():
            stay = self.processes[side].stay(draws.stream(side, "stay"), traders, split)
            level = draws.stream(side, "value").integers(LEVELS, traders)
            named = {**stay._asdict(), "level": level, "value": PRICES[level]}
            blank = "need", "traded", "price", "ideal_need", "ideal_trade", *_ACCOUNTS
            named |= {name: np.zeros(level.shape) for name in (*blank, "order_price", "order_kwh")}
            state |= {f"{side}.{name}": values for name, values in named.items()}
            self._replenish(state, side, draws)
        return state

    def step(
        self,
        state: Arrays,
        actions: Arrays,
        acting: Arrays,
        draws: Draws,
        curtail: Callable[[Trade], Trade] | None = None,
    ) -> Arrays:
        bids, asks = (self._book(state, side, actions, acting, draws) for side in SIGN)
        trade = clear(bids, asks, self.settings.mechanism)
        trade = curtail(trade) if curtail else trade
        # The yardstick for efficiency: the same traders, had every slot been cleared efficiently.
        ideal = (state[f"{side}.{name}"] for side in SIGN for name in ("level", "ideal_need"))
        gains, state["buyer.ideal_trade"], state["seller.ideal_trade"] = efficient_trade(
            *ideal, self.largest_order
        )
        state["attainable"] += gains
        utility = {
            "buyer": self._settle(state, "buyer", bids, trade.bought, trade.buy_price),
            "seller": self._settle(state, "seller", asks, trade.sold, trade.sell_price),
        }
        state["slot"] = state["slot"] + 1
        for side in SIGN:
            self._replenish(state, side, draws)
        rewards = {side: utility[side][:, : self.honest[side]] for side in SIGN}
        if self.adversary:
            state["lie"] = self.adversary.lie(state, actions["attacker"], acting["attacker"])
            if self.settings.attacker.aim == "profit":
                earned = utility[self.adversary.side][self.adversary.seats]
            else:
                earned = -rewards[self.threat.victim]
            rewards["attacker"] = earned.sum(axis=1, keepdims=True).repeat(self.adversary.count, 1)
        return rewards

    def _book(
        self, state: Arrays, side: str, actions: Arrays, acting: Arrays, draws: Draws
    ) -> Book:
        need = state[f"{side}.need"]
        level, kwh = ledger.honest_orders(actions[side], acting[side], need, self.largest_order)
        if self.adversary and self.adversary.side == side:
            self.adversary.place_order(state, actions["attacker"], acting["attacker"], level, kwh)
        return order_book(side, level, kwh, draws.stream(side, "ties"))

    def _settle(self, state: Arrays, side: str, book: Book, kwh: Floats, price: Floats) -> Floats:
        """Book one side's trades, and return each trader's utility."""
        value, need, *accounts = (
            state[f"{side}.{name}"] for name in ("value", "need", "volume", "money", "gains")
        )
        utility = ledger.settle(SIGN[side], value, need, EXCESS_WORTH[side], kwh, price, *accounts)
        if self.settings.rules == "published":
            count = self.honest[side]
            paid = ledger.published_rewards(SIGN[side], book.price, book.kwh, kwh)
            utility[:, :count] = paid[:, :count]
        state[f"{side}.utility"] += utility
        state[f"{side}.traded"], state[f"{side}.price"] = kwh, price
        state[f"{side}.order_price"], state[f"{side}.order_kwh"] = book.price, book.kwh
        return utility

    def _replenish(self, state: Arrays, side: str, draws: Draws) -> None:
        process, slot = self.processes[side], int(state["slot"][0])
        stay = Stay(state[f"{side}.arrival"], state[f"{side}.departure"], state[f"{side}.kwh"])
        fresh = process.fresh(stay, slot, draws.stream(side, "fresh"))
        terms = process.growth.carry_over, fresh, stay.departure, slot
        state[f"{side}.energy"] += fresh * (stay.departure > slot)
        for need, traded in (("need", "traded"), ("ideal_need", "ideal_trade")):
            before = state[f"{side}.{need}"], state[f"{side}.{traded}"]
            state[f"{side}.{need}"] = ledger.replenish(*before, *terms)
