"""`detect`: rank a user's meters with a saved detector."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from marl_grid.core.errors import InputError
from marl_grid.core.imports import trusting
from marl_grid.core.settings import parse, user_path
from marl_grid.data.meters import read_feeders, read_meters
from marl_grid.data.options import ReadOptions
from marl_grid.data.readings import Readings
from marl_grid.envs.meters.audit import LEAST_FEEDER_DAYS, Audit, Feeders
from marl_grid.envs.meters.balances import FeederBalance, usual_losses
from marl_grid.envs.meters.detectors import Model
from marl_grid.envs.meters.households import id_hashes, known_labels, resolution_of
from marl_grid.envs.meters.metrics import ranking
from marl_grid.envs.meters.scripts import Flagged
from marl_grid.envs.meters.suspects import rank_meters
from marl_grid.networks.player import NetworkPlayer
from marl_grid.plan.stored import StoredRun
from marl_grid.policies.lineup import Lineup
from marl_grid.policies.storage import saved_stage, saved_stages

Location = str | Path


@dataclass(frozen=True)
class Detection:
    table: pd.DataFrame  # a row per meter, most suspicious first
    notes: list[str]  # what ran on what, without ids


def detect(
    run: Location,
    files: Location | Sequence[Location],
    *,
    out: Location | None = None,
    stage: str | None = None,
    trial: int | None = None,
    feeders: Location | None = None,
    feeder_readings: Location | None = None,
    feeder_options: Mapping[str, Any] | None = None,
    labels: Location | None = None,
    trust: bool = False,
    **options: Any,
) -> Detection:
    """Rank the meters in `files`, which are read with `options` as by `read_meters`.

    `feeders` maps meters to feeders, whose own meters' readings are in `feeder_readings`.
    That file is read with `feeder_options`.
    """
    target = _new_file(user_path(out)) if out else None
    if bool(feeders) != bool(feeder_readings):
        raise InputError("a feeder balance needs both --feeders and --feeder-readings")
    if feeder_options and not feeder_readings:
        raise InputError(f"feeder.{next(iter(feeder_options))}: needs --feeder-readings")
    parse(ReadOptions, feeder_options or {}, "feeder")
    stored = StoredRun(run)
    with trusting(trust):
        stage, lineup = _detector(stored, stage, trial)
    readings = read_meters(files, **options)
    known = known_labels(readings, user_path(labels) if labels else None)
    notes = [f"Read: {readings.describe()}"]
    minutes = 24 * 60 // int(lineup.record["intervals"])
    if readings.interval_minutes != minutes:
        if minutes % readings.interval_minutes:
            raise InputError(
                f"the detector of '{stage}' takes readings every {minutes} minutes, and these come "
                f"every {readings.interval_minutes}. Train one on such readings: "
                "marl-grid run meters env.readings=FILE"
            )
        readings = readings.resampled(minutes)
        notes.append(f"Readings were summed to the detector's {minutes} minutes.")

    player = lineup.players["detector"]
    network = player if isinstance(player, NetworkPlayer) else None
    filters: list[Any] = lineup.filters
    if not feeders:
        filters = [screen for screen in filters if not isinstance(screen, FeederBalance)]
        if not (filters or network):
            raise InputError(f"'{stage}' is a feeder balance: give --feeders and --feeder-readings")
    audit = Audit(readings, _history_needed(lineup, filters))
    _check_resolution(audit, stage, lineup)
    balance = None
    if feeders and feeder_readings:
        # Column names and units describe the meters' files, and a feeder's may differ.
        shared = {key: options[key] for key in options.keys() & {"dates", "decimal", "timezone"}}
        supply = _read_supply(feeder_readings, {**shared, **(feeder_options or {})})
        balance = audit.feeders(read_feeders(feeders), supply)
        _check_balance(filters, balance)
        balance = audit.judge_dead_days(balance)
        notes.append(_fit_balance(filters, balance))
    audit.run(filters, network, balance)

    reasons = [getattr(screen, "reason", f"flagged by {screen.name}") for screen in filters]
    table = rank_meters(audit, [*reasons, Model.reason])
    table["trained_on"] = np.isin(id_hashes(readings.ids), lineup.record["fitted_on"])
    if (known >= 0).any():
        table["label"] = pd.Series(known, dtype="Int8").mask(known < 0)
    notes += _what_ran(stored, stage, lineup, filters) + _outcome(table, audit)
    if audit.history and table["score"].isna().all() and (table["status"] == "unscored").any():
        with trusting(trust):
            advice = _instead(stored, trial)
        notes.append(f"This detector needs {audit.history} days of history. {advice}")
    table = table.sort_values("score", ascending=False, kind="stable", ignore_index=True)
    if target:
        _write(table, target)
    return Detection(table, notes)


def _detector(run: StoredRun, stage: str | None, trial: int | None) -> tuple[str, Lineup]:
    """The named stage, or else the last that trained or fitted a detector."""
    finished = saved_stages(run.folder, trial)
    names = [stage] if stage else [s.name for s in run.config.stages][::-1]
    for name in names:
        if not stage and name not in finished:
            continue
        saved_stage(run.folder, name, trial)
        lineup = run.load(trial or 0, name)
        if "intervals" not in lineup.record:
            raise InputError(
                f"{run.folder}: is a run of '{lineup.env['name']}', and has no theft detector"
            )
        if _detects(lineup) and (stage or _defends(lineup)):
            return name, lineup
    raise InputError(
        f"{run.folder}: {f'{stage!r} has no' if stage else 'no stage has a'} trained detector"
    )


def _detects(lineup: Lineup) -> bool:
    player = lineup.players["detector"]
    return isinstance(player, NetworkPlayer) or bool(lineup.filters and isinstance(player, Flagged))


def _defends(lineup: Lineup) -> bool:
    return not (lineup.substitute or "attacker" in lineup.learned)


def _instead(run: StoredRun, trial: int | None) -> str:
    """What to do about readings too short for a detector's history."""
    lineups = {name: run.load(trial or 0, name) for name in saved_stages(run.folder, trial)}
    names = [
        name
        for name, lineup in lineups.items()
        if _detects(lineup) and _defends(lineup) and not _history_needed(lineup, lineup.filters)
    ]
    if names:
        return f"Choose a --stage that needs none: {', '.join(names)}."
    return "Every stage of this run needs history. Bring more days, or lower env.history and train."


