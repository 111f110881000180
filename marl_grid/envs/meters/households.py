"""The homes that episodes are drawn from, split by household."""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from marl_grid.core.arrays import Bools, Floats, Ints
from marl_grid.core.draws import Draws, derive
from marl_grid.core.errors import InputError
from marl_grid.core.simulation import Data
from marl_grid.data.readings import Readings
from marl_grid.data.synthetic import synthetic_fleet
from marl_grid.envs.meters.changes import CHANGES, changed
from marl_grid.envs.meters.days import rounded, statistics, usable_days
from marl_grid.envs.meters.settings import Changes, Source


class Library(NamedTuple):
    """Honest days that a thief can replay, from the lowest use up."""

    rows: Ints
    kwh: Floats  # mean reading


class Households:
    """Per-day arrays have a row for each usable meter-day, and a home's rows are together."""

    def __init__(self, source: Source) -> None:
        readings, unmetered, self.origin = _read(source)
        days, self.real = usable_days(readings), bool(source.readings)
        self.ids, self.labels = readings.ids, known_labels(readings, source.labels)
        self.count = np.bincount(readings.meter[days.rows], minlength=len(self.ids))
        self.first = self.count.cumsum() - self.count
        self.home, self.date = readings.meter[days.rows], readings.day[days.rows].astype(np.int64)
        self.splits = _split(self.ids, self.labels, np.flatnonzero(self.count), source)

        known = np.isin(self.home, self.splits["train"])
        self.resolution = source.resolution or resolution_of(days.kwh[known & (days.missing == 0)])
        if any(getattr(source.changes, name) for name in CHANGES):
            self._change(days.kwh, unmetered[days.rows] == 0, source.changes)
        self.kwh, self.missing = rounded(days.kwh, self.resolution), days.missing
        self.statistics = statistics(self.kwh)
        self.total = self.kwh.sum(axis=1, dtype=float)
        self.consumed = self.total + unmetered[days.rows]
        self.usual = float(self.kwh[known].mean())  # kWh a reading
        if not self.usual:
            raise InputError("env.readings: all the training homes' readings are zero")
        self.libraries = {split: self._library(homes) for split, homes in self.splits.items()}
        self.left_out_days = len(readings.kwh) - len(days.rows)

    def _change(self, kwh: Floats, working: Bools, shares: Changes) -> None:
        """In place. A faulty meter shows no change."""
        for home in np.flatnonzero(self.count):
            rows = self.first[home] + np.arange(self.count[home])
            if len(rows := rows[working[rows]]):
                kwh[rows] = changed(kwh[rows], self.date[rows], self.ids[home], shares)
        self.origin += " Holidays, moves, solar panels or cars are simulated in some homes."

    def pools(self, window: int) -> dict[str, Ints]:
        """Each split's homes that have enough days for an episode and its history."""
        pools = {split: homes[self.count[homes] >= window] for split, homes in self.splits.items()}
        if not all(map(len, pools.values())):
            raise InputError(
                f"env.days and env.history need {window} usable days a home, in each of training, "
                f"validation and testing. {(self.count >= window).sum()} of {len(self.ids)} homes "
                f"have that many, and the median is {np.median(self.count):.0f}. Lower the two."
            )
        return pools

    def draw(self, pool: Ints, feeder: Ints, window: int, draws: Draws) -> Ints:
        """The first row of each meter's window, (episodes, meters). `feeder` is each meter's.

        Neighbours are different homes on the same dates, as far as the pool allows.
        """
        seat, feeders = np.arange(len(feeder)) - np.searchsorted(feeder, feeder), feeder[-1] + 1
        home = pool[
            (draws.stream("home").integers(len(pool), feeders)[:, feeder] + seat) % len(pool)
        ]
        begins, room = self.date[self.first[pool]], self.count[pool] - window + 1
        span = int((begins + room).max() - begins.min())
        date = begins.min() + draws.stream("date").integers(span, feeders)[:, feeder]
        later = date - self.date[self.first[home]] + 7 * (seat // len(pool))
        return self.first[home] + later % (self.count[home] - window + 1)

    def data(self, pools: dict[str, Ints], history: int) -> Data:
        facts = {
            "intervals": np.array(self.kwh.shape[1]),
            "history": np.array(history),
            "resolution": np.array(self.resolution),
            "labelled": np.array((self.labels == 1).any()),
        }
        seen = np.setdiff1d(np.concatenate([*pools.values()]), pools["test"])
        hashes = id_hashes(self.ids[seen]), id_hashes(self.ids[pools["test"]])
        return Data(self._describe(pools), (), facts, *hashes)

    def _describe(self, pools: dict[str, Ints]) -> str:
        train, validation, test = (len(pools[split]) for split in ("train", "validation", "test"))
        thieves = int((self.labels == 1).sum())
        counts = {
            "meter-days with large gaps are left out.": self.left_out_days,
            "homes have too few days and are left out.": len(self.ids)
            - sum(map(len, pools.values())),
            "homes are labelled as thieves, and count as such on all their days.": thieves,
            "unlabelled homes are assumed honest.": self.real * int((self.labels < 0).sum()),
        }
        return " ".join(
            [
                self.origin,
                f"{train:,} homes are for training, {validation:,} for thresholds and {test:,} for "
                "evaluation. Episodes reuse them, so other homes may differ by more than the "
                "intervals show.",
                *(f"{count:,} {what}" for what, count in counts.items() if count),
                f"All{' other' * bool(thieves)} theft is injected, and feeders are simulated.",
            ]
        )

    def _library(self, homes: Ints) -> Library:
        honest = np.isin(self.home, homes[self.labels[homes] != 1]) & (self.total > 0)
        rows = np.flatnonzero(honest if honest.any() else np.isin(self.home, homes))
        rows = rows[np.argsort(self.statistics[rows, 0], kind="stable")]
        return Library(rows, self.statistics[rows, 0])


def load_households(source: Source) -> Households:
    """Stages with other settings share the homes, unless a file has changed since."""
    files = [*source.readings, *([source.labels] if source.labels else [])]
    stamps = tuple((s.st_mtime_ns, s.st_size) for f in files if f.is_file() and (s := f.stat()))
    return _load(source.model_dump_json(include=set(Source.model_fields)), stamps)


@lru_cache(maxsize=1)
def _load(source: str, stamps: object) -> Households:
    return Households(Source.model_validate_json(source))


def id_hashes(ids: Iterable[str]) -> Ints:
    return np.array([derive("meter", name) for name in ids], np.int64)


def _read(source: Source) -> tuple[Readings, Floats, str]:
    if not source.readings:
        return *synthetic_fleet(source.synthetic), "All households are synthetic."
    from marl_grid.data.meters import read_meters  # its libraries are slow to import

    readings = read_meters(source.readings, **source.format.model_dump(exclude_defaults=True))
    # A download's name often holds an account number, so it stays out of reports.
    return readings, np.zeros(len(readings.kwh)), f"Real readings: {readings.describe()}"


def known_labels(readings: Readings, file: Path | None) -> Ints:
    """1 for a known thief, 0 for a home known to be honest, and -1 for the rest."""
    labels = np.full(len(readings.ids), -1) if readings.labels is None else readings.labels
    if not file:
        return labels
    from marl_grid.data.meters import read_labels

    given = read_labels(file)
    if given.keys().isdisjoint(readings.ids):
        raise InputError(f"{file}: none of its meter ids is in the readings")
    return np.array([given.get(name, old) for name, old in zip(readings.ids, labels, strict=True)])


def _split(ids: np.ndarray, labels: Ints, homes: Ints, source: Source) -> dict[str, Ints]:
    """Ids alone decide, so every training seed holds out the same homes."""
    order = np.array(sorted(homes, key=lambda home: derive(source.household_split, ids[home])), int)
    parts: dict[str, list[int]] = {name: [] for name in ("test", "validation", "attacker", "train")}
    # Known thieves are few, so they are dealt out separately.
    for kind in (order[labels[order] != 1], order[labels[order] == 1]):
        least = int(len(kind) >= 3)
        test, held = (
            max(least, round(len(kind) * s)) for s in (source.held_out, source.validation)
        )
        own = round((len(kind) - test - held) * source.attacker_homes)
        for part, chosen in zip(
            parts.values(), np.split(kind, np.cumsum([test, held, own])), strict=True
        ):
            part.extend(chosen)
    if not source.attacker_homes:
        del parts["attacker"]
    if not all(parts.values()):
        raise InputError(
            f"env.readings: {len(homes)} home(s) with a usable day are too few to split into "
            f"{', '.join(parts)}. To rank a few meters, train on other homes and use detect."
        )
    return {name: order[np.isin(order, part)] for name, part in parts.items()}


def resolution_of(kwh: Floats) -> float:
    """The coarsest power of ten that nearly all readings are multiples of, down to 1 Wh."""
    sample = kwh.ravel()[:: max(1, kwh.size // 100_000)]
    sample = sample[sample > 0]
    for step in (1.0, 0.1, 0.01):
        on_grid = np.isclose(sample, rounded(sample, step), rtol=1e-6, atol=1e-6)
        if on_grid.sum() > 0.99 * len(sample):  # the hour that clocks repeat holds means
            return step
    return 0.001
