"""Filters that weigh all of a meter's days together. `detect` runs the same ones on an export."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from marl_grid.core.arrays import Array, Arrays, Floats, Ints, group, prefixed
from marl_grid.core.draws import Draws
from marl_grid.core.errors import InputError
from marl_grid.core.filter import THRESHOLD_DECISIONS, Examples, Filter, Filtered
from marl_grid.core.player import confidence
from marl_grid.envs.meters.evidence import balance, change, pairs, voltage
from marl_grid.envs.meters.evidence.clues import NONE, Clue
from marl_grid.envs.meters.evidence.steps import LEAST_INTERVALS, steps, surprises

ODDS_SCALE = 4  # log odds above the threshold that give a suspicion of 0.75
_LEVELS = "daily", "intervals", "voltages"


class Combined(Filter):
    """Every clue that the operator's records allow, added up to each meter's log odds of theft."""

    sources: ClassVar[tuple[str, ...]] = "change", "balance", "voltage"
    needs: ClassVar[str] = "intervals"

    # The share of honest meters that it flags at some time in an episode, or with `per: day` the
    # share of honest days. With null, it flags where theft is likelier than not.
    false_alarms: float | None = Field(0.05, gt=0, lt=1)
    per: Literal["meter", "day"] = "meter"

    def check(self, simulation: Any, stages: Mapping[str, Mapping[str, Any]]) -> None:
        if _LEVELS.index(simulation.settings.evidence) < _LEVELS.index(self.needs):
            raise InputError(f"{self.name} needs operator: {{evidence: {self.needs}}} in its stage")
        if simulation.settings.history < change.LEAST_DAYS:
            raise InputError(f"{self.name} needs an env.history of {change.LEAST_DAYS} or more")

    def fit(self, simulation: Any, examples: Examples, seed: int) -> Arrays:
        if not self.false_alarms:
            return {"threshold": np.zeros(())}
        episodes, honest = -(-THRESHOLD_DECISIONS // simulation.decisions("detector")), []
        # Under the stage's attack, since a thief also casts suspicion on its neighbours.
        for batch in examples.in_order(episodes, attacked=True, split="validation"):
            state, odds, tampered = Arrays(), [], []
            for seen in batch:
                clues, state = self.weigh(seen, state)
                odds.append(total_odds(clues))
                tampered.append(seen["detector.tampered"])
            own = np.array(odds)[:, ~np.any(tampered, axis=0)]
            honest.append(own.max(axis=0) if self.per == "meter" else own.ravel())
        found = np.quantile(np.concatenate(honest), 1 - self.false_alarms, method="higher")
        return {"threshold": np.array(found)}

    def __call__(self, observations: Arrays, state: Mapping[str, Array], draws: Draws) -> Filtered:
        if not observations["detector.acts"].any():
            return Filtered({}, state=state)
        clues, state = self.weigh(observations, state)
        suspicion = confidence((total_odds(clues) - self.weights["threshold"]) / ODDS_SCALE)
        raised = np.maximum(suspicion, observations["detector.suspicion"])
        return Filtered({"detector.suspicion": raised}, {"detector": suspicion > 0.5}, state)

    def weigh(
        self, observations: Arrays, state: Mapping[str, Array]
    ) -> tuple[dict[str, Clue], Arrays]:
        """Add the record's new days to the state. Each clue is (episodes, meters)."""
        kwh, feeder = observations["record.kwh"], observations["detector.feeder"]
        learned, days = group("learned", dict(state)), group("days", dict(state))
        new = change.daily_levels(kwh) if "change" in self.sources else {}
        if self.sources != ("change",) and "record.supplied" in observations:
            seats = _seats(feeder, observations["record.supplied"].shape[1])
            new |= self._by_feeder(observations, seats, learned)
        days = {
            name: np.concatenate([days[name], part], axis=-2) if days else part
            for name, part in new.items()
        }
        clues: dict[str, Clue] = {}
        if "reports" in days:
            clues |= balance.balance_clues(days) | pairs.pair_clues(days)
        if "local" in days:
            clues |= voltage.voltage_clues(days, learned, total_odds(clues) if clues else NONE)
        # Whether a feeder's gap has a culprit already.
        solved = (
            np.any([c.odds > 3 for name, c in clues.items() if name != "shifted"], axis=(0, 3))
            if clues
            else False
        )
        clues = {name: _by_meter(clue, seats, feeder.shape[1]) for name, clue in clues.items()}
        if "levels" in days:
            clues |= change.change_clues(
                days, change.Streets(feeder, seats, solved) if "gap" in days else None
            )
        if "nearest" in clues:  # where the load is, and how it is hidden, are separate evidence
            support = np.clip(clues["nearest"].odds + 6, 0, 4)
            clues |= {
                n: c._replace(odds=c.odds + support)
                for n, c in clues.items()
                if n not in (*voltage.CLUES, "passed")
            }
        return clues, prefixed("learned", learned) | prefixed("days", days)

    def _by_feeder(self, observations: Arrays, seats: Ints, learned: Arrays) -> Arrays:
        kwh, supplied = _seated(observations["record.kwh"], seats), observations["record.supplied"]
        moves = steps(kwh)
        gap = balance.Gap.of(kwh, moves, (seats >= 0).sum(axis=2), supplied)
        if "losses" not in learned:
            learned["losses"] = balance.fit_losses(gap)
        found = {"gap": balance.daily_gap(gap, learned["losses"], kwh)}
        # An export may lack some of a feeder's meters altogether.
        incomplete = observations.get("feeder.incomplete", np.zeros(seats.shape[:2], bool))
        found["gap"][incomplete] = np.nan
        if supplied.shape[-1] < LEAST_INTERVALS:
            return found
        news, learned["routine"] = surprises(moves, learned.get("routine"))
        # A meter that counts only imports reads zero while its solar panels feed the street.
        news *= (kwh[..., 1:] != 0) & (kwh[..., :-1] != 0)
        rest, weight = balance.unexplained(gap, learned)
        if "balance" in self.sources:
            found |= balance.daily_sums(kwh, moves, news, rest, weight, learned)
            found |= pairs.daily_sums(kwh, moves, news, learned)
        if "voltage" in self.sources and "record.volts" in observations:
            volts = _seated(observations["record.volts"], seats)
            # The load of a home that lacks a reading would look like theft at its place.
            whole = np.isfinite(np.diff(kwh)).sum(axis=2) == gap.homes[..., None, None]
            whole &= ~incomplete[..., None, None]
            found |= voltage.daily_sums(volts, moves, news, rest * whole, weight, learned)
        return found


