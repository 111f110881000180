"""`detect`: from a utility's exports to a list of visits."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from marl_grid.core.errors import InputError
from marl_grid.core.files import write_whole
from marl_grid.core.imports import trusting
from marl_grid.core.settings import user_path
from marl_grid.data.meters import read_meters
from marl_grid.detection.inquiry import inquire
from marl_grid.detection.notes import limits, summary
from marl_grid.detection.page import write_visits_page
from marl_grid.detection.reading import Location, read_exports
from marl_grid.detection.visits import visits
from marl_grid.envs.meters.households import known_labels
from marl_grid.envs.meters.metrics import ranking


@dataclass(frozen=True)
class Detection:
    table: pd.DataFrame  # a row per meter, most suspicious first
    notes: list[str]  # what ran on what, without ids
    page: Path | None = None


def detect(
    run: Location | Sequence[Location] | None = None,
    files: Location | Sequence[Location] | None = None,
    *,
    out: Location | None = None,
    stage: str | None = None,
    trial: int | None = None,
    feeders: Location | None = None,
    feeder_readings: Location | None = None,
    feeder_options: Mapping[str, Any] | None = None,
    voltages: Location | None = None,
    voltage_options: Mapping[str, Any] | None = None,
    price: float = 0.15,
    visit_cost: float = 30,
    labels: Location | None = None,
    trust: bool = False,
    **options: Any,
) -> Detection:
    """`detect(files)`, or `detect(run, files)` to rank the meters by that run's detector.

    The files are read with `options`, as by `read_meters`. `feeders` maps meters to feeders, whose
    own meters' readings are in `feeder_readings`. `price` is that of a kWh.
    """
    if files is None:
        run, files = None, run
    if not files:
        raise InputError("name at least one meter file")
    if not (0 < price < math.inf and 0 <= visit_cost < math.inf):
        raise InputError("--price must be above 0, and --visit-cost at least 0")
    target, page = _new_files(user_path(out)) if out else (None, None)
    detector = None
    if isinstance(run, Location):
        from marl_grid.detection.saved import SavedDetector  # it imports torch

        with trusting(trust):
            detector = SavedDetector(run, stage, trial)
    elif run or stage or trial is not None:
        raise InputError("--stage and --trial need one run's folder before the meter files")
    further = feeders, feeder_readings, feeder_options or {}, voltages, voltage_options or {}
    exports = read_exports(files, options, *further)
    known = known_labels(exports.readings, user_path(labels) if labels else None)
    with trusting(trust):
        # It learned on consumption, with no export taken off.
        opinion, said = (
            detector.judge(read_meters(files, **options), exports) if detector else (None, [])
        )

    inquiry = inquire(exports)
    table = visits(inquiry, price, visit_cost)
    if opinion is not None:
        table = _with_opinion(table, opinion)
    if (known >= 0).any():
        table["label"] = pd.Series(known, exports.readings.ids, "Int8").mask(known < 0)
    table = table.sort_values(["inspect", "score"], ascending=False, kind="stable").reset_index()
    said += _scored(table)
    notes = [*exports.notes, *summary(table, inquiry, price), *limits(inquiry), *said]
    if target and page:
        _write(table, target)
        write_visits_page(page, table, inquiry, price, [*exports.notes, *said])
    return Detection(table, notes, page)


def _with_opinion(table: pd.DataFrame, opinion: pd.DataFrame) -> pd.DataFrame:
    """A saved detector's columns, but our own reason for a visit or a meter's silence."""
    theirs = table.index.isin(opinion.index)
    ours = {"status": table["status"] == "silent"}
    ours["reason"] = ours["status"] | table["inspect"]
    table = table.assign(trained_on=False)
    for name, column in opinion.items():
        rows = table.index[theirs & ~np.asarray(ours.get(name, False))]
        table.loc[rows, name] = column[rows]
    return table


def _scored(table: pd.DataFrame) -> list[str]:
    if "label" not in table:
        return []
    unseen = table[table["score"].notna() & ~np.asarray(table.get("trained_on", False))]
    thief, scores = unseen["label"].fillna(0).to_numpy(bool), unseen["score"].to_numpy()
    if thief.all() or not thief.any():
        return []
    found = ranking(scores[~thief], scores[thief], np.zeros(thief.sum()))
    return [
        f"Against the labels of {len(unseen):,} meters that it wasn't trained on, "
        f"{thief.sum():,} of them thieves and unlabelled ones assumed honest: "
        f"ROC-AUC {found.roc_auc:.3f}, PR-AUC {found.pr_auc:.3f}."
    ]


def _new_files(path: Path) -> tuple[Path, Path]:
    if path.is_dir() or path.suffix.lower() == ".html":
        raise InputError(f"{path}: --out names the CSV file. Its page is written beside it.")
    for own in (path, page := path.with_suffix(".html")):
        if own.exists():
            raise InputError(f"{own}: exists already. Choose another file with --out.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(exist_ok=False)
        path.unlink()
    except OSError as error:
        raise InputError(f"{path}: can't be written: {error.strerror}") from None
    return path, page


def _write(table: pd.DataFrame, path: Path) -> None:
    _new_files(path)  # another command may have been quicker
    # A spreadsheet would run an id that begins like a formula.
    texts = {
        name: table[name].str.replace(r"^([=+\-@\t\r])", r"'\1", regex=True)
        for name in ("meter", "feeder")
        if name in table
    }
    write_whole(path, table.assign(**texts).to_csv(index=False))
