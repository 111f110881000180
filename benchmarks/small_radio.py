"""A radio network so small that the attacker's best response follows from backward induction.

Primary users stay for one stage, so none hides behind a pose, and the attacker's observations
determine the state. The policy also counts the stages, so that it ends with no token unspent.
"""

from functools import cache, reduce
from itertools import permutations
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.stats import binom

from marl_grid.core.arrays import Array, Arrays, Floats, Ints
from marl_grid.core.draws import Draws
from marl_grid.core.player import Script
from marl_grid.envs import make_simulation
from marl_grid.envs.spectrum import attacker, queues
from marl_grid.envs.spectrum.observations import GROUPS, TOKENS
from marl_grid.envs.spectrum.optimum import arrival_chances
from marl_grid.envs.spectrum.queues import EMERGENCIES, INTERRUPTED, PACKETS, REGULAR
from marl_grid.envs.spectrum.scripts import weights
from marl_grid.envs.spectrum.simulation import Spectrum

ENV = {
    "name": "spectrum",
    "sgus": 3,
    "channels": 2,
    "buffer": 2,
    "rate": 0.35,
    "packets": 1,
    "emergency_share": 0,
    "primary_rate": 0.3,
    "primary_stages": 1,
    "stages": 400,
    "reactive": True,
}
PLAYERS = {"scheduler": "highest_weight"}
BUDGET = 0.125  # a power of two, so that tokens add up without rounding
EPISODES = 400
CHECKED_ON = 4000  # episodes

_SETTINGS = make_simulation(ENV).settings
# An SGU's states: packets, emergencies and interruption.
_SGU = [(p, 0, i) for p in range(_SETTINGS.buffer + 1) for i in range(1 + (p > 0))]
_NUMBER = np.zeros((_SETTINGS.buffer + 1, 2, 2), np.int64)
_NUMBER[tuple(zip(*_SGU, strict=True))] = range(len(_SGU))
_QUEUES = (len(_SGU),) * _SETTINGS.sgus
# All that this scheduler takes from a claim: nothing to send, packets, or an emergency.
_HEARD = np.array([(0, 0), (1, 0), (1, 1)])
_LEVELS = round(attacker.most_tokens(_SETTINGS) / BUDGET) + 1
# A state: everybody's queue, what the attacker claims, the free channels, and its tokens.
_STATES = len(_SGU) ** _SETTINGS.sgus, len(_HEARD), _SETTINGS.channels + 1, _LEVELS


class Solution(NamedTuple):
    utility: float  # of the honest SGUs, per stage of an episode
    moves: Ints  # by stage and state