def _history_needed(lineup: Lineup, filters: list[Any]) -> int:
    """A detector of single days can score a meter's first."""
    for part in (lineup.players["detector"], *filters):
        layout = getattr(part, "layout", None)
        if not isinstance(part, Flagged) and (not layout or "detector.history" in layout.fields):
            return int(lineup.record["history"])
    return 0


def _check_resolution(audit: Audit, stage: str, lineup: Lineup) -> None:
    """Coarse rounding makes zeros and flat stretches, which a detector takes for theft."""
    kwh = audit.kwh[~audit.dead & (audit.missing == 0)]
    step, learned = resolution_of(kwh), float(lineup.record["resolution"])
    if kwh.size and step >= 2 * learned and step > kwh.mean() / 10:
        raise InputError(
            f"the readings are rounded to {step:g} kWh, but the detector of '{stage}' learned on "
            f"steps of {learned:g} kWh and would flag honest homes. Export finer readings, or "
            f"train with env.resolution={step:g}."
        )


def _read_supply(file: Location, options: Mapping[str, Any]) -> Readings:
    try:
        return read_meters(file, **options)
    except InputError as error:
        # The bare options that the reader advises would go to the meters' files.
        advice = re.sub(
            rf"(?<= )(?=({'|'.join(ReadOptions.model_fields)})=)", "feeder.", str(error)
        )
        raise InputError(f"--feeder-readings: {advice}") from None


