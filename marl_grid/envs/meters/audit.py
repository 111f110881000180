"""A user's meter-days, put through a saved detector and its filters."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from marl_grid.core.arrays import Arrays, Bools, Floats, Ints
from marl_grid.core.draws import Draws
from marl_grid.core.filter import FilterChain
from marl_grid.core.knowledge import Knowledge
from marl_grid.core.player import Player, confidence
from marl_grid.data.readings import Readings
from marl_grid.envs.meters.balances import usual_losses
from marl_grid.envs.meters.days import dead_days, statistics, usable_days
from marl_grid.envs.meters.observations import KNOWN_BY
from marl_grid.envs.meters.screen import Screen

_BLOCK = 8192  # meter-days
LEAST_FEEDER_DAYS = 10  # to learn the usual losses from


class Feeders(NamedTuple):
    of_meter: Ints  # -1 where a meter has none
    keys: Ints  # of each feeder-day, sorted
    supplied: Floats  # kWh
    reported: Floats  # NaN where one of its meters has no usable day

    @property
    def live(self) -> Bools:
        """The feeder-days that losses can be measured on."""
        return (self.supplied > 0) & (self.reported > 0)

    def window(self, keys: Ints, history: int) -> Arrays:
        """The observations of these feeder-days and the days before them."""
        wanted = keys[:, None] - np.arange(history, -1, -1)
        places = np.minimum(np.searchsorted(self.keys, wanted), len(self.keys) - 1)
        known = self.keys[places] == wanted
        parts = {"feeder.supplied": self.supplied, "feeder.reported": self.reported}
        return {name: np.where(known, kwh[places], np.nan)[None] for name, kwh in parts.items()}


def _key(feeder: Ints, date: Ints) -> Ints:
    return feeder.astype(np.int64) * 2**32 + date


class Audit:
    """Arrays have a row for each usable meter-day, sorted by meter and date."""

    suspicion: Floats  # NaN where a day wasn't scored
    flagged_by: Ints  # the first filter that flagged it, or after all of them, the detector

    def __init__(self, readings: Readings, history: int) -> None:
        self.readings, self.history = readings, history
        rows, self.kwh, self.missing = usable_days(readings)
        self.meter, self.date = readings.meter[rows], readings.day[rows].astype(np.int64)
        self.statistics, self.total = statistics(self.kwh), self.kwh.sum(axis=1, dtype=float)
        self.dead = dead_days(self.kwh, self.total)
        earlier = np.arange(len(rows)) - np.searchsorted(self.meter, self.meter)
        self.scored = (earlier >= history) & ~self.dead
        self.suspicion = np.full(len(rows), np.nan)

    def feeders(self, of_meter: Mapping[str, str], supply: Readings) -> Feeders:
        places = {name: place for place, name in enumerate(supply.ids.tolist())}
        feeder = np.array([places.get(of_meter.get(name), -1) for name in self.readings.ids])
        # A mapped meter without readings would otherwise look like stolen energy.
        mapped = np.bincount(
            [places[f] for f in of_meter.values() if f in places], minlength=len(places)
        )
        keys = _key(supply.meter, supply.day.astype(np.int64))
        own = _key(feeder[self.meter], self.date)
        found = np.minimum(np.searchsorted(keys, own), len(keys) - 1)
        met = keys[found] == own
        reported = np.bincount(found[met], self.total[met], len(keys))
        complete = np.bincount(found[met], minlength=len(keys)) == mapped[supply.meter]
        supplied = supply.kwh.sum(axis=1, dtype=float)
        complete &= mapped[supply.meter] > 0
        return Feeders(feeder, keys, supplied, np.where(complete, reported, np.nan))

    def judge_dead_days(self, feeders: Feeders) -> Feeders:
        """Flag the spells of dead days whose energy the feeder still supplies.

        That energy counts as reported in the result, so that no neighbour is blamed for it.
        """
        days = self._feeder_days(feeders)
        known = days[~days["dead"]].groupby("meter").size().loc[lambda n: n >= LEAST_FEEDER_DAYS]
        past = days["meter"].isin(known.index)
        # Meters with a past go first: their timing and usual use tie a gap to them.
        feeders = self._blame(_against_own_past(days[past]), feeders)
        healthy = feeders.live
        healthy[days.loc[days["dead"] & ~past, "place"]] = False
        if healthy.sum() < LEAST_FEEDER_DAYS:
            return feeders
        losses = usual_losses(feeders.supplied[healthy], feeders.reported[healthy])
        return self._blame(_against_others(days[days["dead"] & ~past], feeders, losses), feeders)

    def _feeder_days(self, feeders: Feeders) -> pd.DataFrame:
        """The days of meters that have a dead one, where their feeder's balance is known."""
        rows = np.flatnonzero(np.isin(self.meter, self.meter[self.dead]))
        meter, dead = self.meter[rows], self.dead[rows]
        keys = _key(feeders.of_meter[meter], self.date[rows])
        place = np.minimum(np.searchsorted(feeders.keys, keys), len(feeders.keys) - 1)
        days = pd.DataFrame(
            {
                "meter": meter,
                "dead": dead,
                "spell": (np.diff(2 * meter + dead, prepend=-1) != 0).cumsum(),
                "kwh": self.total[rows],
                "place": place,
                "supplied": feeders.supplied[place],
                "reported": feeders.reported[place],
            },
            index=rows,
        )
        return days[(feeders.keys[place] == keys) & (days["supplied"] > 0)].dropna()

    def _blame(self, days: pd.DataFrame, feeders: Feeders) -> Feeders:
        """Dead meters of one feeder share its `gap`, each up to its `claim`."""
        days = days[days["margin"] > 0]
        share = days["gap"] / days.groupby("place")["claim"].transform("sum")
        rows, kwh = days.index.to_numpy(), (days["claim"] * share.clip(upper=1)).to_numpy()
        self.scored[rows] = True
        self.suspicion[rows] = confidence(days["margin"].to_numpy())
        found = np.bincount(days["place"], kwh, len(feeders.keys))
        return feeders._replace(reported=feeders.reported + found)

    def run(self, filters: list[Screen], detector: Player | None, feeders: Feeders | None) -> None:
        """Without a `detector`, the filters' flags are the verdicts."""
        self.flagged_by = np.full(len(self.meter), len(filters))
        draws, knowledge = Draws(0, np.zeros(1, np.int64)), Knowledge(KNOWN_BY, ["detector"])
        for rows in self._blocks():
            seen = self._observe(rows, feeders)
            for place, screen in enumerate(filters):
                seen, flags, _ = FilterChain([screen], knowledge).commit(seen, draws)
                hit = rows[flags["detector"][0]] if "detector" in flags else rows[:0]
                self.flagged_by[hit] = np.minimum(self.flagged_by[hit], place)
            verdicts = detector.act(seen, draws) if detector else seen["detector.suspicion"]
            self.suspicion[rows] = verdicts[0]

    def _blocks(self) -> Iterator[Ints]:
        """Whole dates, since a feeder's homes are judged together."""
        rows = np.flatnonzero(self.scored & ~self.dead)
        rows = rows[np.argsort(self.date[rows], kind="stable")]
        cuts = np.unique(np.searchsorted(self.date[rows], self.date[rows[::_BLOCK]]))
        return (rows[first:end] for first, end in pairwise([*cuts, len(rows)]))

    def _observe(self, rows: Ints, feeders: Feeders | None) -> Arrays:
        own: Arrays = {
            "day": self.kwh[rows],
            "missing": self.missing[rows],
            "suspicion": np.zeros(len(rows)),
            "acts": np.ones(len(rows), bool),
        }
        if self.history:
            own["history"] = self.statistics.take(rows[:, None] - np.arange(self.history, 0, -1), 0)
        seen: Arrays = {"step": np.ones(1, np.int64)}
        if feeders:
            keys = _key(feeders.of_meter[self.meter[rows]], self.date[rows])
            keys, own["feeder"] = np.unique(keys, return_inverse=True)
            seen |= feeders.window(keys, self.history)
        return seen | {f"detector.{name}": values[None] for name, values in own.items()}


