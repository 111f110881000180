"""A benchmark's report.html."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from marl_grid.benchmarking.entries import Entry
from marl_grid.benchmarking.leaderboard import Leaderboard, attack_table
from marl_grid.benchmarking.tasks import Task
from marl_grid.evaluation.ranking import cost_counts
from marl_grid.report.pages import REPORT, drawing, embed, write_page


def write_report(
    out: Path, task: Task, board: Leaderboard, own: Entry | None, findings: Sequence[str]
) -> None:
    with drawing():
        from matplotlib.figure import Figure

        figure = Figure((8, 1 + 0.35 * len(board.entries)), layout="constrained")
        names = [entry.name for entry in board.entries]
        colours = ["C1" if entry is own else "C0" for entry in board.entries]
        panels = figure.subplots(1, 2, sharey=True, width_ratios=[2, 1])
        labels = "Damage by the worst attack, %", "Cost when nobody attacks, %"
        for axes, measure, label in zip(panels, (board.damage, board.cost), labels, strict=True):
            value, low, high = np.array([measure(entry) for entry in board.entries]).T
            axes.barh(names, value, xerr=np.abs([value - low, high - value]), color=colours)
            axes.set(xlabel=label)
        panels[0].invert_yaxis()
        picture = embed(figure, "ranking", out, None)
    write_page(
        out / REPORT,
        __package__,
        title=f"Benchmark {task.name}",
        about=task.about,
        threat=board.threat,
        cost_counts=cost_counts(board.threat),
        findings=findings,
        picture=picture,
        ranking=board.table(),
        attacks=own and attack_table(own),
        shape=board.bare.episodes("calm").shape,
    )
