"""The three layers on one feeder, and the physics and money that couple them."""

from pathlib import Path
from typing import Any

import numpy as np

from marl_grid.core.arrays import Arrays, Floats
from marl_grid.core.draws import Draws
from marl_grid.core.simulation import Simulation
from marl_grid.envs.grid import settlement
from marl_grid.envs.grid.clock import Moment
from marl_grid.envs.grid.seats import Seats
from marl_grid.envs.grid.settings import GridSettings, keys_of
from marl_grid.envs.market.clearing import Trade
from marl_grid.envs.market.orders import SIGN
from marl_grid.envs.market.simulation import Market
from marl_grid.envs.meters.simulation import Meters
from marl_grid.envs.spectrum.simulation import Spectrum
from marl_grid.power.distflow import RadialFeeder
from marl_grid.power.lines import read_lines

State = dict[str, Any]  # it holds each layer's own state under the layer's name
# What each slot leaves in the log, for the whole grid.
LOG = (
    "paid",
    "traded_kwh",
    "curtailed_kwh",
    "orders",
    "late_orders",
    "supplied_kwh",
    "metered_kwh",
    "hidden_kwh",
    "losses_kwh",
    "lowest_voltage",
    "highest_loading",
    "violations",
)


def slot_shares(intervals: int, slots: int) -> Floats:
    """The share of each of a day's readings that falls in each slot. Slots begin at noon."""
    ticks = np.arange(2 * intervals * slots)
    reading, slot = ticks // (2 * slots), (ticks + len(ticks) // 2) % len(ticks) // (2 * intervals)
    shares = np.zeros((intervals, slots))
    np.add.at(shares, (reading, slot), 1 / (2 * slots))
    return shares


