"""Thieves rewrite their own reports, and hide at most the budget's share of a day's bill."""

from functools import partial

import numpy as np

from marl_grid.core.arrays import Arrays, Floats
from marl_grid.core.threat import Stake, Surface, Threat
from marl_grid.envs.meters import theft
from marl_grid.envs.meters.reports import Reports
from marl_grid.envs.meters.suite import suite


def threat(reports: Reports) -> Threat:
    levers = {"detector.day": np.eye(reports.intervals)}
    limits, perturb = partial(_limits, reports), partial(_perturb, reports)
    attacked = len(reports.attackers) > 0
    return Threat(
        "detector",
        "attacker" if attacked else None,
        {"reports": Surface("detector", levers, limits, 0, "beta", commit=perturb)}
        if attacked
        else {},
        _tampered,
        Stake(("attacker", "paid"), "the thieves' bills") if attacked else None,
        budgets=(0.25, 0.5, 1.0),
        usual_budget=1.0,
        max_budget=1.0,
        budget_meaning="The budget is the largest share of a day's bill that a thief may hide.",
        players_defend=True,
        suite=suite(reports.settings),
    )


def _tampered(state: Arrays) -> Arrays:
    day, judging = divmod(int(state["turn"][0]), 2)
    return {"detector": state["tampered"][:, day]} if judging else {}


def _limits(reports: Reports, state: Arrays) -> tuple[Floats, Floats]:
    if not state["turn"][0] % 2:  # no report is on its way
        return (np.zeros(0),) * 2
    reach = np.zeros(state["reported"].shape, np.float32)
    reach[:, reports.attackers] = reports.settings.attacker.epsilon * state["budget"][:, None, None]
    return -np.minimum(reach, state["reported"]), reach


def _perturb(reports: Reports, state: Arrays, levers: Floats) -> None:
    day, seats = int(state["turn"][0]) // 2, reports.attackers
    forged = state["reported"][:, seats] + levers[:, seats]
    budget, resolution = state["budget"][:, None], reports.homes.resolution
    state["reported"] = state["reported"].copy()
    report = theft.allowed(forged, state["attacker.day"], budget, reports.prices, resolution)
    reports.file_attackers(state, day, report)
    reports.total_feeders(state, day)
