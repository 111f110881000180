"""A scheduler's filters. They see claims, audits and occupancy, but no SGU's buffer."""

from collections.abc import Mapping

import numpy as np
from pydantic import Field

from marl_grid.core.arrays import Array, Arrays
from marl_grid.core.draws import Draws
from marl_grid.core.filter import Examples, Filter, Filtered
from marl_grid.envs.spectrum.observations import offer
from marl_grid.envs.spectrum.queues import EMERGENCIES
from marl_grid.envs.spectrum.simulation import Spectrum


def _ignore_emergencies(observations: Arrays, ignored: Array, state: Arrays) -> Filtered:
    sgus = observations["scheduler.sgus"].copy()
    sgus[..., EMERGENCIES] *= ~ignored
    return Filtered({"scheduler.sgus": sgus}, {"scheduler": ignored.sum(axis=2) > 0}, state)


class RateLimit(Filter):
    """A token bucket per SGU. Each stage in which its emergency counts takes one token."""

    rate: float = Field(0.05, ge=0, le=1)  # tokens a stage
    burst: float = Field(9.0, ge=1)

    def __call__(self, observations: Arrays, state: Mapping[str, Array], draws: Draws) -> Filtered:
        claims = observations["scheduler.sgus"][..., EMERGENCIES] > 0
        tokens = np.minimum(state.get("tokens", self.burst) + self.rate, self.burst)
        ignored = claims & (tokens < 1)
        return _ignore_emergencies(observations, ignored, {"tokens": tokens - (claims & ~ignored)})


class Reputation(Filter):
    """Ignores the emergencies of an SGU whose recent ones were found to be false."""

    memory: float = Field(0.7, gt=0, lt=1)  # the share of the score that an audit leaves
    recovery: float = Field(0.002, ge=0, le=1)  # the share of the gap to 1 that a stage closes
    threshold: float = Field(0.5, gt=0, lt=1)

    def __call__(self, observations: Arrays, state: Mapping[str, Array], draws: Draws) -> Filtered:
        audit, score = observations["scheduler.audit"], state.get("score", 1.0)
        audited = self.memory * score + (1 - self.memory) * (audit > 0)
        score = np.where(audit == 0, score + self.recovery * (1 - score), audited)
        claims = observations["scheduler.sgus"][..., EMERGENCIES] > 0
        return _ignore_emergencies(
            observations, claims & (score < self.threshold), {"score": score}
        )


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
        held, weights, keep = observations["channel.held"], self.weights, 1 - 1 / self.memory
        odd = (held == 0) & (state.get("held", 0) % weights["hold"] > 0)
        spells = keep * state.get("spells", 0.0) + odd
        share = keep * state.get("share", weights["usual"]) + (1 - keep) * (held > 0)
        goes_on = (held > 0) & ((held - 1) % weights["hold"] > 0)
        confirmed = goes_on & (state.get("confirmed", False) | observations["channel.collided"])
        # An impostor's short bursts are told from a primary user by the second stage.
        bursting = (spells > self.odd_spells) & (held == 1)
        doubted = (bursting | (share > weights["most"])) & (held > 0) & ~confirmed
        believed = held * ~doubted
        sgus, first = observations["scheduler.sgus"], observations["scheduler.first"]
        return Filtered(
            {"channel.held": believed, **offer(sgus, believed, first, bool(weights["always"]))},
            {"scheduler": doubted.any(axis=1, keepdims=True)},
            {"held": held, "spells": spells, "share": share, "confirmed": confirmed},
        )
