"""One stage of training, described without Ray."""

from dataclasses import dataclass

from marl_grid.core.arrays import Floats
from marl_grid.core.chain import Match
from marl_grid.core.simulation import Simulation
from marl_grid.networks.player import NetworkPlayer
from marl_grid.training.methods import Method

IN_PATIENCE = 4  # validations within a stage's patience


@dataclass(frozen=True)
class Job:
    """It holds the data and the frozen policies, so workers need none of the user's files."""

    matches: list[Match]  # the same players under each of the stage's attacks
    discounts: dict[str, float]  # for each role that learns
    method: Method
    steps: int  # decisions of the learning roles
    budgets: list[float]
    seed: int
    shares: Floats | None = None  # of the episodes for each match; by default, equal
    patience: int | None = None  # steps without a gain on validation, after which it stops
    workers: int = 0
    learners: int = 0  # remote ones
    gpus: float = 0  # for each of those
    threads: int = 1

    @property
    def simulation(self) -> Simulation:
        return self.matches[0].simulation

    def learner(self, name: str) -> NetworkPlayer:
        """The player of a role, or of a filter that learns under this name."""
        return self.matches[0].player(name)

    @property
    def roles(self) -> list[str]:
        """Whose rewards the learners earn."""
        return list(dict.fromkeys(self.learner(name).role for name in self.discounts))

    @property
    def steps_per_episode(self) -> int:
        """If every agent takes all its turns."""
        return sum(self.simulation.decisions(self.learner(role).role) for role in self.discounts)

    @property
    def episodes_per_round(self) -> int:
        replicas = self.method.replicas
        return -(-self.method.batch // (self.steps_per_episode * replicas)) * replicas


def learner_bundle(threads: int, gpus: float) -> dict[str, float]:
    """What a remote learner needs, by Ray's names."""
    return {"CPU": threads, **({"GPU": gpus} if gpus else {})}
