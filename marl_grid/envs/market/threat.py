"""The market's threat model: what perturbations may move, and how far."""

from functools import partial

import numpy as np

from marl_grid.core.arrays import Array, Arrays, Floats
from marl_grid.core.threat import Surface, Threat
from marl_grid.envs.market.attacker import Attacker
from marl_grid.envs.market.dynamics import Trading
from marl_grid.envs.market.orders import SIGN
from marl_grid.envs.market.suite import SUITE


def threat(market: Trading) -> Threat:
    own, attacker = market.settings.attacker, market.adversary
    victim = next((name for name in (own.aim, own.side) if name in SIGN), "buyer")
    meaning = (
        f"Each unit of budget lets the attacker misstate its need by {own.lie:g} kWh in every "
        f"slot, and lose {own.loss:g} in money over the episode."
    )
    if not attacker:
        return Threat(victim, budget_meaning=meaning)
    surfaces = {
        "lie": _declaration(attacker, victim, market.traders[attacker.side]),
        "published": _published(attacker, victim, market.traders[victim]),
    }
    return Threat(victim, "attacker", surfaces, _tampered, budget_meaning=meaning, suite=SUITE)


def _tampered(state: Arrays) -> Arrays:
    return dict.fromkeys(SIGN, state["lie"].any(axis=1, keepdims=True))


def _declaration(attacker: Attacker, victim: str, traders: int) -> Surface:
    """The one number that a trader controls. It moves the published mean for everybody."""
    mean = np.zeros((attacker.count, 2))
    mean[:, list(SIGN).index(attacker.side)] = 1 / traders
    moves: dict[str, Array] = {f"{side}.market": mean for side in SIGN}
    moves[f"{attacker.side}.declared"] = np.eye(traders)[-attacker.count :]
    return Surface(victim, moves, partial(_declaration_limits, attacker))


def _declaration_limits(attacker: Attacker, state: Arrays) -> tuple[Floats, Floats]:
    largest = attacker.largest_lie(state) / attacker.count
    low = np.maximum(-largest, -attacker.need(state)) - state["lie"]
    return low[:, None], (largest - state["lie"])[:, None]


def _published(attacker: Attacker, victim: str, traders: int) -> Surface:
    """The paper's masks, read as generously as possible: each victim's own need and its side's
    published total are moved separately. No trader has this power."""
    mean = np.zeros((2, 2))
    mean[1, list(SIGN).index(victim)] = 1 / traders
    moves = {f"{victim}.need": np.array([[1.0], [0.0]]), f"{victim}.market": mean}
    return Surface(victim, moves, partial(_published_limits, attacker, victim), real=False)


def _published_limits(attacker: Attacker, victim: str, state: Arrays) -> tuple[Floats, Floats]:
    need = state[f"{victim}.need"]
    own = need[:, : -attacker.count] if victim == attacker.side else need
    true = np.stack(np.broadcast_arrays(own, need.sum(axis=1, keepdims=True)), axis=2)
    largest = np.broadcast_to(attacker.largest_lie(state)[:, None], true.shape)
    return np.maximum(-largest, -true), largest
