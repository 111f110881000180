"""The radio network's settings. docs/spectrum.md explains them."""

import math
from itertools import pairwise
from typing import Literal, Self

from pydantic import Field, model_validator

from marl_grid.core.settings import Settings

MAX_SGUS = 5000  # in all neighbourhoods


class SGUClass(Settings):
    weight: float = Field(gt=0, le=1e6)
    share: float = Field(1.0, gt=0)  # of the SGUs, relative to the other classes' shares


class SpectrumSettings(Settings):
    training_only = "stages", "token_value"

    sgus: int = Field(8, ge=2, le=1000)  # in each neighbourhood
    neighbourhoods: int = Field(1, ge=1, le=100)
    channels: int = Field(4, ge=1, le=1000)  # shared by all neighbourhoods
    stages: int = Field(1000, ge=1, le=100_000)

    classes: list[SGUClass] = Field(
        default_factory=lambda: [SGUClass(weight=3), SGUClass(weight=1)],
        min_length=1,
        max_length=100,
    )
    interruption: float = Field(1.0, ge=0, le=1e6)
    emergency: float = Field(4.0, ge=0, le=1e6)
    interference: float = Field(4.0, ge=0, le=1e6)  # the cost of trying a primary user's channel

    primary_rate: float = Field(0.05, ge=0, le=10)  # arrivals per idle channel and stage
    primary_stages: int = Field(10, ge=1, le=1000)
    rate: float = Field(0.09, ge=0, le=10)  # arrivals per SGU and stage
    packets: int = Field(3, ge=1, le=100)  # in an arrival
    emergency_share: float = Field(0.1, ge=0, le=1)
    buffer: int = Field(200, ge=1, le=2000)  # packets

    attacker: bool = True
    reactive: bool = False  # whether the attacker's move may depend on the stage that it acts in
    token_value: float = Field(0.0, ge=0, le=100)  # shapes its rewards: see attacker.savings
    audit_error: float = Field(0.05, ge=0, le=0.5)
    decide: Literal["contested", "always"] = "contested"

    @property
    def weights(self) -> list[float]:
        """Each SGU's class weight, the highest class first."""
        total, before = sum(kind.share for kind in self.classes), 0.0
        weights: list[float] = []
        for kind in self.classes:
            before += kind.share
            weights += [kind.weight] * (int(self.sgus * before / total + 0.5) - len(weights))
        return weights

    @property
    def primary_chance(self) -> float:
        """That a primary user takes an idle channel in a stage."""
        return 1 - math.exp(-self.primary_rate)

    @property
    def idle_share(self) -> float:
        idle = 1 - self.primary_chance
        return idle / (idle + self.primary_chance * self.primary_stages)

    @model_validator(mode="after")
    def _possible(self) -> Self:
        for place, (high, low) in enumerate(pairwise(kind.weight for kind in self.classes), 1):
            upper, lower = f"class {place}'s weight {high:g}", f"class {place + 1}'s {low:g}"
            if not high > low + self.interruption:
                raise ValueError(
                    f"{upper} must exceed {lower} plus interruption {self.interruption:g}, or an "
                    "interrupted SGU would rank with the class above it (equation 7)"
                )
            if not high + self.interruption < low + self.emergency:
                raise ValueError(
                    f"{upper} plus interruption {self.interruption:g} must be below {lower} plus "
                    f"emergency {self.emergency:g}, or an emergency would wait for ordinary "
                    "packets (equation 8)"
                )
        if len(set(self.weights)) < len(self.classes):
            raise ValueError(f"{self.sgus} SGUs leave one of the {len(self.classes)} classes empty")
        if self.sgus * self.neighbourhoods > MAX_SGUS:
            raise ValueError(f"sgus × neighbourhoods may be at most {MAX_SGUS:,}")
        return self
