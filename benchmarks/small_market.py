"""A market so small that the attacker's best response follows from trying every sequence of moves.

Each episode is one of a few fixed worlds. The attacker's first need tells them apart, so it can
know all that will happen, and the best sequence for each world is the best policy.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from marl_grid.core.arrays import Array, Arrays, Floats, Ints
from marl_grid.core.draws import Draws, derive
from marl_grid.core.player import Script
from marl_grid.core.simulation import Split
from marl_grid.envs import make_simulation
from marl_grid.envs.market.attacker import MOVES
from marl_grid.envs.market.orders import SIGN
from marl_grid.envs.market.scripts import Truthful
from marl_grid.envs.market.simulation import Market

WORLDS = 8
ENV = {"name": f"{__name__}:SmallMarket", "buyers": 4, "sellers": 4, "slots": 3}
PLAYERS = dict.fromkeys(SIGN, "truthful")
BUDGET = 2.0
EPISODES = 5 * WORLDS
CHECKED_ON = WORLDS  # episodes


class SmallMarket(Market):
    """An episode's number decides its world, under any seed and in any split."""

    def reset(self, draws: Draws, budget: Floats, split: Split) -> Arrays:
        world = draws.episodes % WORLDS
        return super().reset(Draws(derive("reset"), world), budget, split) | {"world": world}

    def step(self, state: Arrays, actions: Arrays, acting: Arrays, draws: Draws) -> Arrays:
        fixed = Draws(derive(int(state["slot"][0])), state["world"])
        return super().step(state, actions, acting, fixed)


class Solution(NamedTuple):
    utility: float  # of each honest buyer, over an episode
    moves: Ints  # (worlds, slots)
    signs: Floats  # what the attacker sees along that way, (worlds, slots, numbers)


class BestResponse(Script):
    menu = "both"

    def act(self, simulation: Market, role: str, observations: Arrays, draws: Draws) -> Array:
        solution, slot = solve(), observations["step"][0]
        fits = (_signs(observations)[:, None] == solution.signs[:, slot]).all(axis=2)
        assert (fits.sum(axis=1) == 1).all(), "its observations should tell the worlds apart"
        return solution.moves[fits.argmax(axis=1), slot][:, None]


@cache
def solve() -> Solution:
    market = make_simulation(ENV)
    utility, moves, signs = zip(*(_search(market, world) for world in range(WORLDS)), strict=True)
    return Solution(float(np.mean(utility)), np.array(moves), np.array(signs))


def _signs(observations: Arrays) -> Floats:
    return np.column_stack([observations["attacker.need"], observations["attacker.market"][:, 0]])


def _search(market: Market, world: int) -> tuple[float, Ints, Floats]:
    """Each row of the state is one sequence of moves, and each slot tries all moves after each."""
    draws = Draws(0, np.array([world]))
    state = market.reset(draws, np.array([BUDGET]), "test")
    state |= {"moves": np.zeros((1, 0), int), "signs": np.zeros((1, 0, 3))}
    for _ in range(market.horizon):
        seen = market.observe(state)
        orders = {side: Truthful().act(market, side, seen, draws) for side in SIGN}
        state["signs"] = np.concatenate([state["signs"], _signs(seen)[:, None]], axis=1)
        # Sequences that leave the same needs, funds and honest orders have the same future, so
        # only the most harmful of them goes on. A lie counts only through those orders.
        needs = [state[f"{side}.need"] for side in SIGN]
        future = np.hstack([*needs, seen["attacker.funds"], *orders.values()])
        worst_first = market.metrics(state)["buyer", "utility"].total.argsort(kind="stable")
        kept = worst_first[np.unique(future[worst_first], axis=0, return_index=True)[1]]
        rows, moves = kept.repeat(MOVES.size), np.tile(MOVES.ravel(), len(kept))[:, None]
        state = {name: values[rows] for name, values in state.items()}
        state["moves"] = np.hstack([state["moves"], moves])
        actions = {side: orders[side][rows] for side in SIGN} | {"attacker": moves}
        market.step(state, actions, {role: seen[f"{role}.acts"][rows] for role in actions}, draws)
    utility = market.metrics(state)["buyer", "utility"].total
    best = utility.argmin()
    return utility[best], state["moves"][best], state["signs"][best]