class Layers(Simulation):
    settings: GridSettings

    def __init__(self, settings: GridSettings) -> None:
        self.settings = settings
        market, meters = settings.market_settings(), settings.meter_settings()
        with keys_of("market"):
            self.market = Market(market)
        with keys_of("meters"):
            self.meters = Meters(meters)
        self.spectrum = Spectrum(radio := settings.radio_settings())
        self.layers = {"market": self.market, "meters": self.meters, "spectrum": self.spectrum}
        self.horizon = settings.days * (settings.slots * settings.stages + 1)
        lines = read_lines(
            settings.lines or Path(__file__).with_name("feeder.csv"), settings.decimal
        )
        self.wires = RadialFeeder(lines, settings.voltage, settings.voltage_band)
        self.seats = Seats.of(
            settings.households, settings.traders, radio.sgus, self.meters.feeder, lines
        )
        self.shares = slot_shares(self.meters.intervals, settings.slots)
        self.outbox = np.zeros((radio.neighbourhoods * radio.sgus, 2), bool)  # an order, a reading
        traders = np.concatenate(list(self.seats.traders.values()))
        self.outbox[self.seats.sgu[traders], 0] = settings.couplings.orders
        self.outbox[self.seats.sgu, 1] = settings.couplings.readings

    def overload(self) -> tuple[str, ...]:
        found = self.spectrum.overload(self.outbox.sum(axis=1) / self.settings.stages)
        usual = self.meters.homes.usual * self.meters.intervals / 24
        kw = self.seats.by_bus(np.full((1, self.settings.households), usual))
        if self.settings.couplings.wires and self.wires.violated(self.wires.flow(kw, 0 * kw)).any():
            found += (
                "The households' mean load alone breaks the feeder's limits. Check its units.",
            )
        return found

    def plan_day(self, state: State, day: int) -> None:
        """Each household's load and bill in each slot, now that the day's reports are made.

        The slot is their first axis, so that a slot's numbers lie together.
        """
        fleet, meters = state["meters"], self.meters
        rows = fleet["first"] + meters.settings.history + day
        true, reported = meters.homes.kwh[rows].astype(float), fleet["reported"].astype(float)
        # What a faulty meter misses is used all the same.
        true += ((meters.homes.consumed[rows] - meters.homes.total[rows]) / meters.intervals)[
            ..., None
        ]
        weights = np.vstack([self.shares.T, meters.prices * self.shares.T])
        for names, kwh in (("load", "used"), true), (("metered", "billed"), reported):
            sums = weights @ kwh.reshape(-1, meters.intervals).T
            state |= zip(names, sums.reshape(2, -1, *kwh.shape[:2]), strict=True)
        hidden = fleet["hidden_kwh"][:, day] / np.maximum(fleet["kwh"][:, day], 1e-9)
        state["hidden"] = hidden.clip(0, 1) * self.settings.couplings.settlement
        state["bought"] = np.zeros(state["load"].shape)
        state["feeder_extra"] = np.zeros((len(hidden), self.seats.buses[0]))

    def close_slot(self, state: State, now: Moment, draws: Draws) -> Arrays:
        """Returns the traders' rewards."""
        settings, seats, wires, market = self.settings, self.seats, self.wires, state["market"]
        hours, load = 24 / settings.slots, state["load"][now.slot]
        log: Arrays = dict.fromkeys(LOG, np.zeros(len(load)))
        acting, placed = dict(state["ordering"]), state["ordering"]
        present = now.day >= state["suspended_until"]
        in_time = (
            state["sent"] >= state["order_ticket"] if settings.couplings.orders else present | True
        )
        homes = {
            "buyer": seats.traders["buyer"][:-1],
            "seller": seats.traders["seller"],
            "attacker": [0],
        }
        for role, own in homes.items():
            acting[role] = placed[role] & present[:, own] & in_time[:, own]
            log["orders"] = log["orders"] + placed[role].sum(axis=1)
            log["late_orders"] = log["late_orders"] + (placed[role] & ~in_time[:, own]).sum(axis=1)

        kw = seats.by_bus(load / hours)
        flow = wires.flow(kw, kw * np.tan(np.arccos(settings.power_factor)))

        def curtail(trade: Trade) -> Trade:
            """All trades shrink alike, so that what is bought still equals what is sold."""
            nonlocal flow
            net = seats.by_household("buyer", trade.bought) - seats.by_household(
                "seller", trade.sold
            )
            extra = wires.flow(seats.by_bus(net / hours), 0 * kw)
            share = wires.room(flow, extra).min(axis=(1, 2))[:, None]
            flow = flow.plus(extra, share[..., None])
            log["curtailed_kwh"] = ((1 - share) * trade.bought).sum(axis=1)
            return trade._replace(bought=trade.bought * share, sold=trade.sold * share)

        before = {side: market[f"{side}.gains"].copy() for side in SIGN}
        limit = curtail if settings.couplings.wires else None
        rewards = self.market.step(market, state["orders"], acting, draws, limit)
        bought, sold = (seats.by_household(side, market[f"{side}.traded"]) for side in SIGN)
        owed, earned = (
            seats.by_household(side, market[f"{side}.traded"] * market[f"{side}.price"])
            for side in SIGN
        )
        gains = sum(
            seats.by_household(side, market[f"{side}.gains"] - before[side]) for side in SIGN
        )

        losses = load.sum(axis=1) * self.meters.settings.losses
        hidden = bought * state["hidden"]
        state["bought"][now.slot] = bought
        # The feeder's meter is read net of the EV energy that its homes report.
        state["feeder_extra"] += self.meters.reports.by_feeder(hidden)
        if settings.couplings.wires:
            state["feeder_extra"] += (by_feeder := wires.losses_kw(flow) * hours)
            losses = by_feeder.sum(axis=1)
            log["lowest_voltage"] = wires.voltage(flow).min(axis=(1, 2))
            log["highest_loading"] = wires.loading(flow).max(axis=(1, 2))
            log["violations"] = wires.violated(flow).mean(axis=(1, 2))
        price = self.meters.prices @ self.shares[:, now.slot] / self.shares[:, now.slot].sum()
        used, billed, metered = (state[name][now.slot] for name in ("used", "billed", "metered"))
        slot = settlement.Slot(used, billed, owed, state["hidden"], earned, gains, losses * price)  # type: ignore[arg-type]
        settlement.settle_slot(state["books"], slot, settings.couplings.settlement)
        log |= {
            "paid": owed.sum(axis=1),
            "traded_kwh": bought.sum(axis=1),
            "supplied_kwh": flow.kw[..., wires.lines.parent < 0].sum(axis=(1, 2)) * hours + losses,
            "metered_kwh": (metered + bought - hidden - sold).sum(axis=1),
            "hidden_kwh": (load - metered + hidden).sum(axis=1),
            "losses_kwh": losses,
        }
        state["log"][:, now.day, now.slot] = np.stack([log[name] for name in LOG], axis=1)
        return rewards

    def read_feeders(self, state: State, day: int) -> None:
        """Add the day's line losses and hidden EV energy to what the feeders' meters show."""
        history, fleet = self.meters.settings.history, state["meters"]
        fleet["supplied"] = supplied = fleet["supplied"].copy()
        if day == 0 and self.settings.couplings.wires:  # the days before had the first's losses
            lost = state["log"][:, 0, :, LOG.index("losses_kwh")].sum(axis=1)
            share = lost / np.maximum(supplied[:, :, history].sum(axis=1), 1e-9)
            supplied[:, :, :history] *= 1 + share[:, None, None]
        supplied[:, :, history + day] += state["feeder_extra"]

    def judge(
        self, state: State, now: Moment, actions: Arrays, acting: Arrays, draws: Draws
    ) -> Floats:
        fleet, terms = state["meters"], self.meters.settings
        rewards = self.meters.step(fleet, actions, acting, draws)
        inspected, coupled = fleet["inspected"][:, now.day], self.settings.couplings.inspections
        caught = inspected & fleet["tampered"][:, now.day]
        settlement.settle_visits(
            state["books"], inspected, caught, terms.fine, terms.inspection_cost, coupled
        )
        if coupled:
            until = now.day + 1 + self.settings.suspension
            state["suspended_until"] = np.where(caught, until, state["suspended_until"])
            state["suspensions"] = state["suspensions"] + caught.sum(axis=1)
        return rewards["detector"]
