"""The market, the meter fleet and the radio network as one grid. Their rules stay their own."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from marl_grid.core.arrays import Arrays, Bools, Floats, Metrics
from marl_grid.core.draws import Draws
from marl_grid.core.simulation import Chart, Figures, Simulation, Split, Stake
from marl_grid.envs.grid import attacker, layered, observations, power, settlement
from marl_grid.envs.grid.attacker import DIVISIONS, MEANS, Choice
from marl_grid.envs.grid.clock import Moment
from marl_grid.envs.grid.metrics import COLUMNS, grid_metrics
from marl_grid.envs.grid.seats import Seats
from marl_grid.envs.grid.settings import GridSettings, keys_of
from marl_grid.envs.market.settings import MarketSettings
from marl_grid.envs.market.simulation import Market
from marl_grid.envs.meters.simulation import Meters
from marl_grid.envs.spectrum.simulation import Spectrum
from marl_grid.power.distflow import RadialFeeder
from marl_grid.power.lines import read_lines

if TYPE_CHECKING:
    from matplotlib.figure import Figure

State = dict[str, Any]  # it holds each layer's own state under the layer's name
_HOME = "marl_grid.envs.grid"


class Grid(Simulation):
    settings_class = GridSettings
    scripts = {
        **layered.SCRIPTS,
        "idle": f"{_HOME}.scripts:Idle",
        "saboteur": f"{_HOME}.scripts:Saboteur",
    }
    filters = {**layered.FILTERS, "trade_check": f"{_HOME}.filters:TradeCheck"}
    networks = {**Meters.networks, "scorer": Spectrum.networks["scorer"]}
    hosts, own_clock, acts_on = ("market", "meters", "spectrum"), True, Spectrum.acts_on
    budgets, usual_budget = (2.5, 5.0), 5.0
    columns, drawn = COLUMNS, ("log",)
    attacker, victim, headline = "attacker", "honest", ("honest", "utility")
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
        self.drawn_steps = self.horizon // settings.days
        lines = read_lines(
            settings.lines or Path(__file__).with_name("feeder.csv"), settings.decimal
        )
        self.wires = RadialFeeder(lines, settings.voltage, settings.voltage_band)
        self.seats = Seats.of(
            settings.households, settings.traders, radio.sgus, self.meters.feeder, lines
        )
        self.shares = power.slot_shares(self.meters.intervals, settings.slots)
        self.outbox = np.zeros((radio.neighbourhoods * radio.sgus, 2), bool)  # an order, a reading
        traders = np.concatenate(list(self.seats.traders.values()))
        self.outbox[self.seats.sgu[traders], 0] = settings.couplings.orders
        self.outbox[self.seats.sgu, 1] = settings.couplings.readings

        self.roles, self.fields = {}, {"attacker.plan": observations.PLAN}
        reads = ["attacker.plan"]
        for layer in self.layers.values():
            self.roles |= layer.roles
            self.fields |= layer.fields
            reads += layer.roles["attacker"].reads
        self.roles["attacker"] = attacker.role(tuple(reads))
        self.surfaces = {"lie": replace(self.market.surfaces["lie"], limits=self._lie_limits)}
        rates, own = settings.attacker, self.market.settings.attacker
        self.budget_meaning = (
            f"Each day the attacker divides its budget. A unit buys a lie of {own.lie:g} kWh in "
            f"every slot, or a loss of {own.loss:g} on orders, or hiding {rates.theft:.0%} of its "
            f"bill, or {rates.radio:g} radio tokens a stage."
        )
        feeder = f"from {settings.lines.name}" if settings.lines else "invented"
        self.provenance = (
            f"{self.meters.provenance} {self.market.provenance} Other radio traffic is synthetic, "
            f"and the feeder's lines are {feeder}."
        )

    @property
    def defenders(self) -> list[str]:
        return ["buyer", "seller", "detector", "scheduler"]

    @property
    def stake(self) -> Stake:
        return Stake(("honest", "utility"), "an honest household's cost", "adds", "to")

    @property
    def footprint(self) -> int:
        return self.spectrum.footprint

    def decisions(self, role: str) -> int:
        if role in ("buyer", "seller", "attacker"):
            return self.settings.days * self.market.decisions(role)
        return (self.spectrum if role == "scheduler" else self.meters).decisions(role)

    def readable(self, role: str) -> Sequence[str]:
        return self.meters.readable(role) if role == "detector" else self.roles[role].reads

    def warnings(self) -> list[str]:
        found = self.spectrum.warnings(self.outbox.sum(axis=1) / self.settings.stages)
        hours = 24 / self.meters.intervals
        kw = self.seats.by_bus(
            np.full((1, self.settings.households), self.meters.homes.usual / hours)
        )
        if self.settings.couplings.wires and self.wires.violated(self.wires.flow(kw, 0 * kw)).any():
            found.append(
                "The households' mean load alone breaks the feeder's limits. Check its units."
            )
        return found

    def record(self) -> Arrays:
        return {"fitted_on": self.meters.record()["fitted_on"]}

    def overlap(self, env: Mapping[str, Any], record: Arrays) -> str | None:
        if "fitted_on" in record and (reason := self.meters.overlap(env, record)):
            return reason
        if env["name"] == "grid":
            env = MarketSettings(**env["market"], charging=env["charging"]).model_dump()
        return self.market.overlap(env, record) if "charging" in env else None

    def reset(self, draws: Draws, budget: Floats, split: Split) -> State:
        settings, count = self.settings, len(budget)
        homes = count, settings.households
        state: State = {
            "step": 0,
            "split": split,
            "budget": budget,
            "meters": self.meters.reset(draws.stream("reset"), np.zeros(count), split),
            "spectrum": self.spectrum.reset(draws.stream("reset"), np.zeros(count), split),
            "books": {name: np.zeros(homes) for name in (*settlement.HOUSEHOLDS, "hidden_today")}
            | {name: np.zeros(count) for name in settlement.TOTALS},
            "log": np.zeros((count, settings.days, settings.slots, len(power.LOG))),
            **{name: np.zeros((*homes, settings.slots)) for name in ("reading_tickets", "bought")},
            **{name: np.zeros(homes) for name in ("suspended_until", "sent", "hidden")},
            **{name: np.zeros((count, len(MEANS))) for name in ("division", "spent")},
            **{name: np.zeros(count) for name in ("stale", "suspensions")},
        }
        self._prepare(state, draws)
        return state

    def observe(self, state: State) -> Arrays:
        return observations.observe(self, state, Moment.at(state["step"], self.settings))

    def step(self, state: State, actions: Arrays, acting: Arrays, draws: Draws) -> Arrays:
        now, books = Moment.at(state["step"], self.settings), state["books"]
        steps = now.layer_steps(self.settings)
        closes = now.verdict or now.stage == self.settings.stages - 1
        before = self._attackers_score(books) if closes else 0.0
        rewards: Arrays = {role: np.zeros(acting[role].shape) for role in self.roles}
        if now.verdict:
            rewards["detector"] = self._judge(
                state, now, actions, acting, draws.stream(steps["meters"])
            )
        else:
            if now.opens_slot:
                self._take_decisions(state, now, actions, acting, draws)
            radio = {**actions, "attacker": state["radio_move"]}, {**acting, "attacker": True}
            sent = self.spectrum.step(state["spectrum"], *radio, draws.stream(steps["spectrum"]))  # type: ignore[arg-type]
            rewards["scheduler"] = sent["scheduler"]
            if closes:
                state["sent"] = self.seats.from_radio(self.spectrum.delivered(state["spectrum"]))
                traded = power.close_slot(
                    self, state, now, _market_day(draws, now).stream(now.slot)
                )
                rewards |= {side: traded[side] for side in ("buyer", "seller")}
        if closes:
            rewards["attacker"] = (self._attackers_score(books) - before)[:, None]
        state["step"] += 1
        self._prepare(state, draws)
        return rewards

    def _attackers_score(self, books: Arrays) -> Floats:
        net = books["worth"] - books["paid"]
        return net[:, 0] if self.settings.attacker.aim == "profit" else -net[:, 1:].sum(axis=1)

    def _prepare(self, state: State, world: Draws) -> None:
        """What the coming step begins with."""
        now, couplings = Moment.at(state["step"], self.settings), self.settings.couplings
        if now.opens_day:
            draws = _market_day(world, now).stream("reset")
            state["market"] = self.market.reset(draws, state["budget"], state["split"])
        if now.verdict:
            self._read_feeders(state, now.day)
        if now.opens_day or now.verdict:
            noise = world.stream("register", now.day)
            state["seen_meters"] = observations.detector_view(self, state, now, noise)
        if now.opens_slot:
            state["seen_market"] = observations.market_view(self, state, now)
            if couplings.orders or couplings.readings:
                tickets = self.seats.from_radio(self.spectrum.post(state["spectrum"], self.outbox))
                state["order_ticket"] = tickets[..., 0]
                state["reading_tickets"][..., now.slot] = tickets[..., 1]

    def _take_decisions(
        self, state: State, now: Moment, actions: Arrays, acting: Arrays, world: Draws
    ) -> None:
        chosen = actions["attacker"] * acting["attacker"][..., None]
        choice, rates = Choice(*np.moveaxis(chosen, 2, 0)), self.settings.attacker
        if now.opens_day:
            state["division"] = DIVISIONS[choice.division[:, 0]] * (state["budget"] > 0)[:, None]
            state["spent"] = state["spent"] + state["division"]
            lie, orders, theft, radio = state["division"].T * state["budget"]
            state["market"] |= {"lie_budget": lie, "loss_budget": orders}
            state["meters"]["budget"] = np.minimum(theft * rates.theft, 1)
            state["spectrum"]["budget"] = np.minimum(radio * rates.radio, 1)
            report = {"attacker": choice.report(state["meters"]["budget"])}
            self.meters.step(state["meters"], report, acting, world.stream(2 * now.day))
            power.plan_day(self, state, now.day)
        state["orders"] = {**actions, "attacker": choice.trade(state["division"])}
        state["ordering"], state["radio_move"] = acting, choice.transmit()

    def _read_feeders(self, state: State, day: int) -> None:
        """Add the day's line losses and hidden EV energy to what the feeders' meters show."""
        history, fleet = self.meters.settings.history, state["meters"]
        fleet["supplied"] = supplied = fleet["supplied"].copy()
        if day == 0 and self.settings.couplings.wires:  # the days before had the first's losses
            lost = state["log"][:, 0, :, power.LOG.index("losses_kwh")].sum(axis=1)
            share = lost / np.maximum(supplied[:, :, history].sum(axis=1), 1e-9)
            supplied[:, :, :history] *= 1 + share[:, None, None]
        supplied[:, :, history + day] += state["feeder_extra"]

    def _judge(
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

    def _lie_limits(self, state: State) -> tuple[Floats, Floats]:
        low, high = self.market.surfaces["lie"].limits(state["market"])
        published = Moment.at(state["step"], self.settings).opens_slot
        return low * published, high * published

    def metrics(self, state: State) -> Metrics:
        return grid_metrics(self, state)

    def tampered(self, state: State) -> Bools:
        if Moment.at(state["step"], self.settings).verdict:
            return self.meters.tampered(state["meters"])
        return self.market.tampered(state["market"]) | self.spectrum.tampered(state["spectrum"])

    def draw_episode(self, figure: Figure, plays: Mapping[str, list[Arrays]]) -> None:
        from marl_grid.envs.grid.figures import draw_day

        draw_day(figure, {label: states[-1]["log"][0, 0] for label, states in plays.items()})

    def charts(self, results: Figures) -> list[Chart]:
        from marl_grid.envs.grid.figures import attack_charts

        return attack_charts(results)


def _market_day(world: Draws, now: Moment) -> Draws:
    """Each day is an episode of the market. The first is the one that it would play alone."""
    return world.stream("day", now.day) if now.day else world
