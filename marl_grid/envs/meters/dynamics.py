"""A day of the fleet: the meters report, and then the detector gives its verdicts."""

from functools import cached_property
from typing import Any

import numpy as np

from marl_grid.core.arrays import Arrays, Bools, Floats, Ints
from marl_grid.core.draws import Draws
from marl_grid.core.errors import InputError
from marl_grid.core.simulation import Simulation, Split
from marl_grid.envs.meters import theft
from marl_grid.envs.meters.households import load_households
from marl_grid.envs.meters.record import Record
from marl_grid.envs.meters.reports import Reports
from marl_grid.envs.meters.settings import MeterSettings


class Fleet(Simulation):
    """State arrays are (episodes, meters, ...), and records are (episodes, days, meters).

    `detector_N` watches the Nth meter. Attackers and thieves sit evenly spread among the meters.
    """

    settings: MeterSettings

    def __init__(self, settings: MeterSettings) -> None:
        self.settings, self.horizon = settings, 2 * settings.days
        self.homes = homes = load_households(settings)
        self.window, self.intervals = settings.history + settings.days, homes.kwh.shape[1]
        self.pools = homes.pools(self.window)
        self.prices = _prices(settings, self.intervals)

        seats = np.arange(settings.meters)
        self.feeder = seats // settings.feeder_size
        self.attackers = _spread(seats, settings.attacker_count)
        self.others = np.setdiff1d(seats, self.attackers)
        self.thieves = _spread(self.others, settings.thieves)
        self.neighbours = self._neighbours() if settings.attacker.tricks else seats[:0]
        self.reports = Reports(
            settings, homes, self.attackers, self.thieves, self.neighbours, self.prices
        )
        self.record = None if settings.evidence == "daily" else Record(self.reports)
        self.inspections = int(np.ceil(settings.inspections * settings.meters))

    def _neighbours(self) -> Ints:
        """An honest seat of its own for each attacker, on its feeder."""
        honest, feeder = np.setdiff1d(self.others, self.thieves), self.feeder[self.attackers]
        turn = np.arange(len(feeder)) - np.searchsorted(feeder, feeder)
        place = np.searchsorted(self.feeder[honest], feeder) + turn
        if (place >= np.searchsorted(self.feeder[honest], feeder, "right")).any():
            raise InputError(
                "env.attacker.tricks: each attacker needs an honest neighbour of its own on its "
                "feeder. Lower env.attackers, or raise env.feeder_size."
            )
        return honest[place]

    @property
    def footprint(self) -> int:
        return max(super().footprint, self.record.footprint if self.record else 0)

    def reset(self, draws: Draws, budget: Floats, split: Split) -> Arrays:
        settings, homes, episodes = self.settings, self.homes, len(budget)
        pool = "attacker" if (split, settings.train_on) == ("train", "attacker") else split
        first = homes.draw(self.pools[pool], self.feeder, self.window, draws)
        rows = first[..., None] + np.arange(self.window)
        consumed = self.reports.by_feeder(homes.consumed[rows])
        noise = settings.feeder_noise * draws.stream("losses").normal(*consumed.shape[1:])
        meter_days, thief_days = (
            (episodes, settings.days, n) for n in (settings.meters, len(self.attackers))
        )
        state: Arrays = {
            "turn": np.zeros(episodes, np.int64),
            "budget": budget,
            "pool": np.full(episodes, list(self.pools).index(pool)),
            "first": first,
            "labelled": homes.labels[homes.home[first]] == 1,
            "veteran": draws.stream("veteran").uniform(len(self.attackers))
            < settings.attacker.veterans,
            # One for the episode: a factor that changed daily would give a thief away.
            "beta": theft.betas(draws.stream("beta"), settings.meters),
            # Days that are yet to be reported hold the truth here, and are never shown.
            "history": homes.statistics.take(rows, axis=0),
            "supplied": consumed * np.maximum(1 + settings.losses + noise, 0),
            "reported": np.zeros((*first.shape, self.intervals), np.float32),
            "missing": np.zeros(first.shape, np.float32),
            "suspicion": np.zeros(meter_days),
            **{name: np.zeros(meter_days, bool) for name in ("tampered", "inspected")},
            **{
                name: np.zeros(meter_days) for name in ("kwh", "bill", "hidden_kwh", "hidden_money")
            },
            "substitute": np.full(thief_days, np.nan),
        }
        state["feeder_reported"] = np.zeros((*consumed.shape[:2], settings.history + 1))
        if len(self.neighbours):
            state["framed"] = np.zeros(thief_days, bool)  # whether each one's neighbour is
        if share := settings.changes.wrong_feeder:
            wrong = draws.stream("misfiled").uniform(settings.meters) < share
            further = 1 + draws.stream("mapped").integers(settings.feeders - 1, settings.meters)
            state["mapped"] = (self.feeder + wrong * further) % settings.feeders
        if self.record:
            state |= self.record.reset(rows, draws.stream("record"))
        return state

    def step(self, state: Arrays, actions: Arrays, acting: Arrays, draws: Draws) -> Arrays:
        day, judging = divmod(int(state["turn"][0]), 2)
        rewards = {role: np.zeros(acting[role].shape) for role in self.roles}
        if judging:
            rewards |= self._judge(state, day, actions, acting["detector"], draws)
            state.pop("backdated", None)  # only the first verdict's record has those days
        else:
            self.reports.collect(state, day, actions, acting, draws)
        state["turn"] = state["turn"] + 1
        return rewards

    def _judge(
        self, state: Arrays, day: int, actions: Arrays, acting: Bools, draws: Draws
    ) -> Arrays:
        settings = self.settings
        state["suspicion"][:, day] = suspicion = actions["detector"] * acting
        flagged = inspected = suspicion > 0.5
        if flagged.sum(axis=1).max() > self.inspections:
            order = np.lexsort((draws.stream("ties").uniform(settings.meters), -suspicion))
            inspected = flagged & (order.argsort(axis=1) < self.inspections)
        state["inspected"][:, day] = inspected
        tampered = state["tampered"][:, day]
        rewards = {"detector": 1.0 * (flagged == tampered)}
        if len(self.attackers):
            caught = self.reports.traced(state, "inspected", day)
            forged = tampered[:, self.attackers]
            if "substitute" in actions:
                state["substitute"][:, day] = actions["substitute"][:, self.attackers] > 0.5
            if settings.attacker.aim == "evasion":
                rewards["attacker"] = 1.0 * (forged & ~caught)
            else:
                loot = state["hidden_money"][:, day, self.attackers]
                rewards["attacker"] = np.where(caught, -settings.fine * forged, loot)
            if settings.attacker.collude:
                rewards["attacker"] = rewards["attacker"] @ self._sharing
            state["earned"] = state.get("earned", 0.0) + rewards["attacker"]
        return rewards

    @cached_property
    def _sharing(self) -> Any:
        """Turns the thieves' rewards into their feeders' means."""
        from scipy.sparse import csr_array

        feeder, thieves = self.feeder[self.attackers], np.arange(len(self.attackers))
        member = csr_array((np.bincount(feeder)[feeder] ** -0.5, (thieves, feeder)))
        return member @ member.T


def _spread(seats: Ints, count: int) -> Ints:
    return seats[np.arange(count) * len(seats) // max(count, 1)]


def _prices(settings: MeterSettings, intervals: int) -> Floats:
    """Per kWh in each interval. Time of use halves it until 7:00, and doubles it 16:00 to 20:00."""
    factor = np.ones(24 * 60)
    if settings.tariff == "time_of_use":
        factor[: 7 * 60], factor[16 * 60 : 20 * 60] = 0.5, 2.0
    return settings.price * factor.reshape(intervals, -1).mean(axis=1)
