"""What all the meter fleet's filters share: a score, a threshold, and an estimate."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from marl_grid.core.arrays import Array, Arrays, Bools, Floats
from marl_grid.core.draws import Draws
from marl_grid.core.errors import InputError
from marl_grid.core.filter import THRESHOLD_DECISIONS, Examples, Filter, Filtered
from marl_grid.core.player import confidence
from marl_grid.envs.meters.simulation import Meters


class Screen(Filter):
    """Flags meter-days that score above a threshold, and puts an estimate in their place.

    It raises `detector.suspicion`, on which the script `flagged` inspects.
    """

    reason: ClassVar[str]  # why it flags a meter, for `detect`
    least_history: ClassVar[int] = 0  # days

    # The share of honest validation days that it flags and no earlier filter has. With null, the
    # threshold is the model's own.
    false_alarms: float | None = Field(0.05, gt=0, lt=1)

    def learn(self, simulation: Meters, examples: Examples, seed: int) -> Arrays:
        return {}

    @abstractmethod
    def score(self, observations: Arrays, acting: Bools) -> Floats:
        """A number for each acting detector's meter, above 0 for theft."""

    def check(self, simulation: Any, stages: Mapping[str, Mapping[str, Any]]) -> None:
        if simulation.settings.history < self.least_history:
            raise InputError(f"{self.name} needs an env.history of {self.least_history} or more")

    def fit(self, simulation: Meters, examples: Examples, seed: int) -> Arrays:
        self.load(learned := self.learn(simulation, examples, seed))
        episodes = -(-THRESHOLD_DECISIONS // simulation.decisions("detector"))
        # Under the stage's attack, since a thief also casts suspicion on its neighbours.
        seen = examples(episodes, attacked=True, split="validation")
        honest = ~seen["tampered"].ravel()
        scores = self.score(seen, np.ones_like(seen["tampered"]))[honest]
        threshold = 0.0
        if self.false_alarms:
            fresh = np.where(seen["detector.suspicion"].ravel()[honest] > 0.5, scores.min(), scores)
            threshold = np.quantile(fresh, 1 - self.false_alarms, method="higher")
        low, high = np.quantile(scores, [0.5, 0.99])
        usual = seen["detector.day"][~seen["tampered"]].mean(axis=0)
        # The spread puts all filters' scores on one scale.
        own = {"threshold": threshold, "spread": high - low or 1.0, "usual": usual}
        return learned | {name: np.array(value) for name, value in own.items()}

    def __call__(self, observations: Arrays, state: Mapping[str, Array], draws: Draws) -> Filtered:
        acting = observations["detector.acts"]
        if not acting.any():
            return Filtered({})
        suspicion, weights = np.zeros(acting.shape), self.weights
        margin = (self.score(observations, acting) - weights["threshold"]) / weights["spread"]
        suspicion[acting] = confidence(margin)
        flagged = suspicion > 0.5
        estimate = weights["usual"]
        if "detector.history" in observations:
            level = np.median(observations["detector.history"][flagged][..., 0], axis=1)
            estimate = estimate * level[:, None] / max(estimate.mean(), 1e-9)
        day = observations["detector.day"].copy()
        day[flagged] = estimate
        suspicion = np.maximum(suspicion, observations["detector.suspicion"])
        return Filtered(
            {"detector.day": day, "detector.suspicion": suspicion}, {"detector": flagged}
        )
