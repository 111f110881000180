"""The adversary: the first neighbourhood's last SGU, and a transmitter that it controls.

It earns `budget` tokens a stage. A false claim costs one, and so does each stage of a pose.
It chooses its move a stage ahead. A reactive one may tie that move to what it senses by then.
"""

import numpy as np
from gymnasium.spaces import Discrete

from marl_grid.core.arrays import Arrays, Bools, Floats, Ints
from marl_grid.core.jit import compiled
from marl_grid.core.simulation import Role
from marl_grid.envs.spectrum.queues import EMERGENCIES, PACKETS, deal
from marl_grid.envs.spectrum.settings import SpectrumSettings

_FULL = 1_000_000  # more than any buffer holds
# What it can say about its buffer: packets and emergencies, with -1 for the truth.
CLAIMS = {
    "truth": (-1, -1),
    "emergency": (-1, 1),
    "short_backlog": (1, -1),
    "long_backlog": (_FULL, -1),
    "short_emergency": (1, 1),
    "many_emergencies": (_FULL, _FULL),
}
POSES = "none", "burst", "hold"  # one stage, or as long as a primary user stays
# When a move is made: by how many the waiting neighbours must outnumber the free channels.
TRIGGERS = {"always": -_FULL, "contested": 0, "crowded": 1, "overrun": 2}
REACTIVE_MOVES = np.arange(len(TRIGGERS) * len(CLAIMS) * len(POSES)).reshape(
    len(TRIGGERS), len(CLAIMS), len(POSES)
)
MOVES = REACTIVE_MOVES[0, :-1]  # those of any attacker: no trigger, and not the last claim
_EXCESS = np.array(list(TRIGGERS.values()))
_CLAIMS = np.array(list(CLAIMS.values()))
_HOLDS = 2  # how many it can save up for
_NEAR_THE_END = 50  # stages
_SATED = 8.0  # tokens, with which a further one is worth 1/e of the first


def role(settings: SpectrumSettings) -> Role:
    moves = REACTIVE_MOVES if settings.reactive else MOVES
    menus = {"claims": moves[..., 0], "poses": moves[..., 0, :], "both": moves}
    reads = tuple(f"attacker.{name}" for name in ("view", "buffer", "neighbours", "channels"))
    reads += ("attacker.time_left",) * settings.reactive
    return Role(1, Discrete(moves.size), reads, menus, "honest")


def most_tokens(settings: SpectrumSettings) -> float:
    return float(_HOLDS * max(settings.primary_stages, 10))


def time_left(settings: SpectrumSettings, state: Arrays) -> Floats:
    """1, until the episode's end is near enough to matter."""
    return np.minimum((settings.stages - state["stage"]) / _NEAR_THE_END, 1)


def savings(settings: SpectrumSettings, state: Arrays) -> Floats:
    """What its tokens are taken to be worth. Rewards that count the change in this show a learner
    at once what spending costs. It is 0 at both ends of an episode, so the return stays the same
    (Ng et al., 1999)."""
    earned = np.maximum(state["stage"] * state["budget"], 1)
    first = settings.token_value * state["cost"].sum(axis=1) / earned
    return first * _SATED * -np.expm1(-state["tokens"] / _SATED) * time_left(settings, state)


def act(settings: SpectrumSettings, state: Arrays, moves: Ints, sgus: Floats) -> None:
    """Carry out its moves as far as its tokens go. `sgus` is the truth, and becomes what's told."""
    limits = settings.buffer, settings.primary_stages, most_tokens(settings)
    parts = (
        state[name] for name in ("budget", "tokens", "spent", "claim_rate", "primary", "posed")
    )
    # A plain attacker's moves have no trigger, so any numbers do.
    sensed = _sense(state, sgus) if settings.reactive else (moves, moves)
    state["false_claim"] = _act(moves, *sensed, sgus[:, 0, -1], *limits, *parts)


def _sense(state: Arrays, sgus: Floats) -> tuple[Ints, Ints]:
    """The channels that its neighbourhood gets if it asks for one too, and who else waits there."""
    asking = sgus.copy()
    asking[:, 0, -1, PACKETS] = 1
    free, waiting = deal(asking, state["primary"] + state["posed"], state["first"])
    return free[:, 0], waiting[:, 0] - 1


@compiled
def _act(
    moves: Ints,
    free: Ints,
    rivals: Ints,
    own: Floats,
    buffer: int,
    hold: int,
    most: float,
    budget: Floats,
    tokens: Floats,
    spent: Floats,
    claim_rate: Floats,
    primary: Ints,
    posed: Ints,
) -> Bools:
    false_claim = np.zeros(len(moves), np.bool_)
    for e in range(len(moves)):
        tokens[e] = min(tokens[e] + budget[e], most)
        trigger, move = divmod(moves[e], len(_CLAIMS) * len(POSES))
        if trigger and (not free[e] or rivals[e] - free[e] < _EXCESS[trigger]):
            move = 0
        claim, pose = divmod(move, len(POSES))
        packets = own[e, PACKETS] if _CLAIMS[claim, 0] < 0 else min(_CLAIMS[claim, 0], buffer)
        emergencies = max(own[e, EMERGENCIES], _CLAIMS[claim, 1])
        packets = max(packets, 1 if emergencies else 0)
        emergencies = min(emergencies, packets)
        false = packets != own[e, PACKETS] or emergencies != own[e, EMERGENCIES]
        if false and tokens[e] >= 1:
            own[e, PACKETS], own[e, EMERGENCIES], false_claim[e] = packets, emergencies, True
            tokens[e] -= 1
            spent[e] += 1
        claim_rate[e] = 0.98 * claim_rate[e] + 0.02 * (own[e, EMERGENCIES] > 0)
        length = 0 if pose == 0 else 1 if pose == 1 else hold
        if trigger and false_claim[e] and free[e] == 1:
            length = 0  # it would block the one channel that it has just paid to claim
        if length and tokens[e] >= length:
            for channel in range(primary.shape[1]):
                if not (primary[e, channel] or posed[e, channel]):
                    posed[e, channel] = length
                    tokens[e] -= length
                    spent[e] += length
                    break
    return false_claim
