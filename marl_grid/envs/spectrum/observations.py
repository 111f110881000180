"""What schedulers and the attacker see."""

import numpy as np

from marl_grid.core.arrays import Arrays, Floats, Ints
from marl_grid.core.features import Field
from marl_grid.core.jit import compiled
from marl_grid.core.knowledge import OPERATOR
from marl_grid.envs.spectrum.attacker import most_tokens
from marl_grid.envs.spectrum.queues import PACKETS, REGULAR, URGENT, deal
from marl_grid.envs.spectrum.settings import SpectrumSettings

SCHEDULER = ("scheduler.sgus", "scheduler.free", "channel.held")
KNOWN_BY = dict.fromkeys(
    (*SCHEDULER, "scheduler.audit", "scheduler.first", "channel.collided"), ("scheduler", OPERATOR)
)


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
        view[e, 0, 0], view[e, 0, 1] = budget[e], tokens[e] / most
        view[e, 0, 2], view[e, 0, 3] = regular / (regular + 3), count[e, 0, -1, URGENT] > 0
        view[e, 0, 4], view[e, 0, 5] = channel[e, 0, -1] >= 0, waiting / others
        view[e, 0, 6], view[e, 0, 7] = free[e, 0] / channels, occupied / channels
        view[e, 0, 8], view[e, 0, 9] = own / channels, claim_rate[e]
    return view
