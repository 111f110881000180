"""Pools of defenders and attackers that grow by best responses (double oracle)."""

from collections.abc import Mapping
from itertools import product
from typing import NamedTuple, TypedDict

import numpy as np
import pandas as pd

from marl_grid.core.arrays import Floats
from marl_grid.evaluation.statistics import percent
from marl_grid.evaluation.zero_sum import solve_zero_sum

ROUNDS, PAYOFFS = "league.json", "payoffs.csv"
Payoffs = Mapping[str, Floats]  # a cell's name -> what is left of the stake in each episode


class Pools(NamedTuple):
    """A league's members, as one of its rounds finds them."""

    league: str
    defenders: tuple[str, ...]
    attackers: tuple[str, ...]  # the first is no attack
    latest: bool  # whether each side meets only the other's newest, as in alternating training

    def joined(self, attacker: str) -> Pools:
        return self._replace(attackers=(*self.attackers, attacker))

    def cells(self) -> dict[str, tuple[str, str]]:
        pairs = product(self.defenders, self.attackers)
        return {f"{self.league}: {attack} against {name}": (name, attack) for name, attack in pairs}

    def table(self, payoffs: Payoffs) -> Floats:
        """(defenders, attackers, episodes)"""
        played = np.array([payoffs[name] for name in self.cells()])
        return played.reshape(len(self.defenders), len(self.attackers), -1)

    def mixtures(self, payoffs: Payoffs) -> tuple[Floats, Floats]:
        """Each defender's share, and each attacker's. Without payoffs, as in planning, all play."""
        rows, columns = (np.eye(len(side)) for side in (self.defenders, self.attackers))
        if self.latest:
            return rows[-1], columns[-1]
        if not payoffs:
            return rows.mean(axis=0), columns.mean(axis=0)
        return solve_zero_sum(self.table(payoffs).mean(axis=2))[:2]


class Round(TypedDict):
    round: int
    defense: dict[str, float]
    worst_known_payoff: float
    gain_percent: tuple[float, float, float]


def summary(responses: Mapping[str, Pools], payoffs: Payoffs) -> tuple[list[Round], pd.DataFrame]:
    """Each response is an attacker that was trained against those pools' defense."""
    rounds = []
    for number, (response, pools) in enumerate(responses.items(), start=1):
        shares, met = pools.mixtures(payoffs)[0], pools.joined(response)
        against = np.tensordot(shares, met.table(payoffs), 1)
        known = against[:-1][against[:-1].mean(axis=1).argmin()]
        members = zip(pools.defenders, shares.tolist(), strict=True)
        rounds.append(
            Round(
                round=number,
                defense={name: share for name, share in members if share},
                worst_known_payoff=known.mean(),
                gain_percent=percent(known - against[-1], against[0]),
            )
        )
    index = pd.Index(met.defenders, name="defender")
    return rounds, pd.DataFrame(met.table(payoffs).mean(axis=2), index, list(met.attackers))
