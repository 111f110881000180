"""The coupled grid's settings. docs/grid.md explains them."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from marl_grid.core.errors import InputError
from marl_grid.core.settings import File, Settings, Several, parse
from marl_grid.data.options import DecimalMark
from marl_grid.envs.market.settings import MarketSettings
from marl_grid.envs.meters.settings import MeterSettings
from marl_grid.envs.spectrum.settings import SpectrumSettings

NEIGHBOURHOOD = 25  # SGUs, at most
MAX_STEPS = 100_000


class Couplings(Settings):
    orders: bool = True  # an order that the radio hasn't delivered misses its auction
    readings: bool = True  # a reading that it hasn't delivered is stale
    settlement: bool = True  # trades are paid as metered, and everybody pays for the imbalance
    inspections: bool = True  # a caught thief is suspended, and everybody pays for the visits
    wires: bool = True  # the power flow curtails trades and gives the losses


class AttackerSettings(Settings):
    aim: Literal["harm", "profit"] = "harm"
    # What a unit of budget buys. In the market that is market.attacker.lie and .loss.
    theft: float = Field(0.1, ge=0, le=1)  # share of its bill that it may hide
    radio: float = Field(0.1, ge=0, le=1)  # tokens a stage


class GridSettings(Settings):
    operator_keys = "suspension", "market.mechanism", "meters.inspections", "meters.fine"

    households: int = Field(50, ge=6, le=2500)
    evs: float = Field(0.4, gt=0, le=0.8)  # share of households that trade, half of them selling
    days: int = Field(5, ge=1, le=730)
    slots: int = Field(12, ge=1, le=288)  # auctions a day
    stages: int = Field(10, ge=1, le=1000)  # of the radio, in a slot
    readings: Several[File] = []
    charging: File | None = None

    lines: File | None = None
    decimal: DecimalMark | None = None  # of that file
    voltage: float = Field(1.0, ge=0.9, le=1.1)  # at the source, per unit
    voltage_band: float = Field(0.05, gt=0, le=0.5)
    power_factor: float = Field(0.95, ge=0.5, le=1)  # of households' own load
    register_noise: float = Field(0.02, ge=0, le=0.5)  # of a day's EV energy, as metered
    suspension: int = Field(2, ge=0)  # days

    couplings: Couplings = Field(default_factory=lambda: Couplings())
    attacker: AttackerSettings = Field(default_factory=lambda: AttackerSettings())
    # Further settings of each layer.
    market: dict[str, Any] = {}
    meters: dict[str, Any] = {}
    spectrum: dict[str, Any] = {}

    @property
    def traders(self) -> int:
        """On each side."""
        return max(2, int(self.households * self.evs / 2))

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.days * self.slots * self.stages > MAX_STEPS:
            raise ValueError(f"days × slots × stages may be at most {MAX_STEPS:,}")
        return self

    def market_settings(self) -> MarketSettings:
        fixed = {"buyers": self.traders, "sellers": self.traders}
        fixed_here = {**fixed, "slots": self.slots, "charging": self.charging, "rules": "sound"}
        found = _layer(MarketSettings, "market", {}, self.market, fixed_here)
        if (found.attacker.side, found.attacker.count, found.attacker.aim) != ("buyer", 1, None):
            raise InputError("env.market.attacker: only lie and loss can be set in the grid")
        return found

    def meter_settings(self) -> MeterSettings:
        # In the market's money, where a kWh costs about 1.05.
        usual = {"price": 1.05, "inspection_cost": 5, "fine": 5}
        fixed = {"meters": self.households, "attackers": 1, "days": self.days, "labels": None}
        fixed_here = {**fixed, "readings": self.readings, "attacker": {"veterans": 0}}
        if self.couplings.wires:
            fixed_here["losses"] = 0
        found = _layer(MeterSettings, "meters", usual, self.meters, fixed_here)
        if found.evidence != "daily":
            raise InputError(
                "env.meters.evidence: the grid has only daily evidence. Intervals and voltages "
                "are in the meters environment."
            )
        return found

    def radio_settings(self) -> SpectrumSettings:
        neighbourhoods = math.ceil(self.households / NEIGHBOURHOOD)
        sgus, rate = math.ceil(self.households / neighbourhoods), 0.02
        # About as loaded as the radio network's own default, which has 66% of its channels free.
        packets = (self.households + 2 * self.traders + 1) / self.stages
        channels = math.ceil((packets + 3 * rate * sgus * neighbourhoods) / 0.66 / 0.85)
        usual = {"rate": rate, "channels": min(channels, 1000)}
        fixed = {
            "sgus": sgus,
            "neighbourhoods": neighbourhoods,
            "attacker": True,
            "reactive": False,
        }
        fixed["stages"] = self.days * self.slots * self.stages
        return _layer(SpectrumSettings, "spectrum", usual, self.spectrum, fixed)


@contextmanager
def keys_of(layer: str) -> Iterator[None]:
    """Make a layer's errors name its settings as they are written in the grid."""
    try:
        yield
    except InputError as error:
        own = "|".join(GridSettings.model_fields)
        raise InputError(re.sub(rf"\benv\.(?!({own})\b)", f"env.{layer}.", str(error))) from None


def _layer[S: Settings](
    kind: type[S], name: str, usual: dict[str, Any], given: dict[str, Any], fixed: dict[str, Any]
) -> S:
    for key in sorted(given.keys() & fixed.keys()):
        raise InputError(f"env.{name}.{key}: the grid's own settings decide this")
    return parse(kind, usual | given | fixed, f"env.{name}")
