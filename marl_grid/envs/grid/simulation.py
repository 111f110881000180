"""The market, the meter fleet and the radio network as one grid. Their rules stay their own."""

import numpy as np

from marl_grid.core.arrays import Arrays, Floats
from marl_grid.core.draws import Draws
from marl_grid.core.presentation import Presentation
from marl_grid.core.simulation import Catalog, Data, Split, paths
from marl_grid.envs.grid import layered, observations, settlement, threat
from marl_grid.envs.grid.clock import Moment
from marl_grid.envs.grid.dynamics import LOG, Layers, State
from marl_grid.envs.grid.figures import attack_charts, draw_day
from marl_grid.envs.grid.metrics import COLUMNS, grid_metrics
from marl_grid.envs.grid.settings import GridSettings
from marl_grid.envs.grid.threat import DIVISIONS, MEANS, Choice
from marl_grid.envs.meters.simulation import Meters
from marl_grid.envs.spectrum.simulation import Spectrum


class Grid(Layers):
    settings_class = GridSettings
    catalog = Catalog(
        layered.SCRIPTS | paths(f"{__package__}.scripts", "Idle", "Saboteur"),
        layered.FILTERS | paths(f"{__package__}.filters", "TradeCheck"),
        {**Meters.catalog.networks, "scorer": Spectrum.catalog.networks["scorer"]},
        hosts=("market", "meters", "spectrum"),
    )
    own_clock, acts_on = True, Spectrum.acts_on
    observe, metrics = observations.observe, grid_metrics

    def __init__(self, settings: GridSettings) -> None:
        super().__init__(settings)
        self.roles, self.fields = {}, {"attacker.plan": observations.PLAN}
        self.known_by = observations.known_by(self)
        reads = ["attacker.plan"]
        for layer in self.layers.values():
            self.roles |= layer.roles
            self.fields |= layer.fields
            reads += layer.roles["attacker"].reads
        reads.sort(key=lambda name: name.removeprefix("attacker.") not in observations.FIRST_READS)
        self.roles["attacker"], self.threat = threat.role(tuple(reads)), threat.threat(self)
        homes, charges = self.meters.data, self.market.data
        self.data = Data(
            f"{homes.description} {charges.description} Other radio traffic is synthetic, and the "
            f"feeder's lines are {'from a file' if settings.lines else 'invented'}.",
            self.overload(),
            fitted_on=np.concatenate([homes.fitted_on, charges.fitted_on]),
            held_out=np.concatenate([homes.held_out, charges.held_out]),
        )
        day = self.horizon // settings.days
        self.presentation = Presentation(
            ("honest", "utility"), 1, COLUMNS, draw_day, ("log",), day, attack_charts
        )

    @property
    def defenders(self) -> list[str]:
        return ["buyer", "seller", "detector", "scheduler"]

    @property
    def footprint(self) -> int:
        return self.spectrum.footprint

    def decisions(self, role: str) -> int:
        if role in ("buyer", "seller", "attacker"):
            return self.settings.days * self.market.decisions(role)
        return (self.spectrum if role == "scheduler" else self.meters).decisions(role)

    def truncated(self, state: State, role: str) -> bool:
        return role not in self.market.roles  # for whom the last day ends like any other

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
            "log": np.zeros((count, settings.days, settings.slots, len(LOG))),
            **{name: np.zeros((settings.slots, *homes)) for name in ("reading_tickets", "bought")},
            **{name: np.zeros(homes) for name in ("suspended_until", "sent", "hidden")},
            **{name: np.zeros((count, len(MEANS))) for name in ("division", "spent")},
            **{name: np.zeros(count) for name in ("stale", "suspensions")},
        }
        self._prepare(state, draws)
        return state

    def step(self, state: State, actions: Arrays, acting: Arrays, draws: Draws) -> Arrays:
        now, books = Moment.at(state["step"], self.settings), state["books"]
        steps = now.layer_steps(self.settings)
        closes = now.verdict or now.stage == self.settings.stages - 1
        before = self._attackers_score(books) if closes else 0.0
        rewards: Arrays = {role: np.zeros(acting[role].shape) for role in self.roles}
        if now.verdict:
            rewards["detector"] = self.judge(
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
                traded = self.close_slot(state, now, _market_day(draws, now).stream(now.slot))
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
            self.read_feeders(state, now.day)
        if now.opens_day or now.verdict:
            noise = world.stream("register", now.day)
            state["seen_meters"] = observations.detector_view(self, state, now, noise)
        if now.opens_slot:
            state["seen_market"] = observations.market_view(self, state, now)
            if couplings.orders or couplings.readings:
                tickets = self.seats.from_radio(self.spectrum.post(state["spectrum"], self.outbox))
                state["order_ticket"] = tickets[..., 0]
                state["reading_tickets"][now.slot] = tickets[..., 1]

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
            self.plan_day(state, now.day)
        state["orders"] = {**actions, "attacker": choice.trade(state["division"])}
        state["ordering"], state["radio_move"] = acting, choice.transmit()


def _market_day(world: Draws, now: Moment) -> Draws:
    """Each day is an episode of the market. The first is the one that it would play alone."""
    return world.stream("day", now.day) if now.day else world
