"""The meter fleet's settings. docs/meters.md explains them."""

from typing import Literal, Self

from pydantic import Field, model_validator

from marl_grid.core.settings import File, Settings, Several
from marl_grid.data.options import ReadOptions
from marl_grid.data.synthetic import SyntheticHomes

MAX_METER_DAYS = 20_000_000  # in one episode, history included
MAX_RECORDED_DAYS = 2_000_000  # the same, where the utility has every interval
MAX_VOLTAGE_FEEDER = 500  # homes


class Changes(Settings):
    """Shares of homes."""

    holiday: float = Field(0.0, ge=0, le=1)
    moved_out: float = Field(0.0, ge=0, le=1)
    solar: float = Field(0.0, ge=0, le=1)
    ev: float = Field(0.0, ge=0, le=1)
    wrong_feeder: float = Field(0.0, ge=0, le=1)  # the utility's map has them on another feeder


class Source(Settings):
    """Where the households come from, and how they are split."""

    readings: Several[File] = []
    format: ReadOptions = Field(default_factory=lambda: ReadOptions())
    labels: File | None = None
    synthetic: SyntheticHomes = Field(default_factory=lambda: SyntheticHomes())
    changes: Changes = Field(default_factory=lambda: Changes())
    resolution: float | None = Field(None, ge=1e-4, le=1)  # kWh; by default, the readings' own
    household_split: int = Field(0, ge=0)
    held_out: float = Field(0.2, gt=0, le=0.45)  # share of homes for testing
    validation: float = Field(0.15, gt=0, le=0.45)
    attacker_homes: float = Field(0.0, ge=0, le=0.9)  # share of training homes, for a substitute


class AttackerSettings(Settings):
    aim: Literal["money", "evasion"] = "money"
    collude: bool = False  # whether the thieves on a feeder share their rewards
    veterans: float = Field(0.25, ge=0, le=1)  # share who have stolen since their first reading
    epsilon: float = Field(0.05, ge=0, le=100)  # kWh by which FGSM may move a reading, at budget 1
    tricks: bool = False  # whether thieves may also bypass the meter, and cover their tracks


class MeterSettings(Source):
    operator_keys, training_only = ("inspections", "fine", "evidence"), ("fine",)

    meters: int = Field(200, ge=2, le=100_000)
    attackers: int | None = Field(None, ge=0)  # by default, one a feeder
    thieves: int = Field(0, ge=0)  # further meters, which always report β times their use
    attacker: AttackerSettings = Field(default_factory=lambda: AttackerSettings())
    days: int = Field(28, ge=1, le=730)
    history: int = Field(28, ge=0, le=365)
    train_on: Literal["utility", "attacker"] = "utility"  # whose training homes

    feeder_size: int = Field(50, ge=1)
    losses: float = Field(0.04, ge=0, le=0.5)
    feeder_noise: float = Field(0.01, ge=0, le=0.2)
    evidence: Literal["daily", "intervals", "voltages"] = "daily"  # what the utility collects
    voltage_noise: float = Field(0.1, ge=0, le=10)  # volts, a standard deviation

    tariff: Literal["flat", "time_of_use"] = "flat"
    price: float = Field(0.15, gt=0, le=1000)  # per kWh
    inspections: float = Field(0.2, ge=0, le=1)  # share of meters that can be inspected in a day
    inspection_cost: float = Field(1.0, ge=0, le=1e6)
    fine: float = Field(1.0, ge=0, le=1e6)
    top_k: int | None = Field(None, ge=1)  # by default, as many as there are thieves

    @property
    def feeders(self) -> int:
        return -(-self.meters // self.feeder_size)

    @property
    def attacker_count(self) -> int:
        return self.feeders if self.attackers is None else self.attackers

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.attacker_count + self.thieves >= self.meters:
            raise ValueError(
                f"{self.attacker_count} attackers and {self.thieves} thieves leave none of the "
                f"{self.meters} meters honest"
            )
        daily = self.evidence == "daily"
        most = MAX_METER_DAYS if daily else MAX_RECORDED_DAYS
        if self.meters * (self.days + self.history) > most:
            reason = "" if daily else f" where evidence is {self.evidence}"
            raise ValueError(f"meters × (days + history) may be at most {most:,}{reason}")
        if self.evidence == "voltages" and min(self.feeder_size, self.meters) > MAX_VOLTAGE_FEEDER:
            raise ValueError(
                f"feeder_size may be at most {MAX_VOLTAGE_FEEDER} where evidence is voltages"
            )
        if self.changes.wrong_feeder and self.feeders == 1:
            raise ValueError("changes.wrong_feeder needs more meters than feeder_size")
        if self.train_on == "attacker" and not self.attacker_homes:
            raise ValueError("train_on is attacker, but attacker_homes is 0")
        if (self.labels or self.format != ReadOptions()) and not self.readings:
            raise ValueError("labels and format need readings")
        return self
