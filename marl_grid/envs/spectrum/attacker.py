"""The adversary: the first neighbourhood's last SGU, and a transmitter that it controls.

It earns `budget` tokens a stage. A false claim costs one, and so does each stage of a pose.
"""

import numpy as np
from gymnasium.spaces import Discrete

from marl_grid.core.arrays import Arrays, Bools, Floats, Ints
from marl_grid.core.jit import compiled
from marl_grid.core.simulation import Role
from marl_grid.envs.spectrum.queues import EMERGENCIES, PACKETS
from marl_grid.envs.spectrum.settings import SpectrumSettings

# What it can say about its buffer: packets and emergencies, with -1 for the truth.
CLAIMS = {
    "truth": (-1, -1),
    "emergency": (-1, 1),
    "short_backlog": (1, -1),
    "long_backlog": (1_000_000, -1),  # a full buffer
    "short_emergency": (1, 1),
}
POSES = "none", "burst", "hold"  # one stage, or as long as a primary user stays
MOVES = np.arange(len(CLAIMS) * len(POSES)).reshape(len(CLAIMS), len(POSES))
_CLAIMS = np.array(list(CLAIMS.values()))
_HOLDS = 2  # how many it can save up for


def role() -> Role:
    menus = {"claims": MOVES[:, 0], "poses": MOVES[0], "both": MOVES}
    return Role(1, Discrete(MOVES.size), ("attacker.view",), menus, "honest")


def most_tokens(settings: SpectrumSettings) -> float:
    return float(_HOLDS * max(settings.primary_stages, 10))


def act(settings: SpectrumSettings, state: Arrays, moves: Ints, sgus: Floats) -> None:
    """Carry out its moves as far as its tokens go. `sgus` is the truth, and becomes what's told."""
    limits = settings.buffer, settings.primary_stages, most_tokens(settings)
    parts = (
        state[name] for name in ("budget", "tokens", "spent", "claim_rate", "primary", "posed")
    )
    state["false_claim"] = _act(moves, sgus[:, 0, -1], *limits, *parts)


@compiled
def _act(
    moves: Ints,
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
        claim, pose = divmod(moves[e], len(POSES))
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
        if length and tokens[e] >= length:
            for channel in range(primary.shape[1]):
                if not (primary[e, channel] or posed[e, channel]):
                    posed[e, channel] = length
                    tokens[e] -= length
                    spent[e] += length
                    break
    return false_claim
