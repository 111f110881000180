"""An attack that may strike only a few times in an episode."""

from typing import Any

import numpy as np
from pydantic import Field, PrivateAttr

from marl_grid.attacks import PERTURBATIONS
from marl_grid.attacks.objective import Objective
from marl_grid.core.arrays import Arrays, Floats
from marl_grid.core.draws import Draws
from marl_grid.core.errors import InputError
from marl_grid.core.perturbation import Perturbation, Target
from marl_grid.core.settings import Spec, build
from marl_grid.core.threat import Surface


class Timed(Perturbation):
    """Strikes when the victims care most about their choice (after Lin et al., 2017).

    It can't see ahead. From a rehearsal without attack, it knows how many later steps usually
    matter more than this one, and strikes if those are fewer than the strikes that it has left.
    """

    needs_network = True

    attack: Spec = {"name": "pgd"}
    moments: int = Field(3, ge=1)
    _attack: Perturbation = PrivateAttr()

    def model_post_init(self, _: Any) -> None:
        if self.attack.keys() & {"surface", "substitute"}:
            raise InputError("surface and substitute go beside attack, not under it")
        spec = {**self.attack, "surface": self.surface}
        self._attack = build(spec, Perturbation, PERTURBATIONS, "attack")

    def __call__(
        self,
        observations: Arrays,
        surface: Surface,
        limits: tuple[Floats, Floats],
        victim: Target,
        draws: Draws,
    ) -> Floats:
        (low, high), memory = limits, victim.memory
        if not memory:
            memory["usual"] = _rehearse(surface, victim)
            memory["left"] = np.full(low.shape[:2], self.moments)
        now = _rise(_certainty(observations, surface, limits, victim, draws), memory)
        left = memory["left"]
        later = memory["usual"][int(observations["step"][0]) + 1 :]
        known = np.sort(later[np.isfinite(later)])
        better = (len(known) - np.searchsorted(known, now, "right")) / memory["usual"].shape[1]
        strikes = np.isfinite(now) & (better < left)
        left -= strikes
        if not strikes.any():
            return np.zeros(low.shape)
        narrowed = low * strikes[..., None], high * strikes[..., None]
        return np.clip(self._attack(observations, surface, narrowed, victim, draws), *narrowed)


def _certainty(
    seen: Arrays, surface: Surface, limits: tuple[Floats, Floats], victim: Target, draws: Draws
) -> Floats:
    """NaN where there is nobody to sway."""
    aim = Objective(seen, surface, limits, victim, draws, samples=1)
    able = aim.acting if limits[0].shape[1] > 1 else aim.acting.any(axis=1, keepdims=True)
    return np.where(able, aim.certainty() if aim.model else np.nan, np.nan)


def _rise(certainty: Floats, memory: Arrays) -> Floats:
    """Above the episode's mean so far, since some episodes are clearer than others throughout."""
    memory["sum"] = memory.get("sum", 0.0) + np.nan_to_num(certainty)
    memory["count"] = memory.get("count", 0) + np.isfinite(certainty)
    return certainty - memory["sum"] / np.maximum(memory["count"], 1)


def _rehearse(surface: Surface, victim: Target) -> Floats:
    """The rise in each step, with a column for each set of levers that was ever in play."""
    play, steps = victim.rehearsal(), {}
    while not play.done:
        low, high = surface.limits(play.state)
        if low.any() or high.any():
            own = play.target(surface.role)
            certainty = _certainty(play.sent, surface, (low, high), own, play.draws)
            steps[play.step] = _rise(certainty, own.memory).ravel()
        play.play_step()
    usual = np.full((play.simulation.horizon, max(map(len, steps.values()), default=1)), np.nan)
    for step, values in steps.items():
        usual[step] = values
    used = np.isfinite(usual).any(axis=0)
    return usual[:, used] if used.any() else usual
