"""The exact optimum of a small network, by relative value iteration on its cost per stage."""

from functools import lru_cache
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from marl_grid.core.arrays import Arrays, Floats, Ints
from marl_grid.core.errors import InputError
from marl_grid.envs.spectrum.dynamics import poisson
from marl_grid.envs.spectrum.queues import EMERGENCIES, INTERRUPTED, PACKETS
from marl_grid.envs.spectrum.scripts import Rule
from marl_grid.envs.spectrum.settings import SpectrumSettings
from marl_grid.envs.spectrum.simulation import Spectrum

MAX_STATES = 5_000_000


class Solution(NamedTuple):
    cost: float  # per stage, in the long run
    served: Ints  # a bit per SGU, by state: an axis per channel, and then one per SGU
    number: Ints  # an SGU's state by its packets, emergencies and interruption


class Optimal(Rule):
    def plays(self, simulation: Spectrum, role: str) -> bool:
        settings = simulation.settings
        each = (settings.buffer + 1) * (settings.buffer + 2) - 1
        states = each**settings.sgus * (settings.primary_stages + 1) ** settings.channels
        if role == "scheduler" and (settings.neighbourhoods > 1 or states > MAX_STATES):
            raise InputError(
                f"optimal needs one neighbourhood with at most {MAX_STATES:,} states, such as "
                "env.sgus=3 env.channels=1 env.buffer=6"
            )
        return super().plays(simulation, role)

    def index(self, settings: SpectrumSettings, sgus: Floats, observations: Arrays) -> Floats:
        solution, held = solve(settings.model_dump_json()), observations["channel.held"]
        own = sgus[:, 0].astype(int)
        states = solution.number[own[..., PACKETS], own[..., EMERGENCIES], own[..., INTERRUPTED]]
        left = np.where(held > 0, -held % settings.primary_stages + 1, 0)
        return (
            solution.served[(*left.T, *states.T)][:, None, None] >> np.arange(settings.sgus)
        ) & 1


@lru_cache(maxsize=2)
def solve(settings_json: str) -> Solution:
    s = SpectrumSettings.model_validate_json(settings_json)
    states = [
        (p, e, i) for p in range(s.buffer + 1) for e in range(p + 1) for i in range(1 + (p > 0))
    ]
    number = np.zeros((s.buffer + 1, s.buffer + 1, 2), np.int64)
    number[tuple(zip(*states, strict=True))] = range(len(states))
    packets, urgent, interrupted = np.array(states).T
    waiting = packets > 0
    arrivals = arrival_chances(s, states, number)
    moves = (
        arrivals[number[packets, urgent, 1 * waiting]],
        arrivals[number[(packets - 1).clip(0), (urgent - 1).clip(0), 0]],
    )

    shape = (s.primary_stages + 1,) * s.channels + (len(states),) * s.sgus
    axes = np.indices(shape, sparse=True)
    free, sgus = sum(axis == 0 for axis in axes[: s.channels]), axes[s.channels :]
    used = np.minimum(free, sum(waiting[axis] for axis in sgus))
    extra = s.interruption * interrupted + s.emergency * (urgent > 0)
    weights = [
        ((weight + extra) * waiting)[axis] for weight, axis in zip(s.weights, sgus, strict=True)
    ]
    costs = {}
    for size in range(min(s.channels, s.sgus) + 1):
        for served in combinations(range(s.sgus), size):
            valid = (used == size) & (sum(waiting[sgus[m]] for m in served) == size)
            cost = sum(weight for m, weight in enumerate(weights) if m not in served)
            costs[served] = np.where(valid, cost, np.inf)

    values: Floats = np.zeros(shape)
    channel = _channel(s)
    while True:
        ahead = values
        for axis in range(s.channels):
            ahead = _expect(ahead, channel, axis)
        options = []
        for served, cost in costs.items():
            option = ahead
            for m in range(s.sgus):
                option = _expect(option, moves[m in served], s.channels + m)
            options.append(cost + option)
        gain = np.minimum.reduce(options) - values
        # The optimum lies between the least and the largest gain.
        if np.ptp(gain) < 1e-3 * max(gain.max(), 1e-3):
            bits = np.array([sum(1 << m for m in served) for served in costs], np.int16)
            return Solution(
                float(gain.max() + gain.min()) / 2, bits[np.argmin(options, axis=0)], number
            )
        values = values + 0.95 * (gain - gain.flat[0])  # damped, since holding times are periodic


def _expect(values: Floats, chances: Floats, axis: int) -> Floats:
    """The expected value after one axis has moved by a matrix of chances."""
    if axis == values.ndim - 1:
        return (values.reshape(-1, len(chances)) @ chances.T).reshape(values.shape)
    stacked = values.reshape(int(np.prod(values.shape[:axis])), len(chances), -1)
    return (chances @ stacked).reshape(values.shape)


def _channel(s: SpectrumSettings) -> Floats:
    """By the stages that a primary user has left."""
    chances = np.eye(s.primary_stages + 1, k=-1)
    chances[:2] = 0
    chances[:2, 0], chances[:2, -1] = 1 - s.primary_chance, s.primary_chance
    return chances


def arrival_chances(
    s: SpectrumSettings, states: list[tuple[int, int, int]], number: Ints
) -> Floats:
    one = np.zeros((len(states),) * 2)  # for a single packet
    for (state, (packets, urgent, interrupted)), kind in product(enumerate(states), (0, 1)):
        fits = int(packets < s.buffer)
        after = number[packets + fits, urgent + fits * kind, interrupted]
        one[state, after] += s.emergency_share if kind else 1 - s.emergency_share
    chances = enumerate(poisson(s.rate))
    return np.sum([chance * np.linalg.matrix_power(one, n * s.packets) for n, chance in chances], 0)
