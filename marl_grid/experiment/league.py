"""Pools of defenders and attackers that grow by best responses (double oracle)."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from marl_grid.core.arrays import Floats
from marl_grid.core.chain import Episodes, play
from marl_grid.core.files import write_whole
from marl_grid.core.simulation import Simulation
from marl_grid.evaluation.contest import Entrant
from marl_grid.evaluation.games import solve_zero_sum
from marl_grid.evaluation.statistics import Estimate, percent
from marl_grid.evaluation.tables import Table
from marl_grid.policies.lineup import Lineup
from marl_grid.policies.mixture import Mixture

ROUNDS, PAYOFFS = "league.json", "payoffs.csv"


class Round(NamedTuple):
    """The pools as a round finds them. `League.settle` fills in both mixtures."""

    defenders: list[str]
    attackers: list[str]
    defense: Mixture
    attack_shares: Floats


@dataclass
class League:
    """It holds the stages' own objects, whose weights are filled in as they train."""

    simulation: Simulation
    episodes: Episodes
    defenders: dict[str, Lineup]
    attackers: dict[str, Entrant | None]  # None is no attack
    latest: bool  # whether each side meets only the other's newest, as in alternating training

    def __post_init__(self) -> None:
        self.rounds: list[Round] = []
        self._payoffs: dict[tuple[str, str], Floats] = {}

    def new_round(self) -> Round:
        mixture = Mixture(list(self.defenders.values()))
        shares = np.full(len(self.attackers), 1 / len(self.attackers))
        self.rounds.append(Round(list(self.defenders), list(self.attackers), mixture, shares))
        return self.rounds[-1]

    def settle(self, now: Round) -> None:
        if self.latest:
            rows, columns = (np.eye(len(names))[-1] for names in (now.defenders, now.attackers))
        else:
            rows, columns, _ = solve_zero_sum(self._table(now.defenders, now.attackers).mean(2))
        now.defense.shares[:], now.attack_shares[:] = rows, columns

    def write(self, folder: Path, responses: list[tuple[Round, str]]) -> None:
        """Each response is the attacker that was trained against that round's defense."""
        rows: list[dict[str, Any]] = []
        for number, (now, response) in enumerate(responses, start=1):
            self.settle(now)
            met = self._table(now.defenders, [*now.attackers, response])
            against = np.tensordot(now.defense.shares, met, 1)
            known = against[:-1][against[:-1].mean(axis=1).argmin()]
            shares = dict(zip(now.defenders, now.defense.shares.tolist(), strict=True))
            rows.append(
                {
                    "round": number,
                    "defense": {name: share for name, share in shares.items() if share},
                    "worst_known_payoff": known.mean(),
                    "gain_percent": percent(known - against[-1], against[0]),
                }
            )
        table = pd.DataFrame(
            self._table(list(self.defenders), list(self.attackers)).mean(axis=2),
            pd.Index(self.defenders, name="defender"),
            list(self.attackers),
        )
        write_whole(folder / PAYOFFS, table.to_csv())
        write_whole(folder / ROUNDS, json.dumps(rows, indent=1))

    def _table(self, defenders: list[str], attackers: list[str]) -> Floats:
        """The defender's payoff, (defenders, attackers, episodes)."""
        return np.array([[self._payoff(row, column) for column in attackers] for row in defenders])

    def _payoff(self, defender: str, attacker: str) -> Floats:
        if (defender, attacker) not in self._payoffs:
            lineup, entrant, simulation = (
                self.defenders[defender],
                self.attackers[attacker],
                self.simulation,
            )
            match = entrant.match(lineup, simulation) if entrant else lineup.match(simulation)
            episodes = self.episodes if entrant else replace(self.episodes, budgets=[0.0])
            self._payoffs[defender, attacker] = play(match, episodes)[
                simulation.threat.stake.metric
            ].total
        return self._payoffs[defender, attacker]


def league_table(name: str, folders: list[Path]) -> Table | None:
    """From each seed's saved league."""
    seeds = [json.loads(file.read_bytes()) for f in folders if (file := f / ROUNDS).is_file()]
    rows = [
        [
            f"{row['round']}" + f", seed {place + 1} of {len(seeds)}" * (len(seeds) > 1),
            ", ".join(f"{member} {share:.0%}" for member, share in row["defense"].items()),
            f"{row['worst_known_payoff']:.4g}",
            Estimate(*row["gain_percent"]).show(),
        ]
        for place, rounds in enumerate(seeds)
        for row in rounds
    ]
    title = (
        f"League {name}, on validation episodes. A new attacker's gain is a lower bound on "
        "exploitability"
    )
    header = ["Round", "Defense", "Payoff against the worst known attack", "New attacker's gain, %"]
    return Table(title, header, rows) if rows else None
