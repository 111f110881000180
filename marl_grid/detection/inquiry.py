"""The meter environment's own filter, run on an export as on one long first day."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from marl_grid.core.arrays import Arrays, Floats, Ints
from marl_grid.detection.exports import Exports
from marl_grid.detection.mapping import true_feeders
from marl_grid.detection.missing import Suspect, missing_energy
from marl_grid.envs.meters.evidence.change import LEAST_PEERS
from marl_grid.envs.meters.evidence.clues import NONE
from marl_grid.envs.meters.evidence.filters import Combined, total_odds


@dataclass(frozen=True)
class Inquiry:
    exports: Exports
    feeder: Ints  # each meter's, with wrong entries put right
    meters: pd.DataFrame  # in the readings' order
    use: Floats  # kWh, (meters, days)
    usual: Floats  # the median of its peers
    dead: np.ndarray  # whether a day reads zero, or one value
    gaps: dict[int, Floats]  # each feeder's kWh a day beyond losses, and those reported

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
        kwh = seen["record.kwh"][0]
        dead[meters] = use[meters] == 0
        if kwh.shape[2] >= 24:
            dead[meters] |= (kwh == kwh[..., :1]).all(axis=2)
        odds = pd.DataFrame({name: clue.odds[0] for name, clue in clues.items()}, meters).fillna(
            NONE
        )
        strongest = odds.to_numpy().argmax(axis=1)
        table = pd.DataFrame(
            {"odds": total_odds(clues)[0], "clue": odds.columns[strongest]}, meters
        )
        table["since"] = np.array([clue.since[0] for clue in clues.values()])[
            strongest, range(len(meters))
        ]
        table[["kwh", "error"]] = 0.0
        table["by_feeder"] = False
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
    table.loc[table.index[own], "by_feeder"] = np.isfinite(found.gap[0]).sum() >= 3
    return found.gap
