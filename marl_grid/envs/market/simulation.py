"""The EV market: one double auction a slot, between buyers, sellers and an attacker."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.spaces import Discrete

from marl_grid.core.arrays import Arrays, Bools, Floats, Metrics, Ratio
from marl_grid.core.draws import Draws
from marl_grid.core.simulation import Role, Simulation, Split
from marl_grid.envs.market import ledger, observations
from marl_grid.envs.market.attacker import EXCESS_WORTH, Attacker, PublishedMask
from marl_grid.envs.market.clearing import Book, Trade, clear
from marl_grid.envs.market.demand import Charging, Process, Stay, Steady
from marl_grid.envs.market.orders import (
    LEVELS,
    ORDERS,
    PRICES,
    SIGN,
    efficient_trade,
    order_book,
)
from marl_grid.envs.market.settings import MarketSettings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Sums over the episode so far, per trader. Under the sound rules, utility equals gains.
_ACCOUNTS = ("utility", "gains", "energy", "volume", "money")


class Market(Simulation):
    """State arrays `<side>.<name>` are (episodes, traders). A step writes only into accounts and
    replaces the rest, so observations can share its memory."""

    settings_class = MarketSettings
    scripts = {
        "truthful": "marl_grid.envs.market.scripts:Truthful",
        "zic": "marl_grid.envs.market.scripts:ZeroIntelligence",
        "constant_lie": "marl_grid.envs.market.scripts:ConstantLie",
        "constant_order": "marl_grid.envs.market.scripts:ConstantOrder",
        "shill": "marl_grid.envs.market.scripts:Shill",
        "withhold": "marl_grid.envs.market.scripts:Withhold",
    }
    filters = {
        "plausibility": "marl_grid.envs.market.filters:Plausibility",
        "robust_aggregate": "marl_grid.envs.market.filters:RobustAggregate",
    }
    headline = ("all", "welfare")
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
            self.provenance = f"Buyers: {charging.summary} Sellers and all prices are synthetic."
        else:
            self.processes = dict.fromkeys(SIGN, Steady(slots, settings.carry_over))
            self.largest_order = 5.0
            self.provenance = "Demand, supply and prices are synthetic."

        attacker = settings.attacker
        counts = {"buyer": settings.buyers, "seller": settings.sellers}
        self.traders = {
            side: counts[side] + attacker.count * (side == attacker.side) for side in SIGN
        }
        self.roles = {
            side: Role(
                count=counts[side],
                actions=Discrete(ORDERS.size),
                reads=observations.reads(self, side),
                menus={"price_and_volume": ORDERS},
                script="truthful",
            )
            for side in SIGN
        }
        self.victim = next(
            (name for name in (attacker.aim, attacker.side) if name in SIGN), "buyer"
        )
        self.adversary, self.attacker, self.surfaces = None, None, {}
        if attacker.side != "none":
            self.adversary, self.attacker = Attacker(attacker, self.largest_order), "attacker"
            self.roles["attacker"] = self.adversary.role()
            victim = self.victim
            mask = PublishedMask(self.adversary, victim, counts[victim], self.traders[victim])
            self.surfaces = {
                "lie": self.adversary.declaration_surface(victim, self.traders[attacker.side]),
                "published": mask.surface,
            }
        self.fields = observations.fields(self)
        self.budget_meaning = (
            f"Each unit of budget lets the attacker misstate its need by {attacker.lie:g} kWh in "
            f"every slot, and lose {attacker.loss:g} in money over the episode."
        )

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
            named |= {name: np.zeros(level.shape) for name in blank}
            state |= {f"{side}.{name}": values for name, values in named.items()}
            self._replenish(state, side, draws)
        return state

    def observe(self, state: Arrays) -> Arrays:
        return observations.observe(self, state)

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
        rewards = {side: utility[side][:, : self.roles[side].count] for side in SIGN}
        if self.adversary:
            state["lie"] = self.adversary.lie(state, actions["attacker"], acting["attacker"])
            if self.settings.attacker.aim == "profit":
                earned = utility[self.adversary.side][self.adversary.seats]
            else:
                earned = -rewards[self.victim]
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
            count = self.roles[side].count
            paid = ledger.published_rewards(SIGN[side], book.price, book.kwh, kwh)
            utility[:, :count] = paid[:, :count]
        state[f"{side}.utility"] += utility
        state[f"{side}.traded"], state[f"{side}.price"] = kwh, price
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

    def overlap(self, env: Mapping[str, Any], record: Arrays) -> str | None:
        if env["charging"] and self.settings.charging and env["held_out"] < self.settings.held_out:
            return f"env.held_out was {env['held_out']:g}, so some of these days trained it"
        return None

    def metrics(self, state: Arrays) -> Metrics:
        def honest(side: str, name: str) -> Floats:
            return state[f"{side}.{name}"][:, : self.roles[side].count]

        unmet = honest("buyer", "energy") - honest("buyer", "volume")
        if self.settings.rules == "published":
            buyers_cost = -honest("buyer", "utility")
        else:
            # A buyer's value is what the energy costs elsewhere, where it must get what is unmet.
            buyers_cost = honest("buyer", "money") + honest("buyer", "value") * unmet
        per_trader = {
            ("buyer", "utility"): honest("buyer", "utility"),
            ("buyer", "cost"): buyers_cost,
            ("buyer", "unmet_kwh"): unmet,
            ("seller", "utility"): honest("seller", "utility"),
            ("seller", "cost"): honest("seller", "value") * honest("seller", "volume"),
        }
        if self.adversary:
            own = state[f"{self.adversary.side}.utility"][self.adversary.seats]
            per_trader["attacker", "utility"] = own
        paid, volume = state["buyer.money"].sum(axis=1), state["buyer.volume"].sum(axis=1)
        surplus = paid - state["seller.money"].sum(axis=1)
        welfare = sum(state[f"{side}.gains"].sum(axis=1) for side in SIGN) + surplus
        return {
            **{key: Ratio.per_episode(values.mean(axis=1)) for key, values in per_trader.items()},
            ("all", "welfare"): Ratio.per_episode(welfare),
            ("all", "efficiency"): Ratio(welfare, state["attainable"]),
            ("all", "price"): Ratio(paid, volume),
            ("all", "volume_kwh"): Ratio.per_episode(volume),
            ("all", "auctioneer_surplus"): Ratio.per_episode(surplus),
        }

    def tampered(self, state: Arrays) -> Bools:
        return (state["lie"] != 0).sum(axis=1, keepdims=True) > 0

    def draw_episode(self, figure: Figure, plays: Mapping[str, list[Arrays]]) -> None:
        from marl_grid.envs.market.figures import draw_episode

        draw_episode(self, figure, plays)
