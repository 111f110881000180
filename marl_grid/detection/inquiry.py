"""The meter environment's own filter, run on an export as on one long first day."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from marl_grid.core.arrays import Arrays, Bools, Floats, Ints
from marl_grid.detection.exports import Exports
from marl_grid.detection.mapping import true_feeders
from marl_grid.detection.missing import Suspect, missing_energy
from marl_grid.envs.meters.days import dead_days
from marl_grid.envs.meters.evidence.change import LEAST_PEERS
from marl_grid.envs.meters.evidence.filters import Combined, total_odds


@dataclass(frozen=True)
class Inquiry:
    exports: Exports
    feeder: Ints  # each meter's, with wrong entries put right
    meters: pd.DataFrame  # in the readings' order
    use: Floats  # kWh, (meters, days)
    usual: Floats  # the median of its peers
    dead: Bools  # whether a day reads zero, or one value
    gaps: dict[int, Floats]  # each feeder's kWh a day beyond losses, and those reported

    @cached_property
    def balanced(self) -> Bools:
        """Whether each meter-day has a gap of its feeder's to be held against."""
        unknown = np.full((2, self.use.shape[1]), np.nan)
        return np.isfinite([self.gaps.get(place, unknown)[0] for place in self.feeder])

    @property
    def has_peers(self) -> bool:
        return len(self.use) >= LEAST_PEERS


def inquire(exports: Exports) -> Inquiry:
    feeder, shape = true_feeders(exports), (len(exports.readings.ids), len(exports.days))
    use, usual, dead = (
        np.zeros(shape, np.float32),
        np.zeros(shape, np.float32),
        np.zeros(shape, bool),
    )
    tables, gaps = [], {}
    # The use of a meter without readings would pass for theft.
    incomplete = {exports.map[meter] for meter in exports.absent}
    for meters in exports.blocks(feeder):
        seen = exports.observations(meters, feeder[meters])
        places = np.unique(feeder[meters][feeder[meters] >= 0])
        if exports.supply:
            seen["feeder.incomplete"] = np.isin(exports.supply.ids[places], [*incomplete])[None]
        clues, state = Combined(name="combined").weigh(seen, {})
        use[meters], usual[meters] = np.moveaxis(state["days/use"][0], -1, 0)
        dead[meters] = dead_days(seen["record.kwh"][0], use[meters])
        strongest = np.argmax([clue.odds[0] for clue in clues.values()], axis=0)
        since = np.choose(strongest, [clue.since[0] for clue in clues.values()])
        table = pd.DataFrame({"odds": total_odds(clues)[0], "since": since}, meters)
        table = table.assign(
            clue=np.array(list(clues))[strongest], kwh=0.0, error=0.0, voltage=False
        )
        if "days/local" in state:
            own = seen["detector.feeder"][0]
            measured = state["days/local"][0, ..., 2].any(axis=2)  # by feeder and seat
            seat = pd.Series(own).groupby(own).cumcount().to_numpy() * (own >= 0)
            table["voltage"] = measured[own, seat] & (own >= 0)
        for place in np.unique(seen["detector.feeder"]):
            gap = _estimate(table, seen, place, use[meters], usual[meters])
            if place >= 0:
                gaps[int(places[place])] = gap
        tables.append(table)
    return Inquiry(exports, feeder, pd.concat(tables).sort_index(), use, usual, dead, gaps)


def _estimate(table: pd.DataFrame, seen: Arrays, place: int, use: Floats, usual: Floats) -> Floats:
    """Fill in what one feeder's suspects hide, and return its daily gap."""
    own = np.flatnonzero(seen["detector.feeder"][0] == place)
    rows = table.iloc[own].reset_index(drop=True).query("odds > 0")
    suspects = [
        Suspect(row.Index, row.clue, row.since, use[own[row.Index]], usual[0])
        for row in rows.itertuples()
    ]
    supplied = seen["record.supplied"][0, place] if place >= 0 else None
    complete = place >= 0 and not seen["feeder.incomplete"][0, place]
    typical = float(np.nanmean(use)) if np.isfinite(use).any() else 0.0
    found = missing_energy(suspects, seen["record.kwh"][0, own], supplied, complete, typical)
    table.loc[table.index[own[rows.index]], ["kwh", "error"]] = np.c_[found.kwh, found.error]
    return found.gap
