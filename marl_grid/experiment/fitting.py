"""What a stage fits on examples: its filters, and its players' thresholds."""

from dataclasses import dataclass, replace

import numpy as np

from marl_grid.core.arrays import Arrays
from marl_grid.core.chain import Episodes, rollouts
from marl_grid.core.draws import derive
from marl_grid.core.errors import TrainingError
from marl_grid.core.filter import THRESHOLD_DECISIONS
from marl_grid.core.simulation import Split
from marl_grid.experiment.plan import Plan
from marl_grid.experiment.step import Step
from marl_grid.networks.architectures import margins
from marl_grid.networks.player import COPIES, NetworkPlayer
from marl_grid.policies.lineup import Lineup, Seat


def fit_filters(plan: Plan, step: Step, seed: int) -> None:
    for place, screen in enumerate(step.filters):
        # Each filter is fitted on what the ones before it let through.
        lineup = replace(step.before, filters=step.before.filters + step.filters[:place])
        examples = _Examples(plan, step, lineup, derive(seed, "examples", place))
        screen.load(screen.fit(step.simulation, examples, derive(seed, "fit", place)))


def set_thresholds(plan: Plan, step: Step, seed: int) -> None:
    for role, learner in step.stage.learn.items():
        if learner.false_alarms:
            player = step.lineup.players[role]
            assert isinstance(player, NetworkPlayer)
            examples = _Examples(plan, step, step.lineup, derive(seed, "threshold"))
            episodes = -(-THRESHOLD_DECISIONS // step.simulation.decisions(role))
            seen = examples(episodes, attacked=False, split="validation", during=role)
            honest = player.layout.rows(seen, seen[f"{role}.acts"] & ~seen["tampered"])
            scores = margins(player.network, honest)
            player.threshold = float(np.quantile(scores, 1 - learner.false_alarms, method="higher"))


@dataclass(frozen=True)
class _Examples:
    plan: Plan
    step: Step
    lineup: Lineup
    seed: int

    def __call__(
        self, episodes: int, *, attacked: bool, split: Split = "train", during: str | None = None
    ) -> Arrays:
        if split == "test":
            raise TrainingError("a filter may not be fitted on test episodes")
        simulation = self.step.simulation
        matches = self.step.matches(self.lineup) if attacked else [self.lineup.match(simulation)]
        budgets = [budget for budget in self.step.budgets if budget > 0] if attacked else []
        only_tampered = attacked and self.step.attacks
        steps, roles = [], [during] if during else simulation.defenders
        chosen = Episodes(self.seed, split, np.arange(episodes), budgets or [0])
        for rollout in rollouts(matches, chosen, self.step.shares if attacked else None):
            while not rollout.done:
                if any(rollout.acting(role).any() for role in roles):
                    tampered = rollout.tampered(roles[0])
                    kept = tampered.any(axis=1) if only_tampered else slice(None)
                    seen = rollout.observations | {"tampered": tampered}
                    steps.append({n: v[kept] for n, v in seen.items() if not n.endswith(COPIES)})
                rollout.play_step()
        return {name: np.concatenate([step[name] for step in steps]) for name in steps[0]}

    def player(self, stage: str, role: str) -> Seat:
        return self.plan.lineups[stage].players[role]
