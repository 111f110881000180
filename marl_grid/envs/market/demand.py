"""Where traders' energy comes from: the paper's process, or real charging records."""

from typing import NamedTuple, Protocol

import numpy as np

from marl_grid.core.arrays import Floats, Ints
from marl_grid.core.draws import Draws, derive
from marl_grid.core.errors import InputError
from marl_grid.core.simulation import Data, Split
from marl_grid.envs.market.settings import MarketSettings


class Growth(NamedTuple):
    """How a trader's need can change from one slot to the next. The auctioneer knows this."""

    carry_over: float
    least: float  # new kWh
    most: float
    once: bool  # all energy comes on arrival, and the trader may leave at any time


class Stay(NamedTuple):
    """When traders are in the market, and with what, (episodes, traders)."""

    arrival: Ints  # first slot
    departure: Ints  # first slot after the last
    kwh: Floats  # need on arrival


class Process(Protocol):
    growth: Growth
    typical: float  # kWh, the scale of a need
    largest: float

    def stay(self, draws: Draws, traders: int, split: Split) -> Stay: ...

    def fresh(self, stay: Stay, slot: int, draws: Draws) -> Floats:
        """New kWh at the start of a slot."""


class Steady:
    """Equations 19 and 20: in every slot, 0.5 to 1.5 times `kwh` on top of what is carried over."""

    def __init__(self, slots: int, carry_over: float, kwh: float = 1.0) -> None:
        self.slots = slots
        self.growth = Growth(carry_over, 0.5 * kwh, 1.5 * kwh, once=False)
        self.typical = 3 * kwh
        self.largest = 1.5 * kwh * slots

    def stay(self, draws: Draws, traders: int, split: Split) -> Stay:
        arrival = np.zeros((len(draws.episodes), traders), np.int64)
        return Stay(arrival, arrival + self.slots, np.zeros(arrival.shape))

    def fresh(self, stay: Stay, slot: int, draws: Draws) -> Floats:
        _, least, most, _ = self.growth
        return least + (most - least) * draws.uniform(stay.kwh.shape[1])


class Charging:
    """Each buyer is one real charge, placed by its time of day in an episode of 24 hours.

    Charges are pooled over sites and days, because one site has few cars at once.
    """

    def __init__(self, settings: MarketSettings, slots: int) -> None:
        import pandas as pd  # slow to import

        from marl_grid.data.charging import read_charges
        from marl_grid.data.table.sheets import named_files

        assert settings.charging
        charges = read_charges(settings.charging, "env.columns.", **settings.columns.model_dump())
        hour = charges.quietest_hour() if settings.start_hour is None else settings.start_hour
        day, second = np.divmod(charges.arrival.astype(np.int64) - hour * 3600, 24 * 3600)
        slot_hours = 24 / slots
        arrival = second * slots // (24 * 3600)
        end = np.ceil((second / 3600 + charges.hours) / slot_hours - 1e-9).astype(np.int64)
        departure = np.clip(end, arrival + 1, slots)
        # A stay that is cut off at the episode's end can't take all its energy.
        kwh = np.minimum(charges.kwh, settings.charger_kw * slot_hours * (departure - arrival))
        splits = _split_by_day(day, hour, settings.held_out, named_files(settings.charging)[1])
        self.pools = {
            s: Stay(arrival[rows], departure[rows], kwh[rows]) for s, rows in splits.items()
        }
        known = self.pools["train"].kwh
        self.mean = float(known.mean())
        self.growth = Growth(1.0, 0.0, float(known.max()), once=True)
        self.typical = self.mean
        self.largest = settings.charger_kw * 24
        notes = "".join(f"; {note}" for note in charges.notes)
        left_out = "".join(f"; left out: {n:,} {why}" for why, n in charges.left_out.items())
        # Rounded, so that a charge is known again in another export of the same records.
        keys = np.rint([charges.arrival.astype(np.int64), charges.hours * 60, charges.kwh * 100])
        hashes = (
            pd.util.hash_pandas_object(pd.DataFrame(keys.T), index=False).to_numpy().view(np.int64)
        )
        self.data = Data(
            f"Buyers: {len(kwh):,} real charges{notes}{left_out}. "
            f"{len(splits['test']):,} of them, on held-out days, are kept for evaluation. "
            f"Days start at {hour:02}:00. Sellers and all prices are synthetic.",
            fitted_on=np.delete(hashes, splits["test"]),
            held_out=hashes[splits["test"]],
        )

    def stay(self, draws: Draws, traders: int, split: Split) -> Stay:
        pool = self.pools[split]
        picks = draws.integers(len(pool.kwh), traders)
        return Stay(pool.arrival[picks], pool.departure[picks], pool.kwh[picks])

    def fresh(self, stay: Stay, slot: int, draws: Draws) -> Floats:
        return stay.kwh * (stay.arrival == slot)


def _split_by_day(day: Ints, hour: int, held_out: float, source: str) -> dict[Split, Ints]:
    """Rows for each split. The dates alone decide, so runs with any seed hold out the same days."""
    days = sorted(np.unique(day).tolist(), key=derive)
    test = max(1, round(len(days) * held_out))
    validation = max(1, test // 2)
    if len(days) <= test + validation:
        raise InputError(
            f"{source}: has charges on {len(days)} day(s) from {hour:02}:00. "
            "At least 3 are needed: for training, validation and testing."
        )
    parts: dict[Split, list[int]] = {
        "test": days[:test],
        "validation": days[test : test + validation],
        "train": days[test + validation :],
    }
    return {split: np.flatnonzero(np.isin(day, chosen)) for split, chosen in parts.items()}
