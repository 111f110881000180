"""The voltages that meters measure, on generated feeders. docs/meters.md lists their errors."""

from functools import cache

import numpy as np

from marl_grid.core.arrays import Arrays, Bools, Floats
from marl_grid.core.draws import Draws, another
from marl_grid.core.errors import InputError
from marl_grid.core.jit import compiled
from marl_grid.envs.meters.settings import MeterSettings
from marl_grid.power.feeder import NoSolution

NOMINAL, RESOLUTION = 230.0, 0.1  # volts
WANDER, GAIN_ERROR = 0.005, 0.002  # standard deviations, of the source and of a meter
WANDER_HOURS = 2.0  # in which the source's correlation falls to 1 / e
POWER_FACTORS = 0.9, 1.0
KVAR_SWING = 0.1  # kvar a kW by which an interval may differ from its home's usual, either way
LAYOUTS = 8  # different feeders in each split
_FUSE_KW, _KW_A_HOME = 23.0, 3.0  # what a home may draw, and what each adds to its feeder's peak
_TOLERANCE = 3e-4  # per unit between passes, which leaves an error of a few millivolts


class Voltmeters:
    def __init__(self, settings: MeterSettings, intervals: int) -> None:
        self.settings, self.intervals = settings, intervals
        self.starts = np.arange(0, settings.meters, settings.feeder_size)
        self.sizes = np.diff(self.starts, append=settings.meters)

    def reset(self, home_peak: Floats, feeder_peak: Floats, draws: Draws) -> Arrays:
        """The peaks are the largest true kWh of each meter and of each feeder."""
        settings, feeders, per_hour = self.settings, len(self.starts), self.intervals / 24
        days, (low, high) = settings.history + settings.days, POWER_FACTORS
        factor = low + (high - low) * draws.stream("power factor").uniform(settings.meters)
        source = draws.stream("source").normal(feeders, days * self.intervals)
        _correlate(source.reshape(-1, source.shape[2]), np.exp(-1 / (per_hour * WANDER_HOURS)))
        # Customers that are larger than households have stronger cables, in proportion.
        strength = per_hour * np.maximum(
            np.maximum.reduceat(home_peak, self.starts, axis=1) / _FUSE_KW,
            feeder_peak / (_FUSE_KW + _KW_A_HOME * self.sizes),
        )
        return {
            "layout": draws.stream("layout").integers(LAYOUTS, feeders),
            # Thieves always have the same seats, so the seats move along the feeder's homes.
            "shift": (draws.stream("shift").uniform(feeders) * self.sizes).astype(np.int64),
            "kw_a_kwh": per_hour / np.maximum(strength, 1),
            "source": (1 + WANDER * source).astype(np.float32),
            "kvar_a_kw": np.tan(np.arccos(factor)),
            "gain": 1 + GAIN_ERROR * draws.stream("gain").normal(settings.meters),
            "swing_seed": draws.stream("swing").uniform(settings.meters),
            "noise_seed": draws.stream("noise").uniform(settings.meters),
        }

    def read(self, state: Arrays, days: slice, kwh: Floats, unmetered: Floats) -> Floats:
        """Volts under these loads. Both are (episodes, meters, days, intervals)."""
        volts = np.empty(kwh.shape, np.float32)
        for e, feeder in np.ndindex(state["layout"].shape):
            own = e, self._seats(feeder)
            self._measure(state, days, e, feeder, kwh[own], unmetered[own], volts[own])
        return volts

    def forge(
        self, state: Arrays, days: slice, reports: Floats, forged: Bools, volts: Floats
    ) -> None:
        """On the `forged` meter-days, put in what the meter would show if the reports were true."""
        for e, feeder in np.argwhere(np.logical_or.reduceat(forged.any(axis=2), self.starts, 1)):
            own = e, self._seats(feeder)
            false, nothing = np.empty_like(volts[own]), np.zeros(forged[own].shape, np.float32)
            self._measure(state, days, e, feeder, reports[own], nothing, false)
            volts[own][forged[own]] = false[forged[own]]

    def _seats(self, feeder: int) -> slice:
        return slice(feeder * self.settings.feeder_size, (feeder + 1) * self.settings.feeder_size)

    def _measure(
        self,
        state: Arrays,
        days: slice,
        e: int,
        feeder: int,
        kwh: Floats,
        unmetered: Floats,
        volts: Floats,
    ) -> None:
        """A feeder at a time: it stays in the cache, and no result depends on the batch."""
        from marl_grid.power.generated import generate_feeder  # other evidence needn't import it

        own, at, first = (e, self._seats(feeder)), (e, feeder), days.start * self.intervals
        source, shift = state["source"][at][first : days.stop * self.intervals], state["shift"][at]
        homes = state["kvar_a_kw"][own], state["swing_seed"][own]
        power = _power(kwh, unmetered, state["kw_a_kwh"][at], source, *homes, first, shift)
        wires = generate_feeder(len(kwh), int(LAYOUTS * state["pool"][e] + state["layout"][at]))
        try:
            per_unit = wires.solve(power, _TOLERANCE)
        except NoSolution:
            raise InputError(
                "env.evidence: these homes draw more than a generated feeder can carry, so there "
                "are no voltages. Use intervals, or a smaller env.feeder_size."
            ) from None
        meters = state["gain"][own], state["noise_seed"][own], self.settings.voltage_noise
        _show(per_unit, source, *meters, _normals(), first, shift, volts.reshape(per_unit.shape))


