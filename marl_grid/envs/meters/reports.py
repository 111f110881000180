"""How a day's reports come about, and go into the state."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from marl_grid.core.arrays import Array, Arrays, Floats, Ints
from marl_grid.core.draws import Draws
from marl_grid.envs.meters import theft
from marl_grid.envs.meters.days import rounded, statistics
from marl_grid.envs.meters.households import Households
from marl_grid.envs.meters.settings import MeterSettings


@dataclass(frozen=True)
class Reports:
    settings: MeterSettings
    homes: Households
    attackers: Ints  # seats in the fleet
    thieves: Ints
    neighbours: Ints  # whose report each attacker can raise. Without tricks there are none.
    prices: Floats  # per kWh, in each interval

    @property
    def intervals(self) -> int:
        return len(self.prices)

    @cached_property
    def rewritten(self) -> Ints:
        """The seats whose reports attackers can change."""
        return np.concatenate([self.attackers, self.neighbours])

    @cached_property
    def _bills(self) -> Floats:
        return np.einsum("di,i", self.homes.kwh, self.prices)

    def collect(
        self, state: Arrays, day: int, actions: Arrays, acting: Arrays, draws: Draws
    ) -> None:
        homes, history = self.homes, self.settings.history
        rows = state["first"] + history + day
        state["reported"], state["missing"] = homes.kwh.take(rows, axis=0), homes.missing[rows]
        state["kwh"][:, day], state["bill"][:, day] = homes.total[rows], self._bills[rows]
        state["tampered"][:, day] = state["labelled"]
        if len(self.thieves):
            beta = state["beta"][:, self.thieves, None]
            stolen = rounded(beta * state["reported"][:, self.thieves], homes.resolution)
            self.file(state, day, self.thieves, stolen)
        if len(self.neighbours):
            state["cover"] = theft.cover_of(actions["attacker"] * acting["attacker"])
        if len(self.attackers) and (moves := actions["attacker"] * acting["attacker"]).any():
            past = rows[:, self.attackers, None] - np.arange(history + 1)
            budget = np.broadcast_to(state["budget"][:, None], moves.shape)
            uniforms = draws.stream("lots").uniform(moves.shape[1], self.intervals)
            forged = self._forge(
                state, moves, past[..., 0], past, state["beta"][:, self.attackers], uniforms, budget
            )
            self.file_attackers(state, day, forged)
            if day == 0 and history and state["veteran"].any():
                self._backdate(state, moves, past, draws)
        self.total_feeders(state, day)

    def _forge(
        self,
        state: Arrays,
        moves: Ints,
        rows: Ints,
        past: Ints,
        beta: Floats,
        uniforms: Floats,
        budget: Floats,
    ) -> Floats:
        homes = self.homes
        library = list(homes.libraries.values())[state["pool"][0]]
        archive = theft.Archive(homes.kwh, homes.statistics[:, 0], library)
        kwh, count = homes.kwh.take(rows.ravel(), axis=0), rows.size
        forged = theft.forge(
            moves.ravel(),
            kwh,
            beta.ravel(),
            uniforms.reshape(count, -1),
            past.reshape(count, -1),
            archive,
        )
        report = theft.allowed(forged, kwh, budget.ravel(), self.prices, homes.resolution)
        return report.reshape(*rows.shape, -1)

    def _backdate(self, state: Arrays, moves: Ints, past: Ints, draws: Draws) -> None:
        """A veteran has done on every earlier day what it does on the first."""
        history, veteran = self.settings.history, state["veteran"]
        episode, thief = np.nonzero(veteran)
        uniforms = draws.stream("earlier").uniform(moves.shape[1], history, self.intervals)[veteran]
        rows = past[veteran][:, :0:-1]
        own: tuple[Any, ...] = moves, past, state["beta"][:, self.attackers]
        daily, known, beta, budget = (
            np.repeat(values[:, None], history, axis=1)
            for values in (*(part[veteran] for part in own), state["budget"][episode])
        )
        forged = self._forge(state, daily, rows, known, beta, uniforms, budget)
        place, kwh = thief, self.homes.kwh  # among `rewritten`
        earlier = state["first"][:, self.rewritten, None] + np.arange(history)
        if len(self.neighbours):
            beside, cover = thief + len(self.attackers), state["cover"][veteran][:, None]
            true, hidden = kwh[earlier[episode, beside]], kwh[rows] - forged
            forged = np.vstack([forged, theft.framed(true, hidden, cover, self.homes.resolution)])
            episode, place = np.tile(episode, 2), np.concatenate([thief, beside])
        state["history"] = state["history"].copy()  # the first observation shares the old one
        state["history"][episode, self.rewritten[place], :history] = statistics(forged)
        if self.settings.evidence != "daily":
            state["backdated"] = kwh.take(earlier, axis=0)
            state["backdated"][episode, place] = forged

    def file_attackers(self, state: Arrays, day: int, report: Floats) -> None:
        """File the attackers' reports, and those of the neighbours whom they frame."""
        self.file(state, day, self.attackers, report)
        if not len(seats := self.neighbours):
            return
        today, homes = self.settings.history + day, self.homes
        own, true = (homes.kwh[state["first"][:, s] + today] for s in (self.attackers, seats))
        raised = theft.framed(true, own - report, state["cover"], homes.resolution)
        state["reported"][:, seats], state["history"][:, seats, today] = raised, statistics(raised)
        state["framed"][:, day] = framed = (raised != true).any(axis=2)
        state["tampered"][:, day, seats] = framed | state["labelled"][:, seats]

    def traced(self, state: Arrays, name: str, days: int | slice) -> Array:
        """The attackers' `inspected` or `suspicion`. A framed neighbour leads to the thief, so
        the higher of the two counts."""
        record = state[name][:, days]
        if not len(self.neighbours):
            return record[..., self.attackers]
        beside = record[..., self.neighbours] * state["framed"][:, days]
        return np.maximum(record[..., self.attackers], beside)

    def file(self, state: Arrays, day: int, seats: Ints, report: Floats) -> None:
        """Put these meters' reports in place of their true readings."""
        today = self.settings.history + day
        hidden = self.homes.kwh.take(state["first"][:, seats] + today, axis=0) - report
        state["reported"][:, seats] = report
        state["history"][:, seats, today] = statistics(report)
        state["tampered"][:, day, seats] = hidden.any(axis=2) | state["labelled"][:, seats]
        state["hidden_kwh"][:, day, seats] = hidden.sum(axis=2)
        state["hidden_money"][:, day, seats] = hidden @ self.prices

    def total_feeders(self, state: Arrays, day: int) -> None:
        history = self.settings.history
        # Only the first day's reports can change the past.
        fresh = slice(history + day if day else 0, history + day + 1)
        means = state["history"][:, :, fresh, 0].astype(float)
        totals = self._as_mapped(means, state.get("mapped")) * self.intervals
        state["feeder_totals"] = state.get("feeder_totals", np.zeros(state["supplied"].shape))
        state["feeder_totals"][:, :, fresh] = totals
        state["feeder_reported"] = state["feeder_totals"][:, :, day : day + history + 1].copy()

    def lose(self, state: Arrays, day: int, gaps: Floats) -> None:
        """These shares of the day's readings never arrived. The day before's mean stands in."""
        today, lost = self.settings.history + day, gaps.any(axis=2)
        usual = state["history"][:, :, today - 1, :1][lost] if today else 0
        state["reported"] = reported = state["reported"].copy()
        reported[lost] = (reported[lost] + gaps[lost] * (usual - reported[lost])).clip(min=0)
        state["missing"] = np.maximum(state["missing"], gaps.mean(axis=2).clip(max=1))
        state["history"][:, :, today][lost] = statistics(reported[lost])
        self.total_feeders(state, day)

    def _as_mapped(self, values: Floats, mapped: Ints | None) -> Floats:
        """Sums by the feeder that the utility believes each meter to be on."""
        if mapped is None:
            return self.by_feeder(values)
        sums = np.zeros((len(values), self.settings.feeders, values.shape[2]))
        np.add.at(sums, (np.arange(len(values))[:, None], mapped), values)
        return sums

    def by_feeder(self, values: Floats) -> Floats:
        """Sums by the feeder that supplies each meter."""
        starts = np.arange(0, self.settings.meters, self.settings.feeder_size)
        return np.add.reduceat(values, starts, axis=1)
