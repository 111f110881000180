"""What schedulers and the attacker see."""

import numpy as np

from marl_grid.core.arrays import Arrays, Floats, Ints
from marl_grid.core.features import Field
from marl_grid.core.knowledge import OPERATOR
from marl_grid.envs.spectrum.attacker import most_tokens
from marl_grid.envs.spectrum.queues import REGULAR, URGENT, deal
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
        seen["attacker.view"] = _attacker_view(settings, state, seen["scheduler.free"][:, 0])
    return seen


def _attacker_view(settings: SpectrumSettings, state: Arrays, free: Ints) -> Floats:
    """It overhears its neighbours' claims and senses the channels."""
    own, told, view = state["count"][:, 0, -1], state["told"][:, 0], np.empty((10, len(free)))
    view[0], view[1] = state["budget"], state["tokens"] / most_tokens(settings)
    view[2], view[3] = own[:, REGULAR] / (own[:, REGULAR] + 3), own[:, URGENT] > 0
    view[4] = state["channel"][:, 0, -1] >= 0
    view[5] = (told[:, :-1, 0] > 0).mean(axis=1)
    view[6] = free / settings.channels
    view[7] = (state["held"] > 0).mean(axis=1)
    view[8] = (state["posed"] > 0).mean(axis=1)
    view[9] = state["claim_rate"]
    return view.T[:, None]
