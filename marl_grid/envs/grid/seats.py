"""Where each household is in each layer. The attacker's is household 0."""

from dataclasses import dataclass

import numpy as np

from marl_grid.core.arrays import Array, Floats, Ints
from marl_grid.power.lines import Lines


@dataclass(frozen=True)
class Seats:
    traders: dict[str, Ints]  # side -> each column's household
    sgu: Ints  # of each household, among all neighbourhoods' SGUs
    bus: Ints  # of each household, among all feeders' buses
    buses: tuple[int, int]  # feeders, and the buses of each

    @classmethod
    def of(cls, households: int, traders: int, sgus: int, feeder: Ints, lines: Lines) -> Seats:
        homes = np.arange(households)
        # Buyers and sellers take turns, spread evenly along the feeders.
        with_ev = 1 + np.arange(2 * traders) * (households - 1) // (2 * traders)
        sides = {"buyer": np.append(with_ev[0::2], 0), "seller": with_ev[1::2]}
        # From the far end inwards, each bus with its share of the feeder's homes.
        place = (homes - np.searchsorted(feeder, feeder) + 0.5) / np.bincount(feeder)[feeder]
        ohms = lines.r_ohm.copy()  # from the source
        for line in np.flatnonzero(lines.parent >= 0):
            ohms[line] += ohms[lines.parent[line]]
        order = ohms.argsort(kind="stable")
        bus = order[np.searchsorted(lines.homes[order].cumsum() / lines.homes.sum(), 1 - place)]
        count = len(lines.homes)
        sgu = np.where(homes < sgus, sgus - 1 - homes, homes)
        return cls(sides, sgu, feeder * count + bus, (int(feeder[-1]) + 1, count))

    def by_household(self, side: str, values: Array) -> Floats:
        spread = np.zeros((len(values), len(self.sgu)))
        spread[:, self.traders[side]] = values
        return spread

    def by_bus(self, values: Floats) -> Array:
        """From (episodes, households) to (episodes, feeders, buses)."""
        size = self.buses[0] * self.buses[1]
        places = self.bus + size * np.arange(len(values))[:, None]
        sums = np.bincount(places.ravel(), values.ravel(), size * len(values))
        return sums.reshape(len(values), *self.buses)

    def from_radio(self, values: Array) -> Array:
        """From (episodes, neighbourhoods, SGUs, ...) to (episodes, households, ...)."""
        return values.reshape(len(values), -1, *values.shape[3:])[:, self.sgu]
