"""DQN with fuzzy c-means (Sensors 22(21):8543, equations 9 and 10)."""

from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from torch import Tensor

from marl_grid.core.arrays import Arrays, Floats
from marl_grid.training.dqn import DQNLearner, DQNModule, Replay
from marl_grid.training.learner import Batch
from marl_grid.training.methods import FuzzyDQN
from marl_grid.training.transitions import Transitions


def memberships(points: Floats, centres: Floats, fuzziness: float) -> Floats:
    """How far each point belongs to each cluster. Rows sum to 1."""
    squares = np.maximum(cdist(points, centres, "sqeuclidean"), 1e-12)
    pull = (squares.min(axis=1, keepdims=True) / squares) ** (1 / (fuzziness - 1))
    return pull / pull.sum(axis=1, keepdims=True)


def c_means(points: Floats, clusters: int, fuzziness: float, rng: np.random.Generator) -> Floats:
    """The centres of the clusters."""
    shares: Floats = rng.dirichlet(np.ones(clusters), len(points))
    for _ in range(300):
        weights = shares**fuzziness
        centres = weights.T @ points / weights.sum(axis=0)[:, None]
        before, shares = shares, memberships(points, centres, fuzziness)
        if np.abs(shares - before).max() < 1e-6:
            break
    return centres


class FuzzyLearner(DQNLearner):
    def next_choices(self, module: DQNModule, batch: Batch) -> Tensor:
        return batch["next_choices"]


class FuzzyReplay(Replay):
    """Clusters the first round's states, and labels every next state by its cluster."""

    method: FuzzyDQN

    def __call__(self, fresh: Transitions, module: Any, rng: np.random.Generator) -> Arrays | None:
        columns = super().__call__(fresh, module, rng)
        if not (columns and self.discount):
            return columns
        if "centres" not in self.memory:
            self.memory["centres"] = self._cluster(fresh, rng)
        shares = memberships(
            columns["next_features"], self.memory["centres"], self.method.fuzziness
        )
        return columns | {"next_choices": shares.argmax(axis=1, keepdims=True)}

    def _cluster(self, fresh: Transitions, rng: np.random.Generator) -> Floats:
        """Two centres, the second for the states in which saying yes paid more often."""
        points, fuzziness = fresh.columns["features"], self.method.fuzziness
        centres = c_means(points, 2, fuzziness, rng)
        shares = memberships(points, centres, fuzziness)
        for_yes = (2 * fresh.columns["choices"][:, 0] - 1) * (fresh.rewards - fresh.rewards.mean())
        return centres[np.argsort(for_yes @ shares / shares.sum(axis=0))]
