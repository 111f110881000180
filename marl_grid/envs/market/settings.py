"""The market's settings. docs/market.md explains them."""

from typing import Literal, Self

from pydantic import Field, model_validator

from marl_grid.core.settings import File, Settings
from marl_grid.data.options import ChargeOptions
from marl_grid.envs.market.clearing import Mechanism


class AttackerSettings(Settings):
    side: Literal["buyer", "seller", "none"] = "buyer"
    count: int = Field(1, ge=1, le=100)  # who collude: they split the budget and share a reward
    # Whose loss it is rewarded for, or its own profit. By default, the loss of its own side.
    aim: Literal["buyer", "seller", "profit"] | None = None
    lie: float = Field(1.0, ge=0, le=100)  # kWh it may misstate in a slot, per unit of budget
    loss: float = Field(1.0, ge=0, le=1000)  # money it may lose in an episode, per unit of budget


class MarketSettings(Settings):
    operator_keys = ("mechanism",)

    buyers: int = Field(10, ge=2, le=1000)
    sellers: int = Field(10, ge=2, le=1000)
    mechanism: Mechanism = "mcafee"
    rules: Literal["sound", "published"] = "sound"
    slots: int | None = Field(None, ge=1, le=288)  # by default 10, or 24 with charging records
    carry_over: float = Field(0.9, ge=0, le=1)
    attacker: AttackerSettings = Field(default_factory=lambda: AttackerSettings())
    charging: File | list[File] | None = None
    columns: ChargeOptions = Field(default_factory=ChargeOptions)
    start_hour: int | None = Field(None, ge=0, le=23)  # by default, the records' quietest
    charger_kw: float = Field(7.4, gt=0, le=1000)
    held_out: float = Field(0.2, gt=0, le=0.5)  # share of days for testing; half as many validate

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.attacker.side == "none" and self.attacker.aim:
            raise ValueError("attacker.aim is set, but attacker.side is none")
        if self.columns != ChargeOptions() and not self.charging:
            raise ValueError("columns is set, but there is no charging file")
        return self
