"""Scripted thieves and detectors."""

from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from marl_grid.core.arrays import Array, Arrays, Floats, Ints
from marl_grid.core.draws import Draws
from marl_grid.core.errors import InputError
from marl_grid.core.player import Script
from marl_grid.envs.meters.simulation import Meters
from marl_grid.envs.meters.theft import move

Shape = Literal[
    "scale",
    "window",
    "jitter",
    "noisy_mean",
    "mean",
    "reverse",
    "cap",
    "peaks",
    "replay",
    "repeat",
    "bypass",
]
Cover = Literal["none", "neighbour", "voltage", "both"]
# The share to hide, drawn anew each day. The first six are the thefts of Jokar et al.
_USUAL: dict[str, tuple[float, float]] = {
    "scale": (0.2, 0.9),
    "window": (1 / 6, 1),
    "jitter": (0.55, 0.55),
    "noisy_mean": (0.55, 0.55),
    "mean": (0, 0),
    "reverse": (0, 0),
    "cap": (0.8, 0.8),
    "peaks": (0.5, 0.5),
    "replay": (0.9, 0.9),
    "repeat": (0.5, 0.5),
    "bypass": (0.5, 0.5),
}


class Honest(Script):
    """Reports the true readings."""

    def plays(self, simulation: Meters, role: str) -> bool:
        return role != "detector"

    def act(self, simulation: Meters, role: str, observations: Arrays, draws: Draws) -> Array:
        return np.zeros(observations[f"{role}.acts"].shape, np.int64)


class Thief(Script):
    def plays(self, simulation: Meters, role: str) -> bool:
        return role == "attacker"


class Beta(Thief):
    """The evasion paper's theft: the true readings times the thief's own factor of 0.1 to 0.4."""

    menu = "multipliers"

    def act(self, simulation: Meters, role: str, observations: Arrays, draws: Draws) -> Array:
        return np.full(observations["attacker.acts"].shape, move("beta", 0))


class Theft(Thief):
    """The same shape every day."""

    shape: Shape = "scale"
    hide: float | None = Field(None, ge=0, le=1)  # by default, the shape's usual range
    # Unwritten by default, so that the script's digest in stored runs stays the same.
    cover: Cover = Field("none", exclude_if=lambda cover: cover == "none")

    @property
    def menu(self) -> str:  # type: ignore[override]
        return "tricks" if self.shape == "bypass" or self.cover != "none" else "reports"

    def plays(self, simulation: Meters, role: str) -> bool:
        plays = super().plays(simulation, role)
        if plays and self.menu not in simulation.roles[role].menus:
            trick = "shape bypass" if self.shape == "bypass" else f"cover {self.cover}"
            raise InputError(f"{trick} needs env.attacker.tricks=true")
        return plays

    @model_validator(mode="after")
    def _steals(self) -> Self:
        if self.shape == "scale" and self.hide == 0:
            raise ValueError("scale with hide 0 is honest")
        return self

    def act(self, simulation: Meters, role: str, observations: Arrays, draws: Draws) -> Array:
        low, high = _USUAL[self.shape] if self.hide is None else (self.hide, self.hide)
        share = low + (high - low) * draws.uniform(simulation.roles[role].count)
        # These two shares count readings, not energy, so the budget is left to the simulation.
        limited = self.shape not in ("cap", "bypass")
        return move(self.shape, _percent(share, observations, limited), self.cover)


class Drift(Thief):
    """Reports a little less every day, so that its history sinks with it."""

    menu = "reports"

    rate: float = Field(0.01, gt=0, le=1)

    def act(self, simulation: Meters, role: str, observations: Arrays, draws: Draws) -> Array:
        days = observations["step"][:, None] // 2 + 1
        return move("scale", _percent(1 - (1 - self.rate) ** days, observations))


def _percent(share: Floats, observations: Arrays, limited: bool = True) -> Ints:
    budget = observations["attacker.standing"][..., 0]
    return np.rint(100 * np.minimum(share, budget if limited else 1)).astype(np.int64)


class Inspector(Script):
    def plays(self, simulation: Meters, role: str) -> bool:
        return role == "detector"


class Flagged(Inspector):
    """Inspects what the filters flag, and so nothing if there are none."""

    def act(self, simulation: Meters, role: str, observations: Arrays, draws: Draws) -> Array:
        return observations["detector.suspicion"]


class SpotChecks(Inspector):
    """Inspects at random."""

    rate: float = Field(0.05, gt=0, lt=1)

    def act(self, simulation: Meters, role: str, observations: Arrays, draws: Draws) -> Array:
        return (self.rate + draws.uniform(simulation.roles[role].count)) / 2
