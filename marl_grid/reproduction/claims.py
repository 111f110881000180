"""A paper's claims, the rules that judge them, and tables of estimates."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from marl_grid.core.arrays import Floats, Ratio
from marl_grid.evaluation.statistics import Estimate, estimate, mean
from marl_grid.report.tables import Table

REPRODUCED, NOT_REPRODUCED, NOT_COMPARABLE = "reproduced", "not reproduced", "not comparable"


class Claim(NamedTuple):
    claim: str
    paper: str
    ours: str
    control: str
    verdict: str
    assumed: str


class Sheet(NamedTuple):
    """One of the paper's tables, or a panel's points. All rows have the same columns."""

    title: str
    label: str  # of the rows
    rows: Mapping[str, Mapping[str, Estimate]]
    digits: int = 1

    @property
    def columns(self) -> list[str]:
        return list(next(iter(self.rows.values())))

    def table(self) -> Table:
        rows = [
            [name, *(cell.show(self.digits) for cell in row.values())]
            for name, row in self.rows.items()
        ]
        return Table(self.title, [self.label, *self.columns], rows)

    def column(self, name: str) -> dict[str, Estimate]:
        return {label: row[name] for label, row in self.rows.items()}


class Plot(NamedTuple):
    """One of the paper's figures. Each sheet is a panel, with its rows along the x-axis."""

    title: str
    note: str
    panels: list[Sheet]
    unit: str
    log: bool = False


def curves(title: str, label: str, x: Iterable[float], lines: Mapping[str, Floats]) -> Sheet:
    """Each line is (seeds, points)."""
    rows = {
        f"{at:g}": {name: over_seeds(values[:, place]) for name, values in lines.items()}
        for place, at in enumerate(x)
    }
    return Sheet(title, label, rows)


def verdict(holds: Iterable[bool]) -> str:
    return REPRODUCED if all(holds) else NOT_REPRODUCED


def positive(cases: Iterable[Estimate]) -> str:
    """A claim of direction needs every case's interval above zero."""
    return verdict(case.low > 0 for case in cases)


def span(cases: Mapping[str, Estimate], digits: int = 1, unit: str = "") -> str:
    """The lowest and the highest case."""
    ranked = sorted(cases, key=lambda name: np.nan_to_num(cases[name].value))
    ends = dict.fromkeys([ranked[0], ranked[-1]])
    return " … ".join(f"{name}: {cases[name].show(digits, unit)}" for name in ends)


def listed(cases: Mapping[str, Estimate], digits: int = 1, unit: str = "") -> str:
    return "; ".join(f"{name}: {case.show(digits, unit)}" for name, case in cases.items())


def in_percent(ratio: Ratio) -> Estimate:
    return estimate(Ratio(100 * ratio.total, ratio.weight))


def difference(first: Ratio, second: Ratio, scale: float = 1) -> Estimate:
    """Of two ratios on the same episodes and seeds. Each is linearized, so that they pair."""

    def by_episode(ratio: Ratio) -> Floats:
        weight = ratio.weight.mean(axis=1, keepdims=True)
        weight = np.where(weight == 0, np.nan, weight)
        value = ratio.total.mean(axis=1, keepdims=True) / weight
        return value + (ratio.total - value * ratio.weight) / weight

    return mean(scale * (by_episode(first) - by_episode(second)))


def over_seeds(values: Floats) -> Estimate:
    """From one number a seed. A single seed has no interval."""
    return mean(values[:, None]) if len(values) > 1 else Estimate(float(values[0]), np.nan, np.nan)
