"""One stage as objects."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from marl_grid.core.arrays import Floats
from marl_grid.core.chain import Match
from marl_grid.core.filter import Filter
from marl_grid.core.simulation import Simulation
from marl_grid.evaluation.contest import Entrant
from marl_grid.experiment.config import Stage
from marl_grid.networks.architectures import load_weights, weights_of
from marl_grid.networks.player import NetworkPlayer
from marl_grid.policies.lineup import Lineup
from marl_grid.training.methods import Method


@dataclass(frozen=True)
class Step:
    """One stage, ready to run. Running it fills in the weights of its lineup, which later steps
    already share."""

    stage: Stage
    lineup: Lineup
    before: Lineup  # the players that filters are fitted on, and the inherited filters
    simulation: Simulation
    budgets: list[float]
    filters: list[Filter] = field(default_factory=list)  # to be fitted
    attacks: list[Entrant | None] = field(default_factory=list)
    method: Method | None = None
    # In a league: the attacks' shares, what sets those and the mixture that it meets once the
    # stages before it have trained, and what it writes into the run's policies when it is done.
    shares: Floats | None = None
    settle: Callable[[], None] | None = None
    conclude: Callable[[Path], None] | None = None

    def matches(self, lineup: Lineup) -> list[Match]:
        """A lineup under each of the stage's attacks, or left alone if there is none."""
        return [
            attack.match(lineup, self.simulation) if attack else lineup.match(self.simulation)
            for attack in self.attacks or [None]
        ]

    def fill(self, saved: Lineup) -> None:
        """Take what this stage fitted and learned from a saved copy of its lineup."""
        for screen, twin in zip(reversed(self.filters), reversed(saved.filters), strict=False):
            screen.load(twin.weights)
        for role in self.stage.learn.keys() & saved.players.keys() if self.method else ():
            player, source = self.lineup.players[role], saved.players[role]
            assert isinstance(player, NetworkPlayer) and isinstance(source, NetworkPlayer)
            load_weights(player.network, weights_of(source.network))
            player.threshold = source.threshold
