"""One stage of training, described without Ray."""

from dataclasses import dataclass

from marl_grid.core.chain import Match
from marl_grid.networks.player import NetworkPlayer
from marl_grid.training.methods import Method


@dataclass(frozen=True)
class Job:
    """It holds the data and the frozen policies, so workers need none of the user's files."""

    match: Match
    discounts: dict[str, float]  # for each role that learns
    method: Method
    steps: int  # decisions of the learning roles
    budgets: list[float]
    seed: int
    workers: int = 0

    def learner(self, role: str) -> NetworkPlayer:
        player = self.match.players[role]
        assert isinstance(player, NetworkPlayer)
        return player

    @property
    def steps_per_episode(self) -> int:
        """If no agent is masked."""
        simulation = self.match.simulation
        return simulation.horizon * sum(simulation.roles[role].count for role in self.discounts)

    @property
    def episodes_per_round(self) -> int:
        replicas = self.method.replicas
        return -(-self.method.batch // (self.steps_per_episode * replicas)) * replicas