def _against_own_past(days: pd.DataFrame) -> pd.DataFrame:
    """Dead days, with what their feeder misses beyond its losses on the meter's live days."""
    live, dead = days[~days["dead"]], days[days["dead"]]
    ratios, meter = live["supplied"] / live["reported"], dead["meter"]
    ratio = ratios.groupby(live["meter"]).median()
    deviations = (ratios / live["meter"].map(ratio) - 1).abs().groupby(live["meter"])
    noise = meter.map(1.4826 * deviations.median()).clip(lower=1e-3) * dead["supplied"]
    daily = pd.DataFrame(
        {
            "gap": dead["supplied"] / meter.map(ratio) - dead["reported"],
            "claim": meter.map(live.groupby("meter")["kwh"].mean()) - dead["kwh"],
            "noise": noise,
        }
    ).groupby(dead["spell"])
    spell, length = daily.transform("median"), daily["gap"].transform("size")
    # The error of a difference of two medians.
    error = 1.25 * spell["noise"] * np.sqrt(1 / length + 1 / meter.map(deviations.size()))
    # Use changes with the season, but a gap far below it has another cause.
    fits = (spell["claim"] > 0) & (spell["gap"] > spell["claim"] / 4)
    return spell.assign(place=dead["place"], margin=(spell["gap"] / error - 3).where(fits, 0))


def _against_others(dead: pd.DataFrame, feeders: Feeders, losses: Arrays) -> pd.DataFrame:
    """Dead days of meters without a past, with what their feeder misses beyond others' losses."""
    gaps = dead["supplied"] / losses["ratio"] - feeders.reported[dead["place"]]
    # Feeders differ for good, so more days don't shrink this noise.
    excess = gaps / (max(float(losses["noise"]), 1e-3) * dead["supplied"])
    # A gap that opens later is a neighbour's doing, so it must be there on most days.
    margin = excess.groupby(dead["spell"]).transform("quantile", 0.25) - 3
    gap = gaps.groupby(dead["spell"]).transform("median")
    return pd.DataFrame({"place": dead["place"], "gap": gap, "claim": gap, "margin": margin})
