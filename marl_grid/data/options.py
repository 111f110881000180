"""What a user can say about meter files and charging records. What is unset is read from them."""

from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, ConfigDict, model_validator

from marl_grid.core.settings import Settings

DAY_MINUTES = 1440
INTERVALS = [minutes for minutes in range(5, DAY_MINUTES + 1) if DAY_MINUTES % minutes == 0]
UNITS = {"kWh": 1.0, "Wh": 1e-3, "MWh": 1e3, "kW": 1.0, "W": 1e-3, "MW": 1e3}  # in kWh or kW

DateOrder = Literal["day-first", "month-first"]


def unit_named(word: str) -> str | None:
    return next((unit for unit in UNITS if unit.lower() == word.lower()), None)


def _unit(word: str) -> str:
    if not (unit := "V" if word.lower() in ("v", "volt", "volts") else unit_named(word)):
        raise ValueError(f"should be one of {', '.join(UNITS)} or V, not {word!r}")
    return unit


def _zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except KeyError, ValueError, OSError:
        raise ValueError(f"{name!r} is not a time zone such as Europe/London or UTC") from None
    return name


def _interval(minutes: int) -> int:
    if minutes not in INTERVALS:
        raise ValueError(f"should be 5 to 1440 minutes and divide a day evenly, not {minutes}")
    return minutes


def _mark(word: object) -> object:
    # Words, because a bare comma is awkward in a shell and in YAML.
    return {"point": ".", "comma": ","}.get(word, word) if isinstance(word, str) else word


DecimalMark = Annotated[Literal[".", ","], BeforeValidator(_mark)]
Zone = Annotated[str, AfterValidator(_zone)]


class FileOptions(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)  # a column or sheet named 2024

    sheet: str | None = None
    decimal: DecimalMark | None = None
    dates: DateOrder | None = None
    unit: Annotated[str, AfterValidator(_unit)] | None = None
    timezone: Zone | None = None  # of the local clocks
    file_timezone: Zone | None = None  # of stamps without an offset, if that is another


class ChargeOptions(FileOptions):
    # Where a file lacks a column of the default name, it is told from the header.
    arrival: str = "plugin_time"
    departure: str = "plugout_time"
    energy: str = "energy_session"


class ReadOptions(FileOptions):
    meter: str | None = None  # the column of meter ids, or "none"
    time: str | None = None  # the column of stamps, or of times of day beside a date
    date: str | None = None  # the column of dates, where the time of day is elsewhere
    value: str | None = None  # the column of readings in a long table, or A+B to add columns up
    channel: str | None = None  # a column that tells kinds of row apart
    consumption: str | None = None  # its text in the rows to read, or A+B
    export: str | None = None  # its text in the rows of export, or without it, export's columns
    negative: Literal["drop", "keep"] | None = None  # keep: the net flow, with export subtracted
    layout: Literal["long", "wide"] | None = None  # wide: one column a meter
    meter_per_file: bool = False  # files without ids are one meter each, named by the file
    cumulative: bool | None = None
    stamps: Literal["start", "end"] | None = None
    interval: Annotated[int, AfterValidator(_interval)] | None = None  # minutes
    duplicates: Literal["refuse", "first", "last", "mean", "drop"] = "refuse"

    @model_validator(mode="after")
    def _channel_has_its_rows(self) -> Self:
        if bool(self.channel) != bool(self.consumption):
            raise ValueError("channel=COLUMN and consumption=TEXT go together. Set both.")
        return self
