"""The page beside the list of visits. Its charts are plain SVG, since there may be hundreds."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from marl_grid.core.arrays import Floats
from marl_grid.detection.inquiry import Inquiry
from marl_grid.detection.notes import limits, summary
from marl_grid.envs.meters.evidence.change import LEAST_DAYS
from marl_grid.report.pages import write_page

MOST_CHARTS = 200  # of suspects, and of feeders
_UNSURE = 0.015  # share of a feeder's energy, below which a gap may be losses
WIDTH, HEIGHT = 600, 120


class Chart(NamedTuple):
    lines: dict[str, str]  # SVG paths, by their style
    ticks: list[tuple[float, str]]  # height and label
    mark: float | None  # where theft seems to begin


def write_visits_page(
    path: Path, table: pd.DataFrame, inquiry: Inquiry, price: float, notes: Sequence[str]
) -> None:
    exports, chosen = inquiry.exports, table[table["inspect"]]
    places, suspects = {name: n for n, name in enumerate(exports.readings.ids)}, []
    for row in chosen[:MOST_CHARTS].itertuples():
        n = places[row.meter]
        use, usual, since = inquiry.use[n], inquiry.usual[n], inquiry.meters["since"][n]
        lines = {"peers": usual} if inquiry.has_peers else {}
        if (before := np.isfinite(use + usual)[:since]).sum() >= LEAST_DAYS:
            lines["past"] = usual * use[:since][before].sum() / usual[:since][before].sum()
        suspects.append((row, _chart(exports.days, lines | {"own": use}, since)))
    feeders = []
    for place, (gap, reported) in inquiry.gaps.items():
        assert exports.supply
        name, known = exports.supply.ids[place], np.isfinite(gap)
        own = {"name": name, "homes": (inquiry.feeder == place).sum(), "days": known.sum()}
        own |= {"share": gap[known].sum() / max(reported[known].sum(), 1e-9), "chart": None}
        own |= {"kwh": gap[known].mean() if known.any() else 0.0, "gap": gap}
        visited = chosen["missing_kwh"][chosen["feeder"] == name]
        left = own["kwh"] - visited.sum() / len(gap)
        own["left"] = left if known.any() and left > _UNSURE * reported[known].mean() else 0
        feeders.append(own | {"visits": len(visited)})
    feeders.sort(key=lambda own: -own["kwh"])
    for own in feeders[:MOST_CHARTS]:
        own["chart"] = own["days"] and _chart(exports.days, {"own": own["gap"]}, None)
    write_page(
        path,
        __package__,
        title="Meters to inspect",
        summary=summary(table, inquiry, price),
        limits=limits(inquiry),
        notes=notes,
        suspects=suspects,
        more=len(chosen) - len(suspects),
        feeders=feeders,
        others=list(table[(table["status"] != "scored") & ~table["inspect"]].itertuples()),
        first=exports.days[0],
        last=exports.days[-1],
        width=WIDTH,
        height=HEIGHT,
    )


def _chart(days: np.ndarray, series: dict[str, Floats], since: int | None) -> Chart:
    across = (days - days[0]).astype(int) * WIDTH / max((days[-1] - days[0]).astype(int), 1)
    if len(days) > 100:  # single days would hide the trend
        series = {
            name: pd.Series(kwh)
            .rolling(7, 1, center=True)
            .mean()
            .where(np.isfinite(kwh))
            .to_numpy()
            for name, kwh in series.items()
        }
    every = np.concatenate([[0, 0.1], *series.values()])
    low, high = np.nanmin(every), np.nanmax(every)

    def height(kwh: Floats | float) -> Floats:
        return HEIGHT * (high - kwh) / (high - low)

    lines = {}
    for name, kwh in series.items():
        known = np.isfinite(kwh)
        pens = np.where(np.append(False, known[:-1]), "L", "M")[known]
        points = zip(pens, across[known], height(kwh)[known], strict=True)
        lines[name] = "".join(f"{pen}{x:.0f} {y:.0f}" for pen, x, y in points)
    marks = [0, high] if high > 0.15 * (high - low) else [0]
    marks += [low] * bool(-low > 0.15 * (high - low))
    ticks = [(float(height(kwh)), f"{kwh:.3g}") for kwh in marks]
    return Chart(lines, ticks, None if since is None else across[since])
