"""Honest changes in a home's use, which a detector may take for theft.

Each function takes one home's kWh, (days, intervals), and its dates in order, as `datetime64[D]` or
as days since 1970. It returns the kWh after a change that begins on a random one of those dates.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from marl_grid.core.arrays import Array, Floats, Ints
from marl_grid.core.draws import Draws, derive
from marl_grid.envs.meters.settings import Changes

CHARGER_KW = 7.0


def holiday(kwh: Floats, dates: Array, rng: Generator) -> Floats:
    """Nobody is at home for one to four weeks."""
    since = _days_since_start(dates, rng)
    return _empty(kwh, (since >= 0) & (since < rng.integers(7, 29)), rng)


def moved_out(kwh: Floats, dates: Array, rng: Generator) -> Floats:
    return _empty(kwh, _days_since_start(dates, rng) >= 0, rng)


def solar(kwh: Floats, dates: Array, rng: Generator) -> Floats:
    """Panels of 2 to 4 kW, at about London's latitude, behind a meter that counts imports only."""
    fitted, day = _days_since_start(dates, rng) >= 0, dates.astype(np.int64)
    steps = kwh.shape[1] * -(-48 // kwh.shape[1])  # half-hours or finer
    hours = (np.arange(steps) + 0.5) * 24 / steps
    summer = -np.cos(2 * np.pi * (day[:, None] + 10) / 365.25)
    height = np.maximum(np.cos(np.pi * (hours - 12) / 12) * 0.57 + 0.31 * summer, 0)  # its sine
    weather = Draws(derive("clouds"), day)  # by date alone, so that neighbours share it
    clouds = weather.uniform(1) * (0.7 + 0.6 * weather.stream("passing").uniform(steps))
    kw = rng.uniform(2, 4) * 0.9 * height * np.clip(1 - 0.85 * clouds, 0.05, 1)
    made = kw.reshape(*kwh.shape, -1).sum(axis=2) * 24 / steps
    return np.maximum(kwh - made * fitted[:, None], 0).astype(kwh.dtype)


def ev(kwh: Floats, dates: Array, rng: Generator) -> Floats:
    """A car that charges about 10 kWh at a time, on two to four evenings a week."""
    days, intervals = kwh.shape
    charges = (_days_since_start(dates, rng) >= 0) & (rng.random(days) < rng.uniform(2, 4) / 7)
    start = np.clip(rng.normal(rng.uniform(17.5, 21), 1, days), 16, 23.9)
    hours = charges * np.minimum(rng.lognormal(np.log(10), 0.5, days), 50) / CHARGER_KW
    edges = np.linspace(0, 48, 2 * intervals + 1)  # of that day and the next
    charged = CHARGER_KW * np.diff(np.clip(edges - start[:, None], 0, hours[:, None]))
    added = charged[:, :intervals]
    added[1:] += charged[:-1, intervals:] * (np.diff(dates.astype(np.int64)) == 1)[:, None]
    return (kwh + added).astype(kwh.dtype)


# In the order that they apply: an empty home charges no car, but its panels work.
CHANGES: dict[str, Callable[[Floats, Array, Generator], Floats]] = {
    change.__name__: change for change in (ev, holiday, moved_out, solar)
}


def changed(kwh: Floats, dates: Array, home: str, shares: Changes) -> Floats:
    """The home's id alone decides, so every training seed has the same homes."""
    for name, change in CHANGES.items():
        if share := getattr(shares, name):
            rng = np.random.default_rng(derive("change", name, home))
            kwh = change(kwh, dates, rng) if rng.random() < share else kwh
    return kwh


def _days_since_start(dates: Array, rng: Generator) -> Ints:
    day = dates.astype(np.int64)
    return day - rng.choice(day)


def _empty(kwh: Floats, away: Array, rng: Generator) -> Floats:
    """Days pieced together from the home's quieter nights, which hold its standby and fridge."""
    intervals = kwh.shape[1]
    # Readings too coarse to show a night get a typical share of the day.
    nights = kwh[:, intervals // 24 : intervals * 5 // 24] if intervals >= 6 else 0.3 * kwh
    use = nights.sum(axis=1)
    if (use > 0).any():  # a night of zeros is a fault or a power cut
        nights = nights[(use > 0) & (use <= np.median(use[use > 0]))]
    shape, pieces = kwh[away].shape, -(-intervals // nights.shape[1])
    idle = np.hstack(list(nights[rng.integers(len(nights), size=(pieces, shape[0]))]))
    found = kwh.copy()
    found[away] = np.minimum(idle[:, :intervals] * rng.lognormal(0, 0.05, shape), kwh[away])
    return found
