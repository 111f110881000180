"""What schedulers and the attacker see."""

import numpy as np
from numba import njit

from marl_grid.core.arrays import Arrays, Bools, Floats, Ints
from marl_grid.core.features import Field
from marl_grid.core.jit import compiled
from marl_grid.core.knowledge import OPERATOR
from marl_grid.envs.spectrum.attacker import most_tokens, time_left
from marl_grid.envs.spectrum.queues import EMERGENCIES, INTERRUPTED, PACKETS, REGULAR, URGENT, deal
from marl_grid.envs.spectrum.settings import SpectrumSettings

SCHEDULER = ("scheduler.sgus", "scheduler.free", "channel.held")
KNOWN_BY = dict.fromkeys(
    (*SCHEDULER, "scheduler.audit", "scheduler.first", "channel.collided"), ("scheduler", OPERATOR)
)
TOKENS, WAITING = 1, 5  # columns of `attacker.view`: shares of the most, and of its neighbours
# The attacker has this many rows for its neighbours, and for the channels, so that one policy
# serves any size. Where there are more, a row is the mean of adjacent ones.
GROUPS = 8


def fields(settings: SpectrumSettings) -> dict[str, Field]:
    largest = max(settings.buffer, *settings.weights)
    return {
        "scheduler.sgus": Field(0, largest, shape=(settings.sgus, 4), exposed=True),
        "scheduler.free": Field(0, settings.channels),
        "channel.held": Field(
            0,
            settings.stages + 1,
            scale=settings.primary_stages,
            shape=(settings.channels,),
            per_agent=False,
            exposed=True,
        ),
        "attacker.view": Field(0, 1, centre=0.5, scale=0.3, shape=(10,)),
        "attacker.buffer": Field(0, 1, scale=0.5, shape=(5,)),
        "attacker.neighbours": Field(0, 1, scale=0.5, shape=(GROUPS, 4)),
        "attacker.channels": Field(0, 1, scale=0.5, shape=(GROUPS, 3)),
        "attacker.time_left": Field(0, 1, centre=1, scale=0.5, per_agent=False),
    }


def offer(sgus: Floats, held: Ints, first: Ints, always: bool) -> Arrays:
    """What follows for each scheduler from the claims and from which channels look free."""
    free, waiting = deal(sgus, held, first)
    # Where all who wait get a channel, or nobody does, every action is the same.
    return {"scheduler.free": free, "scheduler.acts": ((free > 0) & (free < waiting)) | always}


def observe(settings: SpectrumSettings, state: Arrays) -> Arrays:
    seen = {
        "scheduler.sgus": state["told"],
        "scheduler.audit": state["audit"],
        "scheduler.first": state["first"],
        "channel.held": state["held"],
        "channel.collided": state["collided"],
        **offer(state["told"], state["held"], state["first"], settings.decide == "always"),
    }
    if settings.attacker:
        seen["attacker.acts"] = np.ones((len(state["held"]), 1), bool)
        parts = (state[name] for name in _SENSED)
        seen["attacker.view"] = _attacker_view(
            seen["scheduler.free"], most_tokens(settings), *parts
        )
        seen["attacker.buffer"] = _buffer(state["count"], state["interrupted"], state["told"])
        seen["attacker.neighbours"] = _neighbours(state["told"])
        seen["attacker.channels"] = _channels(
            state["held"], state["posed"], settings.primary_stages
        )
    if settings.reactive:
        seen["attacker.time_left"] = time_left(settings, state)
    return seen


_SENSED = "count", "told", "channel", "held", "posed", "budget", "tokens", "claim_rate"


@compiled
def _attacker_view(
    free: Ints,
    most: float,
    count: Ints,
    told: Floats,
    channel: Ints,
    held: Ints,
    posed: Ints,
    budget: Floats,
    tokens: Floats,
    claim_rate: Floats,
) -> Floats:
    """It overhears its neighbours' claims and senses the channels."""
    view, others, channels = np.empty((len(free), 1, 10)), told.shape[2] - 1, held.shape[1]
    for e in range(len(free)):
        waiting = occupied = own = 0
        for m in range(others):
            waiting += told[e, 0, m, PACKETS] > 0
        for c in range(channels):
            occupied += held[e, c] > 0
            own += posed[e, c] > 0
        regular = count[e, 0, -1, REGULAR]
        view[e, 0, 0], view[e, 0, TOKENS] = budget[e], tokens[e] / most
        view[e, 0, 2], view[e, 0, 3] = _squashed(regular), count[e, 0, -1, URGENT] > 0
        view[e, 0, 4], view[e, 0, WAITING] = channel[e, 0, -1] >= 0, waiting / others
        view[e, 0, 6], view[e, 0, 7] = free[e, 0] / channels, occupied / channels
        view[e, 0, 8], view[e, 0, 9] = own / channels, claim_rate[e]
    return view


@compiled
def _buffer(count: Ints, interrupted: Bools, told: Floats) -> Floats:
    """Its true packets, emergencies and interruption, and the two numbers that it claims now."""
    own = np.empty((len(count), 1, 5), np.float32)
    for e in range(len(count)):
        urgent = count[e, 0, -1, URGENT]
        own[e, 0, 0], own[e, 0, 1] = _squashed(urgent + count[e, 0, -1, REGULAR]), _squashed(urgent)
        own[e, 0, 2] = interrupted[e, 0, -1]
        own[e, 0, 3] = _squashed(told[e, 0, -1, PACKETS])
        own[e, 0, 4] = _squashed(told[e, 0, -1, EMERGENCIES])
    return own


@compiled
def _neighbours(told: Floats) -> Floats:
    """Whether each waits, its claimed packets and emergencies, and its interruption."""
    heard = np.zeros((len(told), 1, GROUPS, 4), np.float32)
    rows, shares = _grouped(told.shape[2] - 1)
    for e in range(len(told)):
        for m in range(len(rows)):
            row, share = rows[m], shares[m]
            heard[e, 0, row, 0] += share * (told[e, 0, m, PACKETS] > 0)
            heard[e, 0, row, 1] += share * _squashed(told[e, 0, m, PACKETS])
            heard[e, 0, row, 2] += share * _squashed(told[e, 0, m, EMERGENCIES])
            heard[e, 0, row, 3] += share * told[e, 0, m, INTERRUPTED]
    return heard


@compiled
def _channels(held: Ints, posed: Ints, hold: int) -> Floats:
    """Whether each is occupied, and in holding times its age and what is left of its own pose."""
    sensed = np.zeros((len(held), 1, GROUPS, 3), np.float32)
    rows, shares = _grouped(held.shape[1])
    for e in range(len(held)):
        for c in range(len(rows)):
            if held[e, c]:
                row, share = rows[c], shares[c]
                sensed[e, 0, row, 0] += share
                # The age starts again with each holding time, since only then can a user leave.
                sensed[e, 0, row, 1] += share * ((held[e, c] - 1) % hold + 1) / hold
                sensed[e, 0, row, 2] += share * posed[e, c] / hold
    return sensed


@njit
def _grouped(count: int) -> tuple[Ints, Floats]:
    """Each one's row, and its share of that row. Rounded down, so that no sum passes 1."""
    rows, sizes = np.arange(count) * GROUPS // count, np.zeros(GROUPS)
    for row in rows:
        sizes[row] += 1
    return rows, (2**20 // sizes[rows] / 2**20).astype(np.float32)


@njit(inline="always")
def _squashed(packets: float) -> float:
    """From 0 towards 1, and steepest for the short queues that are usual."""
    return packets / (packets + 3)
