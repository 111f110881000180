"""A reproduction's files: claims.csv, figures.csv and report.html."""

import shlex
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from marl_grid.core.files import write_whole
from marl_grid.core.keys import leaves
from marl_grid.evaluation.statistics import Estimate
from marl_grid.networks.architectures import torch_threads
from marl_grid.plan.loading import override_keys
from marl_grid.report.pages import REPORT, drawing, embed, write_page
from marl_grid.report.tables import Table
from marl_grid.reproduction.claims import Claim, Plot, Sheet
from marl_grid.reproduction.paper import Paper
from marl_grid.reproduction.request import Request
from marl_grid.reproduction.trained import Trained
from marl_grid.runs.display import Display


def write_account(
    out: Path,
    request: Request,
    paper: Paper,
    runs: Mapping[str, Trained],
    chart_format: str | None,
    display: Display,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Returns the rows of claims.csv and of figures.csv."""
    first = next(iter(runs.values()))
    with torch_threads(first.config.threads), display:
        display.advance("evaluation", 0, 1)
        exhibits = list(paper.examine(runs))
        display.advance("evaluation", 1, 1)
    claims = [claim for claim in exhibits if isinstance(claim, Claim)]
    if request.quick or len(first.lineups) == 1:
        withheld = "no verdict (quick run)" if request.quick else "no verdict (one seed)"
        claims = [claim._replace(verdict=withheld) for claim in claims]
    sheets = [sheet for sheet in exhibits if isinstance(sheet, Sheet)]
    plots = [plot for plot in exhibits if isinstance(plot, Plot)]
    titled = [(sheet.title, sheet) for sheet in sheets]
    titled += [(f"{plot.title}: {sheet.title}", sheet) for plot in plots for sheet in plot.panels]
    figures = pd.DataFrame(
        [
            (title, row, column, *figure)
            for title, sheet in titled
            for row, cells in sheet.rows.items()
            for column, figure in cells.items()
        ],
        columns=["exhibit", "row", "column", *Estimate._fields],
    ).assign(quick=request.quick)
    write_whole(out / "figures.csv", figures.to_csv(index=False))
    write_whole(out / "claims.csv", (verdicts := pd.DataFrame(claims)).to_csv(index=False))

    with drawing():
        from marl_grid.reproduction.plots import draw

        charts = [(p.title, p.note, embed(draw(p), p.title, out, chart_format)) for p in plots]
    notes = _notes(request, first)
    write_page(
        out / REPORT,
        __package__,
        title=f"Reproduction: {request.paper}" + " (quick)" * request.quick,
        citation=paper.citation,
        notes=notes,
        provenance=first.simulation.data.description,
        claims=claims,
        charts=charts,
        tables=[sheet.table() for sheet in sheets],
    )
    rows = [[claim.claim, claim.ours, claim.verdict] for claim in claims]
    display.table(Table(paper.citation, ["Claim", "Ours", "Verdict"], rows))
    display.say(*notes, first.simulation.data.description, f"Report: {out / REPORT}")
    return verdicts, figures


def _notes(request: Request, run: Trained) -> list[str]:
    seeds = len(run.lineups)
    notes = [f"Training seeds: {seeds}. Test episodes: {len(run.episodes.numbers):,}."]
    if seeds == 1:
        notes.append("With one seed, the intervals leave out the luck of training.")
    if request.quick:
        notes.insert(0, "This is a quick run, far below the published size. It gives no verdicts.")
    if request.overrides:
        # Reports get passed around, and a file's path may hold an account number.
        files = [
            key
            for key, value in leaves(run.simulation.settings.model_dump(), "env")
            if isinstance(value, Path)
        ]
        shown = [
            f"{key}=FILE" if any(f"{own}.".startswith(f"{key}.") for own in files) else text
            for text, key in zip(request.overrides, override_keys(request.overrides), strict=True)
        ]
        notes.append(f"Set for this run: {shlex.join(shown)}")
    return notes
