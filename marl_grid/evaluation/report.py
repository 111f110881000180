"""report.html: one file, with its charts inside."""

import os
import re
from base64 import b64encode
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING
from unittest.mock import patch

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from marl_grid.core.files import write_whole
from marl_grid.evaluation import findings
from marl_grid.evaluation.crossplay import Crossplay

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STYLE = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # a dollar sign in a user's name is a dollar sign
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.hashsalt": "marl_grid",  # else each rendering gets new ids
}


def write_report(
    out: Path,
    results: Crossplay,
    title: str,
    progress: pd.DataFrame,
    notes: Sequence[str],
    tables: Sequence[findings.Table],
    chart_format: str | None,
) -> None:
    """With a `chart_format`, each chart is also saved in `out`/charts."""
    _import_matplotlib()
    from matplotlib import style

    from marl_grid.evaluation import charts

    contest, simulation = results.contest, results.simulation
    attacked = bool(contest.attacks)
    with style.context(_STYLE, after_reset=True):
        figures = {
            "heat_map": charts.heat_map(results) if attacked else None,
            "damage": charts.damage_curves(results) if attacked and results.budgets[1:] else None,
            "learning": charts.learning_curves(progress, simulation) if len(progress) else None,
            "critics": charts.critic_curves(progress),
            "episode": charts.episode(results),
        }
        domain = simulation.charts(results.outcomes())
        pictures = {name: figure and _embed(figure) for name, figure in figures.items()}
        own = [(chart.title, chart.note, _embed(chart.figure)) for chart in domain]
        figures |= {re.sub(r"\W+", "_", chart.title.lower()): chart.figure for chart in domain}
        for name, figure in figures.items():
            if figure and chart_format:
                (out / "charts").mkdir(exist_ok=True)
                figure.savefig(out / "charts" / f"{name}.{chart_format}", dpi=150)
    pages = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    page = pages.get_template("report.html").render(
        title=title,
        simulation=simulation,
        episodes=len(results.episodes.numbers),
        budget=f"{results.budgets[-1]:g}",
        findings=findings.findings(results, progress),
        notes=notes,
        defenses=findings.defense_table(results),
        calm=findings.calm_table(results),
        attacks=[findings.attack_table(results, name) for name in contest.defenses if attacked],
        comparisons=[*tables, *findings.comparison_tables(results)],
        pictures=pictures,
        charts=own,
    )
    write_whole(out / "report.html", page)


@cache
def _import_matplotlib() -> TemporaryDirectory[str]:
    """On import it writes a font list into the user's home, unless it's given another place."""
    scratch = TemporaryDirectory(prefix="marl-grid-")
    with patch.dict(os.environ, MPLCONFIGDIR=os.environ.get("MPLCONFIGDIR", scratch.name)):
        import_module("matplotlib.style")
        import_module("matplotlib.figure")
    return scratch


def _embed(figure: "Figure") -> str:
    svg = BytesIO()
    figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return f"data:image/svg+xml;base64,{b64encode(svg.getvalue()).decode()}"