class BestResponse(Script):
    menu = "both"

    def act(self, simulation: Spectrum, role: str, observations: Arrays, draws: Draws) -> Array:
        own, rivals = observations["attacker.buffer"][:, 0], _SETTINGS.sgus - 1
        heard = observations["attacker.neighbours"][:, 0, :: GROUPS // rivals]
        sgus = np.concatenate([heard[..., 1:], own[:, None, :3]], axis=1)
        packets = np.rint(3 * sgus[..., 0] / (1 - sgus[..., 0]))
        free = _SETTINGS.channels - observations["attacker.channels"][:, 0, :, 0].sum(axis=1)
        tokens = observations["attacker.view"][:, 0, TOKENS] * (_LEVELS - 1)
        state = _queues(packets, sgus[..., 2]), (own[:, 3:] > 0).sum(axis=1), free, tokens
        return solve().moves[observations["step"], *np.rint(state).astype(int)][:, None]


@cache
def solve() -> Solution:
    """Backward induction on the honest SGUs' cost."""
    s, (cost, service) = _SETTINGS, _service()
    arrivals = reduce(np.kron, [arrival_chances(s, _SGU, _NUMBER)] * s.sgus)
    onward = service @ arrivals  # from a state, less its tokens, to the next stage's queues
    idle = binom.pmf(range(s.channels + 1), s.channels, 1 - s.primary_chance)
    moves, outcomes = _outcomes()
    values, best = np.zeros((len(cost), _LEVELS)), np.empty((s.stages, *_STATES), np.int8)
    for stage in reversed(range(s.stages)):
        options = onward @ (idle @ values.take(outcomes))
        best[stage] = moves[options.argmax(axis=0)].reshape(_STATES)
        values = cost[:, None] + options.max(axis=0)
    # An episode starts with its first arrivals, an honest claim and no tokens.
    numbers = np.arange(_STATES[0])
    heard = 1 * (_truth(numbers)[:, 0, -1, PACKETS] > 0)
    total = arrivals[0] @ values.reshape(_STATES)[numbers, heard, :, 0] @ idle
    return Solution(-total / s.stages, best)


def _queues(packets: Array, interrupted: Array) -> Ints:
    """The number of a state of all the queues, from arrays of (states, SGUs)."""
    return np.ravel_multi_index(_NUMBER[packets.astype(int), 0, interrupted.astype(int)].T, _QUEUES)


def _truth(numbers: Ints) -> Floats:
    """What honest SGUs would tell the scheduler in these states of the queues."""
    sgus = np.array(_SGU)[np.stack(np.unravel_index(numbers, _QUEUES), axis=1)][:, None]
    count = np.zeros((*sgus.shape[:3], 2), np.int16)
    count[..., REGULAR] = sgus[..., PACKETS]
    return queues.tell(count, sgus[..., INTERRUPTED] > 0, np.array(_SETTINGS.weights))


def _occupied(free: Ints) -> Ints:
    return 1 * (np.arange(_SETTINGS.channels) >= free[:, None])


def _service() -> tuple[Floats, csr_array]:
    """For each state, less its tokens: the mean cost, and the chances of the queues it leaves."""
    numbers, heard, free = np.indices(_STATES[:3]).reshape(3, -1)
    true, told, held = _truth(numbers), _truth(numbers), _occupied(free)
    told[:, 0, -1, [PACKETS, EMERGENCIES]] = _HEARD[heard]
    dealt, _ = queues.deal(told, held, 0 * free)
    orders, cost, after = list(permutations(range(_SETTINGS.sgus))), 0.0, []
    for order in orders:
        ties, priority = np.tile(order, (len(told), 1, 1)), weights(_SETTINGS, told)
        channel, _, _ = queues.allocate(priority, dealt >= 0, ties, told, dealt, held, held)
        packets, served = true[:, 0, :, PACKETS], channel[:, 0] >= 0
        waits = (packets > 0) & ~served
        cost += (weights(_SETTINGS, true)[:, 0] * waits)[:, :-1].sum(axis=1) / len(orders)
        after.append(_queues(np.maximum(packets - served, 0), waits))
    places = np.tile(np.arange(len(told)), len(orders)), np.concatenate(after)
    chances = np.full(len(places[0]), 1 / len(orders))
    return cost, csr_array((chances, places), shape=(len(told), _STATES[0]))


def _outcomes() -> tuple[Ints, Ints]:
    """The moves that differ, and the state that the real attacker's code makes of each, by the
    queues, idle channels and tokens that it finds."""
    shape = _STATES[0], *_STATES[2:]
    numbers, idle, level = np.indices(shape).reshape(3, -1)
    true, found = _truth(numbers), []
    for move in range(attacker.REACTIVE_MOVES.size):
        told, primary = true.copy(), _occupied(idle)
        state = {name: np.zeros(len(told)) for name in ("spent", "claim_rate")}
        state |= {"budget": np.full(len(told), BUDGET), "tokens": level * BUDGET}
        state |= {"primary": primary, "posed": 0 * primary, "first": 0 * idle}
        attacker.act(_SETTINGS, state, np.full(len(told), move), told)
        heard = (told[:, 0, -1, [PACKETS, EMERGENCIES]] > 0).sum(axis=1)
        free, left = idle - state["posed"].sum(axis=1), (state["tokens"] / BUDGET).astype(int)
        found.append(np.ravel_multi_index((numbers, heard, free, left), _STATES).reshape(shape))
    first = {outcome.tobytes(): move for move, outcome in reversed(list(enumerate(found)))}
    moves = np.sort(list(first.values()))
    return moves, np.array(found)[moves]
