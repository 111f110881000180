"""A scheduler's filters. They see claims, audits and occupancy, but no SGU's buffer."""

from collections.abc import Mapping

import numpy as np
from pydantic import Field

from marl_grid.core.arrays import Array, Arrays, Bools, Floats, Ints
from marl_grid.core.draws import Draws
from marl_grid.core.filter import Examples, Filter, Filtered
from marl_grid.core.jit import compiled
from marl_grid.envs.spectrum.observations import offer
from marl_grid.envs.spectrum.queues import EMERGENCIES
from marl_grid.envs.spectrum.simulation import Spectrum

_MIDWAY, _SPELLS, _SHARE, _CONFIRMED = range(4)  # a channel's record


def _ignore_emergencies(observations: Arrays, distrusted: Bools, state: Arrays) -> Filtered:
    sgus = observations["scheduler.sgus"].copy()
    return Filtered({"scheduler.sgus": sgus}, {"scheduler": _clear(sgus, distrusted)}, state)


@compiled
def _clear(sgus: Floats, distrusted: Bools) -> Bools:
    flagged = np.zeros(sgus.shape[:2], np.bool_)
    for e, k, m in np.ndindex(distrusted.shape):
        if distrusted[e, k, m] and sgus[e, k, m, EMERGENCIES] > 0:
            sgus[e, k, m, EMERGENCIES], flagged[e, k] = 0, True
    return flagged


class RateLimit(Filter):
    """A token bucket per SGU. Each stage in which its emergency counts takes one token."""

    rate: float = Field(0.05, ge=0, le=1)  # tokens a stage
    burst: float = Field(9.0, ge=1)

    def __call__(self, observations: Arrays, state: Mapping[str, Array], draws: Draws) -> Filtered:
        claims = observations["scheduler.sgus"][..., EMERGENCIES] > 0
        tokens = np.minimum(state.get("tokens", self.burst) + self.rate, self.burst)
        empty = np.full(claims.shape, tokens < 1)
        return _ignore_emergencies(observations, empty, {"tokens": tokens - (claims & ~empty)})


class Reputation(Filter):
    """Ignores the emergencies of an SGU whose recent ones were found to be false."""

    memory: float = Field(0.7, gt=0, lt=1)  # the share of the score that an audit leaves
    recovery: float = Field(0.002, ge=0, le=1)  # the share of the gap to 1 that a stage closes
    threshold: float = Field(0.5, gt=0, lt=1)

    def __call__(self, observations: Arrays, state: Mapping[str, Array], draws: Draws) -> Filtered:
        audit = observations["scheduler.audit"]
        before = state["score"] if state else np.ones(audit.shape)
        score = _score(before, audit, self.memory, self.recovery)
        return _ignore_emergencies(observations, score < self.threshold, {"score": score})


@compiled
def _score(before: Floats, audit: Ints, memory: float, recovery: float) -> Floats:
    score = before + recovery * (1 - before)
    for at in np.ndindex(audit.shape):
        if audit[at]:
            score[at] = memory * before[at] + (1 - memory) * (audit[at] > 0)
    return score


class Occupancy(Filter):
    """Treats a channel as free while its occupancy is more than primary users can explain.

    They stay for whole holding times. Other spells count against a channel, and so does time
    occupied beyond the usual share. Where it is wrong, the scheduler pays for interference once,
    and then believes the rest of that holding time.
    """

    memory: int = Field(200, ge=2)  # stages
    odd_spells: float = Field(6.0, gt=0)  # tolerated within the memory
    deviations: float = Field(3.0, gt=0)  # of the share occupied

    def fit(self, simulation: Spectrum, examples: Examples, seed: int) -> Arrays:
        settings = simulation.settings
        usual, hold = 1 - settings.idle_share, settings.primary_stages
        # The standard deviation of a moving average over on-off spells of this kind.
        noise = (1 - usual) * np.sqrt(usual * hold / (2 * self.memory))
        found = usual, usual + self.deviations * noise, hold, settings.decide == "always"
        return dict(zip(("usual", "most", "hold", "always"), map(np.array, found), strict=True))

    def __call__(self, observations: Arrays, state: Mapping[str, Array], draws: Draws) -> Filtered:
        held, weights = observations["channel.held"], self.weights
        record = (
            state["record"] if state else np.full((*held.shape, 4), [0, 0, weights["usual"], 0])
        )
        terms = int(weights["hold"]), 1 - 1 / self.memory, self.odd_spells, float(weights["most"])
        record, believed, flagged = _doubt(record, held, observations["channel.collided"], *terms)
        sgus, first = observations["scheduler.sgus"], observations["scheduler.first"]
        return Filtered(
            {"channel.held": believed, **offer(sgus, believed, first, bool(weights["always"]))},
            {"scheduler": flagged},
            {"record": record},
        )


@compiled
def _doubt(
    before: Floats, ages: Ints, collided: Bools, hold: int, keep: float, spells: float, share: float
) -> tuple[Floats, Ints, Bools]:
    """`spells` and `share` are the most that it tolerates."""
    record, believed = np.empty_like(before), np.empty_like(ages)
    flagged = np.zeros((len(ages), 1), np.bool_)
    for e, c in np.ndindex(ages.shape):
        held = ages[e, c]
        odd = held == 0 and before[e, c, _MIDWAY] > 0
        record[e, c, _MIDWAY] = held % hold > 0
        record[e, c, _SPELLS] = keep * before[e, c, _SPELLS] + odd
        record[e, c, _SHARE] = keep * before[e, c, _SHARE] + (1 - keep) * (held > 0)
        known = before[e, c, _CONFIRMED] > 0 or collided[e, c]
        record[e, c, _CONFIRMED] = confirmed = known and held > 0 and (held - 1) % hold > 0
        # An impostor's short bursts are told from a primary user by the second stage.
        bursting = record[e, c, _SPELLS] > spells and held == 1
        doubted = (bursting or record[e, c, _SHARE] > share) and held > 0 and not confirmed
        believed[e, c] = held * (not doubted)
        flagged[e, 0] |= doubted
    return record, believed, flagged