class PeerChange(Combined):
    """A lasting fall of all of a home's use, against its peers and the season."""

    sources = ("change",)


class IntervalBalance(Combined):
    """Reports that the energy which their feeder misses follows, interval by interval."""

    sources = ("balance",)


class Voltage(Combined):
    """A voltage that sags unlike its neighbours' when the feeder misses energy."""

    sources, needs = ("voltage",), "voltages"


def total_odds(clues: Mapping[str, Clue]) -> Floats:
    return np.logaddexp.reduce([clue.odds for clue in clues.values()])


def _seats(feeder: Ints, feeders: int) -> Ints:
    """Each feeder's meters, (episodes, feeders, homes), filled up with -1."""
    member = feeder[:, None] == np.arange(feeders)[:, None]
    order = np.argsort(~member, axis=2, kind="stable")[..., : max(member.sum(axis=2).max(), 1)]
    return np.where(np.take_along_axis(member, order, axis=2), order, -1)


def _seated(values: Floats, seats: Ints) -> Floats:
    found = values[np.arange(len(seats))[:, None, None], seats]
    found[seats < 0] = np.nan
    return found


def _by_meter(clue: Clue, seats: Ints, meters: int) -> Clue:
    # Empty seats write to one more place at the end.
    found = Clue(np.full((len(seats), meters + 1), NONE), np.zeros((len(seats), meters + 1), int))
    for into, part in zip(found, clue, strict=True):
        into[np.arange(len(seats))[:, None, None], seats] = part
    return Clue(found.odds[:, :-1], found.since[:, :-1])
