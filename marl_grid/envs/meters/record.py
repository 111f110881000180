"""The utility's record of each interval: the meters' reports, its feeders' meters, and voltages."""

from functools import cached_property

import numpy as np

from marl_grid.core.arrays import Arrays, Floats, Ints
from marl_grid.core.draws import Draws
from marl_grid.core.jit import compiled
from marl_grid.envs.meters import theft
from marl_grid.envs.meters.reports import Reports
from marl_grid.envs.meters.voltages import Voltmeters

NAMES = "record.kwh", "record.supplied", "record.volts"
_NUMBERS_AN_AGENT = 1000  # which keeps a batch's record to 80 MB


class Record:
    def __init__(self, reports: Reports) -> None:
        self.reports, self.settings, self.homes = reports, reports.settings, reports.homes
        measures = self.settings.evidence == "voltages"
        self.voltmeters = Voltmeters(self.settings, reports.intervals) if measures else None

    @property
    def footprint(self) -> int:
        """The size of an episode's arrays at the first verdict, counted in agents."""
        settings = self.settings
        rows = settings.meters * (settings.history + 1)
        rows += settings.feeders * (settings.history + settings.days)
        return rows * self.reports.intervals * (2 if self.voltmeters else 1) // _NUMBERS_AN_AGENT

    @cached_property
    def _unmetered(self) -> Floats:
        """kWh a reading that a faulty meter misses. The wires carry them all the same."""
        return ((self.homes.consumed - self.homes.total) / self.reports.intervals).astype("f4")

    @cached_property
    def _peaks(self) -> Floats:
        return self.homes.kwh.max(axis=1) + self._unmetered

    def reset(self, rows: Ints, draws: Draws) -> Arrays:
        """What no attack can change. `rows` are the homes' days, (episodes, meters, days)."""
        settings = self.settings
        load = np.zeros((len(rows), settings.feeders, rows.shape[2], self.reports.intervals))
        _add_up(self.homes.kwh, self._unmetered, rows, settings.feeder_size, load)
        total, squares = (part.sum(axis=(2, 3), keepdims=True) for part in (load, load**2))
        # Half of the losses go with the load and half with its square, and they average `losses`.
        lost = settings.losses / 2 * (1 + load * total / np.maximum(squares, 1e-12))
        error = 1 + settings.feeder_noise * draws.stream("supplied").normal(*load.shape[1:])
        state: Arrays = {"metered": np.maximum(load * (1 + lost) * error, 0).astype(np.float32)}
        if self.voltmeters:
            peaks = self._peaks[rows].max(axis=2), load.max(axis=(2, 3))
            state |= self.voltmeters.reset(*peaks, draws.stream("voltages"))
        return state

    def arrived(self, state: Arrays, day: int) -> Arrays:
        """The days since the last verdict. They are large, so the state doesn't keep them."""
        today = self.settings.history + day
        days = slice(today if day else 0, today + 1)
        rows = state["first"][..., None] + np.arange(days.start, days.stop)
        kwh, attackers = self.homes.kwh.take(rows, axis=0), self.reports.attackers
        seen = {"record.kwh": kwh, "record.supplied": state["metered"][:, :, days].copy()}
        true = kwh[:, attackers]
        if self.voltmeters:
            seen["record.volts"] = self.voltmeters.read(state, days, kwh, self._unmetered[rows])
        kwh[:, :, -1] = state["reported"]
        if "backdated" in state:
            kwh[:, self.reports.rewritten, :-1] = state["backdated"]
        if self.voltmeters and "cover" in state:
            forged = np.zeros(rows.shape, bool)
            covered = (state["cover"] & theft.VOLTAGE > 0)[..., None]
            forged[:, attackers] = covered & (kwh[:, attackers] != true).any(axis=3)
            self.voltmeters.forge(state, days, kwh, forged, seen["record.volts"])
        return seen


@compiled
def _add_up(kwh: Floats, unmetered: Floats, rows: Ints, feeder_size: int, load: Floats) -> None:
    for e, meter, day in np.ndindex(rows.shape):
        row, total = rows[e, meter, day], load[e, meter // feeder_size, day]
        for interval in range(len(total)):
            total[interval] += kwh[row, interval] + unmetered[row]
