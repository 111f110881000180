"""A balanced radial feeder under the linear DistFlow equations. Arrays are (..., buses)."""

from typing import NamedTuple

import numpy as np

from marl_grid.core.arrays import Floats, Ints
from marl_grid.core.jit import compiled
from marl_grid.power.lines import Lines

VOLTS = 400.0  # between phases


class Flow(NamedTuple):
    """All three are linear in the loads, so the flows of two loads add up."""

    kw: Floats  # on the line into each bus
    kvar: Floats
    fall: Floats  # of the squared voltage from the source, per unit

    def plus(self, other: Flow, share: Floats) -> Flow:
        return Flow(*(own + share * more for own, more in zip(self, other, strict=True)))


class RadialFeeder:
    def __init__(self, lines: Lines, source: float = 1.0, band: float = 0.05) -> None:
        """`source` is its voltage, and `band` how far any may be from 1, both per unit."""
        self.lines, self.source, self.band = lines, source, band
        self.max_kva = np.sqrt(3) * VOLTS * lines.max_a / 1000

    def flow(self, kw: Floats, kvar: Floats) -> Flow:
        found = Flow(kw.astype(float, order="C"), kvar.astype(float, order="C"), np.empty(kw.shape))
        lines, cases = self.lines, (part.reshape(-1, kw.shape[-1]) for part in found)
        _sweep(lines.parent, lines.r_ohm, lines.x_ohm, *cases)
        return found

    def voltage(self, flow: Flow) -> Floats:
        return np.sqrt(np.maximum(self.source**2 - flow.fall, 0))

    def loading(self, flow: Flow) -> Floats:
        return np.hypot(flow.kw, flow.kvar) / self.max_kva

    def losses_kw(self, flow: Flow) -> Floats:
        return (flow.kw**2 + flow.kvar**2) @ self.lines.r_ohm * 1000 / (VOLTS * self.source) ** 2

    def violated(self, flow: Flow) -> np.ndarray:
        outside = np.abs(self.voltage(flow) - 1) > self.band + 1e-9
        return outside | (self.loading(flow) > 1 + 1e-9)

    def room(self, base: Flow, extra: Flow) -> Floats:
        """For each bus, the share of `extra` that breaks no limit there, and worsens no broken one.

        `extra` has no reactive power.
        """
        most_kw = np.sqrt(np.maximum(self.max_kva**2 - base.kvar**2, 0))
        square = self.source**2 - base.fall
        to_limit = np.where(
            extra.fall > 0, square - (1 - self.band) ** 2, (1 + self.band) ** 2 - square
        )
        spare_kw = most_kw - np.sign(extra.kw) * base.kw
        return np.minimum(_share(spare_kw, extra.kw), _share(to_limit, extra.fall))


def _share(spare: Floats, wanted: Floats) -> Floats:
    wanted = np.abs(wanted)
    # Below that it is rounding, as where a feeder's purchases and sales cancel.
    return np.where(wanted > 1e-12, np.clip(spare / np.maximum(wanted, 1e-12), 0, 1), 1.0)


@compiled
def _sweep(parent: Ints, r: Floats, x: Floats, kw: Floats, kvar: Floats, fall: Floats) -> None:
    """Turns loads into flows in place, from the ends inwards, and then adds up the falls."""
    for case in range(len(kw)):
        for bus in range(len(parent) - 1, -1, -1):
            if parent[bus] >= 0:
                kw[case, parent[bus]] += kw[case, bus]
                kvar[case, parent[bus]] += kvar[case, bus]
        for bus in range(len(parent)):
            own = 2000 * (r[bus] * kw[case, bus] + x[bus] * kvar[case, bus]) / VOLTS**2
            fall[case, bus] = own + (fall[case, parent[bus]] if parent[bus] >= 0 else 0.0)
