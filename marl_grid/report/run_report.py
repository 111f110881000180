"""A run's report.html."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from marl_grid.evaluation.crossplay import Crossplay
from marl_grid.report.findings import findings
from marl_grid.report.pages import REPORT, drawing, embed, write_page
from marl_grid.report.tables import (
    Table,
    attack_table,
    calm_table,
    comparison_tables,
    defense_table,
)


def write_report(
    out: Path,
    results: Crossplay,
    title: str,
    progress: pd.DataFrame,
    notes: Sequence[str],
    tables: Sequence[Table],
    chart_format: str | None,
) -> None:
    contest, simulation = results.contest, results.simulation
    attacked = bool(contest.attacks)
    with drawing():
        from marl_grid.report import charts

        figures = {
            "heat_map": charts.heat_map(results) if attacked else None,
            "damage": charts.damage_curves(results) if attacked and results.budgets[1:] else None,
            "learning": charts.learning_curves(progress, simulation) if len(progress) else None,
            "critics": charts.critic_curves(progress),
            "episode": charts.episode(results),
        }
        pictures = {
            name: figure and embed(figure, name, out, chart_format)
            for name, figure in figures.items()
        }
        own = [
            (heading, note, embed(figure, heading, out, chart_format))
            for heading, note, figure in charts.domain_charts(results)
        ]
    write_page(
        out / REPORT,
        __package__,
        title=title,
        simulation=simulation,
        episodes=len(results.episodes.numbers),
        budget=f"{results.budgets[-1]:g}",
        findings=findings(results, progress),
        notes=notes,
        defenses=defense_table(results),
        calm=calm_table(results),
        attacks=[attack_table(results, name) for name in contest.defenses if attacked],
        comparisons=[*tables, *comparison_tables(results)],
        pictures=pictures,
        charts=own,
    )
