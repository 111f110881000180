"""A paper's figure, drawn from sheets whose rows are numbers."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from marl_grid.report.charts import panels
from marl_grid.reproduction.claims import Plot

_MARKED = 8  # with more points, a line goes without markers


def draw(plot: Plot) -> Figure:
    count = len(plot.panels)
    figure, places = panels(count, columns=4 if count > 4 else 3 if count == 3 else 2, height=2.7)
    names = list(dict.fromkeys(name for sheet in plot.panels for name in sheet.columns))
    lines = {}
    for axes, sheet in zip(places, plot.panels, strict=True):
        few = len(sheet.rows) <= _MARKED
        for name in sheet.columns:
            points, place = sheet.column(name), names.index(name)
            x, (value, low, high) = list(map(float, points)), np.array([*points.values()]).T
            (lines[name],) = axes.plot(x, value, color=f"C{place}", marker="." if few else "")
            axes.fill_between(x, low, high, color=f"C{place}", alpha=0.12, lw=0)
        axes.set(title=sheet.title, xlabel=sheet.label, ylabel=plot.unit)
        if plot.log:
            axes.set_xscale("log")
            axes.xaxis.set_minor_locator(NullLocator())
        if few:
            axes.set_xticks(list(map(float, sheet.rows)), list(sheet.rows))
        else:
            axes.xaxis.set_major_locator(MaxNLocator(4))
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=min(len(lines), 4))
    return figure