def _check_balance(filters: list[Any], feeders: Feeders) -> None:
    if not any(isinstance(screen, FeederBalance) for screen in filters):
        raise InputError("--feeders: this detector has no feeder_balance filter. See --stage.")
    if (days := feeders.live.sum()) < LEAST_FEEDER_DAYS:
        raise InputError(
            f"--feeders: only {days} feeder-days have readings of the feeder and all its meters, "
            f"and {LEAST_FEEDER_DAYS} are needed. Check that the files spell ids alike."
        )
    losses = usual_losses(feeders.supplied, feeders.reported)
    if not 0.9 < losses["ratio"] < 2:
        raise InputError(
            f"--feeder-readings: feeders supply {losses['ratio']:.3g} times what their meters "
            "report. Check the units (feeder.unit=), and that the map has all of a feeder's meters."
        )


def _fit_balance(filters: list[Any], feeders: Feeders) -> str:
    losses, days = usual_losses(feeders.supplied, feeders.reported), feeders.live.sum()
    for screen in filters:
        if isinstance(screen, FeederBalance):
            screen.load(screen.weights | losses)
    return (
        f"{(feeders.of_meter >= 0).sum():,} meters are on a metered feeder, and {days:,} "
        f"feeder-days are complete. Losses: {losses['ratio'] - 1:.1%} ± {losses['noise']:.1%}."
    )


def _what_ran(run: StoredRun, stage: str, lineup: Lineup, filters: list[Any]) -> list[str]:
    ran = [screen.name for screen in filters]
    network = isinstance(lineup.players["detector"], NetworkPlayer)
    homes = "real" if lineup.env["readings"] else "synthetic"
    theft = "injected theft"
    if lineup.record["labelled"]:
        theft = "labelled thieves" + " as well as injected theft" * _injects(run, stage, lineup)
    return [
        f"Detector: {'the network of ' * network}stage '{stage}'. Filters that ran: "
        f"{', '.join(ran) or 'none'}."
        + " feeder_balance didn't, for lack of feeder readings."
        * (len(ran) < len(lineup.filters)),
        f"It learned from {homes} households and {theft}. Unlabelled homes were assumed honest.",
    ]


def _injects(run: StoredRun, stage: str, lineup: Lineup) -> bool:
    """Earlier stages count, since a detector may build on them."""
    if lineup.env["thieves"]:
        return True
    stages = run.config.stages
    return any(s.attack for s in stages[: [s.name for s in stages].index(stage) + 1])


def _outcome(table: pd.DataFrame, audit: Audit) -> list[str]:
    status, scored = table["status"].value_counts(), table[table["status"] == "scored"]
    share = scored["flagged_days"].sum() / max(scored["scored_days"].sum(), 1)
    notes = [
        f"Meters: {len(scored):,} scored, {status.get('unscored', 0):,} with too little data, "
        f"{status.get('dead', 0):,} dead or empty. {share:.1%} of {scored['scored_days'].sum():,} "
        "scored days are flagged. A flag is a reason to inspect, not proof."
    ]
    if seen := table["trained_on"].sum():
        notes.append(
            f"{seen:,} meters have an id that it was trained on, so their scores flatter it."
        )
    if "label" in table:
        unseen = scored[~scored["trained_on"]]
        thief = unseen["label"].fillna(0).to_numpy(bool)
        if thief.any() and not thief.all():
            scores = unseen["score"].to_numpy()
            found = ranking(scores[~thief], scores[thief], np.zeros(thief.sum()))
            notes.append(
                f"Against the labels of {len(unseen):,} meters that it wasn't trained on, "
                f"{thief.sum():,} of them thieves and unlabelled ones assumed honest: "
                f"ROC-AUC {found.roc_auc:.3f}, PR-AUC {found.pr_auc:.3f}."
            )
    return notes


def _new_file(path: Path) -> Path:
    if path.exists():
        raise InputError(f"{path}: exists already. Choose another file with --out.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path}: can't be written: {error.strerror}") from None
    return path


def _write(table: pd.DataFrame, path: Path) -> None:
    # A spreadsheet would run an id that begins like a formula.
    ids = table["meter"].str.replace(r"^([=+\-@\t\r])", r"'\1", regex=True)
    try:
        table.assign(meter=ids).to_csv(path, index=False, mode="x")
    except OSError as error:
        raise InputError(f"{path}: can't be written: {error.strerror}") from None
