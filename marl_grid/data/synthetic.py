"""Invented households, for users who bring no readings.

Daily use is near that of the London homes: about 8 kWh at the median, and log-normal around it.
"""

from typing import NamedTuple

import numpy as np
from pydantic import Field

from marl_grid.core.arrays import Bools, Floats
from marl_grid.core.settings import Settings
from marl_grid.data.readings import Readings

INTERVALS = 48
_HOURS = (np.arange(INTERVALS) + 0.5) * 24 / INTERVALS
_FIRST_DAY = np.datetime64("2024-01-01")  # a Monday


class SyntheticHomes(Settings):
    homes: int = Field(500, ge=10, le=10_000)
    days: int = Field(180, ge=1, le=730)
    vacant: float = Field(0.03, ge=0, le=1)  # shares of homes
    solar: float = Field(0.1, ge=0, le=1)
    faulty: float = Field(0.03, ge=0, le=1)


class Fleet(NamedTuple):
    readings: Readings
    unmetered: Floats  # kWh per meter-day that a faulty meter missed


def synthetic_fleet(settings: SyntheticHomes) -> Fleet:
    """Always the same fleet, as a file would be."""
    homes = [_home(settings, np.random.default_rng([0, home])) for home in range(settings.homes)]
    kwh, unmetered = (np.concatenate(part) for part in zip(*homes, strict=True))
    readings = Readings(
        ids=np.array([f"synthetic-{home:05}" for home in range(settings.homes)]),
        meter=np.repeat(np.arange(settings.homes, dtype=np.int32), settings.days),
        day=np.tile(_FIRST_DAY + np.arange(settings.days), settings.homes),
        kwh=kwh,
    )
    return Fleet(readings, unmetered)


def _home(settings: SyntheticHomes, rng: np.random.Generator) -> tuple[Floats, Floats]:
    day, shape = np.arange(settings.days)[:, None], (settings.days, INTERVALS)
    vacant, solar, faulty = rng.random(3) < (settings.vacant, settings.solar, settings.faulty)
    size, winter = rng.lognormal(0.3, 0.65), np.cos(2 * np.pi * (day - 15) / 365)

    fridge = np.sin(rng.normal(rng.uniform(1, 3), 0.3, shape).cumsum(axis=1)) > 0
    standby = size * rng.lognormal(-3.3, 0.5) + rng.uniform(0.015, 0.05) * fridge
    weekend = day % 7 >= 5
    wake = rng.normal(7, 0.8) + 1.5 * weekend + rng.normal(0, 0.4, day.shape)
    evening = rng.normal(19.5, 1) + rng.normal(0, 0.7, day.shape)
    at_home = np.where(weekend, 0.5, rng.beta(1, 2)) * (wake < _HOURS) * (evening > _HOURS)
    activity = 0.7 * _bump(wake, 0.9) + _bump(evening, 2.2) + 0.5 * at_home
    activity *= rng.lognormal(0, 0.25, day.shape) * (1 + rng.uniform(0, 0.4) * winter)
    activity *= ~(vacant | _spell(settings.days, rng.poisson(2), 14, rng))[:, None]
    # Lights and screens follow the people. Kettles, ovens and washing come in bursts.
    bursts = (rng.random(shape) < 0.2 * activity) * rng.exponential(0.35, shape)
    used = standby * rng.lognormal(0, 0.1, shape)
    used += size * (0.13 * activity * rng.lognormal(0, 0.35, shape) + bursts)

    if solar:  # the meter counts imports only
        sun = np.maximum(1 - ((_HOURS - 12.5) / (6 - 2 * winter)) ** 2, 0) * (1 - 0.5 * winter)
        used = np.maximum(used - rng.uniform(0.2, 0.8) * rng.beta(2, 2, day.shape) * sun, 0)
    # A broken meter reads zero, or sticks at a low value, until it is replaced.
    broken = _spell(settings.days, int(faulty), 40, rng)[:, None]
    reported = np.where(broken, rng.choice([0, standby.min()]), used).round(3)
    return reported.astype(np.float32), ((used - reported) * broken).sum(axis=1)


def _bump(hour: Floats, width: float) -> Floats:
    return np.exp(-(((_HOURS - hour) / width) ** 2) / 2)


def _spell(days: int, count: int, longest: int, rng: np.random.Generator) -> Bools:
    inside = np.zeros(days, bool)
    for start, length in rng.integers([0, 1], [days, longest + 1], (count, 2)):
        inside[start : start + length] = True
    return inside