@cache
def _normals() -> Floats:
    """Equally likely values of a standard normal. Looking one up is faster than computing it."""
    from scipy.special import ndtri

    return ndtri((np.arange(2**13) + 0.5) / 2**13).astype(np.float32)


@compiled
def _correlate(normals: Floats, kept: float) -> None:
    """Turns each row into an autoregression with the same variance."""
    fresh = np.sqrt(1 - kept * kept)
    for row in normals:
        for step in range(1, len(row)):
            row[step] = kept * row[step - 1] + fresh * row[step]


@compiled
def _power(
    kwh: Floats,
    unmetered: Floats,
    kw_a_kwh: float,
    source: Floats,
    kvar_a_kw: Floats,
    seed: Floats,
    first: int,
    shift: int,
) -> Floats:
    """kW and kvar for `Feeder.solve`. A linear network at s times its source's voltage has s times
    the voltages that it would have under the loads divided by s²."""
    homes, days, intervals = kwh.shape
    power, weight = np.empty((2, homes, len(source)), np.float32), 1 / (source * source)
    for seat in range(homes):
        kw, kvar = power[0, (seat + shift) % homes], power[1, (seat + shift) % homes]
        usual, own = kvar_a_kw[seat], seed[seat]
        for day in range(days):
            for interval in range(intervals):
                kw[day * intervals + interval] = kwh[seat, day, interval] + unmetered[seat, day]
        for case in range(len(kw)):
            kw[case] = min(kw[case] * kw_a_kwh, _FUSE_KW) * weight[case]  # only a lie exceeds it
            kvar[case] = kw[case] * (usual + KVAR_SWING * (2 * another(own, first + case) - 1))
    return power


@compiled
def _show(
    per_unit: Floats,
    source: Floats,
    gain: Floats,
    seed: Floats,
    noise: float,
    normals: Floats,
    first: int,
    shift: int,
    volts: Floats,
) -> None:
    for seat in range(len(volts)):
        true, shown = per_unit[(seat + shift) % len(volts)], volts[seat]
        scale, own = NOMINAL * gain[seat], seed[seat]
        for case in range(len(shown)):
            shown[case] = normals[int(another(own, first + case) * len(normals))]
        for case in range(len(shown)):
            measured = scale * source[case] * true[case] + noise * shown[case]
            shown[case] = np.rint(measured * (1 / RESOLUTION)) * RESOLUTION
