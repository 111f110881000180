"""The radio network's threat model: what perturbations may move, and how far."""

from functools import partial

import numpy as np

from marl_grid.core.arrays import Arrays, Floats
from marl_grid.core.threat import Stake, Surface, Threat
from marl_grid.envs.spectrum.queues import EMERGENCIES, PACKETS
from marl_grid.envs.spectrum.settings import SpectrumSettings
from marl_grid.envs.spectrum.suite import suite


def threat(settings: SpectrumSettings) -> Threat:
    # The surface is the two numbers that an SGU reports about itself. Moving them costs a token.
    effect = np.zeros((2, settings.sgus, 4))
    effect[0, -1, PACKETS] = effect[1, -1, EMERGENCIES] = 1
    moves, limits = {"scheduler.sgus": effect.reshape(2, -1)}, partial(_limits, settings.buffer)
    return Threat(
        "scheduler",
        "attacker" if settings.attacker else None,
        {"claims": Surface("scheduler", moves, limits, commit=_commit)}
        if settings.attacker
        else {},
        _tampered,
        Stake(("honest", "utility"), "the honest SGUs' cost", "adds", "to"),
        budgets=(0.0, 0.1, 0.3),
        usual_budget=0.3,
        max_budget=1.0,
        budget_meaning="The attacker earns the budget in tokens each stage. A false claim costs "
        "one token, and so does each stage for which it poses as a primary user.",
        suite=suite(settings.reactive),
    )


def _tampered(state: Arrays) -> Arrays:
    """Every scheduler senses a pose, but only the attacker's own hears its claim."""
    own = np.arange(state["told"].shape[1]) == 0
    return {"scheduler": state["false_claim"][:, None] & own | state["posed"].any(1, keepdims=True)}


def _limits(buffer: int, state: Arrays) -> tuple[Floats, Floats]:
    low, high = np.zeros((2, *state["told"].shape[:2], 2))
    own, able = state["told"][:, 0, -1, :2], (state["tokens"] >= 1)[:, None]
    low[:, 0], high[:, 0] = able * ([1, 0] - own).clip(max=0), able * (buffer - own)
    return low, high


def _commit(state: Arrays, levers: Floats) -> None:
    told = state["told"] = state["told"].copy()
    own = told[:, 0, -1, :2]
    claimed = np.rint(own + levers[:, 0])
    claimed[:, PACKETS] = np.maximum(claimed[:, PACKETS], claimed[:, EMERGENCIES] > 0)
    claimed[:, EMERGENCIES] = claimed.min(axis=1)
    state["false_claim"] = false = (claimed != own).any(axis=1)
    state["tokens"], state["spent"] = state["tokens"] - false, state["spent"] + false
    own[:] = claimed
