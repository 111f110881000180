"""report.html: one file, with its charts inside."""

import os
from base64 import b64encode
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from io import BytesIO
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING
from unittest.mock import patch

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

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
    "svg.hashsalt": "marl_grid",  # else each rendering gets new ids
}


def render_report(
    results: Crossplay,
    title: str,
    progress: pd.DataFrame,
    notes: Sequence[str],
    tables: Sequence[findings.Table],
) -> str:
    _import_matplotlib()
    from matplotlib import style

    from marl_grid.evaluation import charts

    contest, simulation = results.contest, results.simulation
    attacked = bool(contest.attacks)
    with style.context(_STYLE, after_reset=True):
        pictures = {
            "heat_map": attacked and _embed(charts.heat_map(results)),
            "damage": attacked and _embed(charts.damage_curves(results)),
            "learning": len(progress) and _embed(charts.learning_curves(progress, simulation)),
            "critics": (critics := charts.critic_curves(progress)) and _embed(critics),
            "episode": _embed(charts.episode(results)),
        }
        own = [(*words, _embed(figure)) for *words, figure in simulation.charts(results.outcomes())]
    pages = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    return pages.get_template("report.html").render(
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
