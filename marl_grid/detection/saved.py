"""A second opinion: what the detector of a saved run makes of each day of an export."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from marl_grid.core.errors import InputError
from marl_grid.data.readings import Readings
from marl_grid.detection.exports import Exports
from marl_grid.envs.meters.audit import LEAST_FEEDER_DAYS, Audit, Feeders
from marl_grid.envs.meters.balances import FeederBalance, usual_losses
from marl_grid.envs.meters.detectors import Model
from marl_grid.envs.meters.evidence.filters import Combined
from marl_grid.envs.meters.households import id_hashes, resolution_of
from marl_grid.envs.meters.scripts import Flagged
from marl_grid.envs.meters.suspects import rank_meters
from marl_grid.networks.player import NetworkPlayer
from marl_grid.plan.stored import StoredRun
from marl_grid.policies.lineup import Lineup
from marl_grid.policies.storage import saved_stage, saved_stages


class SavedDetector:
    def __init__(self, run: str | Path, stage: str | None, trial: int | None) -> None:
        self.run, self.trial = StoredRun(run), trial
        self.stage, self.lineup = _detector(self.run, stage, trial)
        player = self.lineup.players["detector"]
        self.network = player if isinstance(player, NetworkPlayer) else None
        self.filters: list[Any] = self.lineup.filters

    def judge(self, readings: Readings, exports: Exports) -> tuple[pd.DataFrame, list[str]]:
        """A row for each meter, by its id, and notes on what ran."""
        stage, lineup, filters, notes = self.stage, self.lineup, self.filters, []
        if any(isinstance(screen, Combined) for screen in filters):
            note = f"Stage '{stage}' weighs all days together, as detect does without a run."
            return pd.DataFrame(), [note]
        minutes = 24 * 60 // int(lineup.record["intervals"])
        if readings.interval_minutes != minutes:
            if minutes % readings.interval_minutes:
                raise InputError(
                    f"the detector of '{stage}' takes readings every {minutes} minutes, and these "
                    f"come every {readings.interval_minutes}. Train one on such readings "
                    "(marl-grid run meters env.readings=FILE), or name no run."
                )
            readings = readings.resampled(minutes)
            notes.append(f"Readings were summed to the detector's {minutes} minutes.")
        if not exports.supply:
            filters = [screen for screen in filters if not isinstance(screen, FeederBalance)]
            if not (filters or self.network):
                raise InputError(
                    f"'{stage}' is a feeder balance: give --feeders and --feeder-readings"
                )
        audit, balance = Audit(readings, _history_needed(lineup, filters)), None
        _check_resolution(audit, stage, lineup)
        if exports.supply and any(isinstance(screen, FeederBalance) for screen in filters):
            balance = audit.feeders(exports.map, exports.supply)
            if (days := balance.live.sum()) < LEAST_FEEDER_DAYS:
                raise InputError(
                    f"--feeders: only {days} feeder-days have readings of the feeder and all its "
                    f"meters, and the feeder_balance of '{stage}' needs {LEAST_FEEDER_DAYS}."
                )
            balance = audit.judge_dead_days(balance)
            notes.append(_fit_balance(filters, balance))
        audit.run(filters, self.network, balance)

        reasons = [getattr(screen, "reason", f"flagged by {screen.name}") for screen in filters]
        table = rank_meters(audit, [*reasons, Model.reason]).set_index("meter")
        table["trained_on"] = np.isin(id_hashes(readings.ids), lineup.record["fitted_on"])
        notes += _what_ran(self.run, stage, lineup, filters)
        share = table["flagged_days"].sum() / max(table["scored_days"].sum(), 1)
        notes.append(
            f"It flags {share:.1%} of the {table['scored_days'].sum():,} days that it scored."
        )
        if seen := table["trained_on"].sum():
            notes.append(
                f"{seen:,} meters have an id that it was trained on, so their scores flatter it."
            )
        if audit.history and table["score"].isna().all() and (table["status"] == "unscored").any():
            advice = _instead(self.run, self.trial)
            notes.append(f"This detector needs {audit.history} days of history. {advice}")
        return table, notes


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
    return lineup.ranked and not (lineup.substitute or "attacker" in lineup.learned)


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
        * (sum(isinstance(f, FeederBalance) for f in lineup.filters) > ran.count("feeder_balance")),
        f"It learned from {homes} households and {theft}. Unlabelled homes were assumed honest.",
    ]


def _injects(run: StoredRun, stage: str, lineup: Lineup) -> bool:
    """Earlier stages count, since a detector may build on them."""
    if lineup.env["thieves"]:
        return True
    stages = run.config.stages
    return any(s.attack for s in stages[: [s.name for s in stages].index(stage) + 1])
