"""Judging players on a stage's validation episodes: the best of several, and when to stop."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from marl_grid.core.arrays import Arrays, Floats, Metrics, group, join_metrics, prefixed, tagged
from marl_grid.core.chain import Episodes, Match, rollouts
from marl_grid.networks.architectures import load_weights, weights_of
from marl_grid.training.job import Job

CONVERGED = "validation/converged"  # 1 once a stage's patience has run out, and 0 before


class Validation(NamedTuple):
    returns: Floats  # for each episode: the mean of each role's agents, summed over the roles
    metrics: Metrics

    def scalars(self) -> dict[str, float]:
        found = tagged(self.metrics) | {"return": float(self.returns.mean())}
        return {f"validation/{tag}": value for tag, value in found.items()}


def validate(
    matches: Sequence[Match],
    roles: Collection[str],
    episodes: Episodes,
    shares: Floats | None = None,
) -> Validation:
    returns, metrics = [], []
    for rollout in rollouts(matches, episodes, shares):
        earned = np.zeros(len(rollout.draws.episodes))
        while not rollout.done:
            rewards = rollout.play_step()
            for role in roles:
                earned += rewards[role].sum(axis=1) / rewards[role].shape[1]
        returns.append(earned)
        metrics.append(rollout.finish())
    return Validation(np.concatenate(returns), join_metrics(metrics))


def validate_job(job: Job, episodes: Episodes) -> Validation:
    return validate(job.matches, job.roles, episodes, job.shares)


class Plateau:
    """Keeps a job's best weights, and says when `patience` steps have brought no gain.

    A gain is a rise of more than its standard error, episode by episode, over the last gain. Small
    steps therefore add up to one.
    """

    def __init__(self, job: Job, episodes: Episodes, state: Arrays) -> None:
        self.job, self.episodes, self.state = job, episodes, state
        if not state:
            self.judge(0)

    @property
    def last_gain(self) -> int:
        return int(self.state["last_gain"])

    @property
    def reached(self) -> bool:
        return int(self.state["judged"]) - self.last_gain >= (self.job.patience or 0)

    def judge(self, agent_steps: int) -> dict[str, float]:
        now, state = validate_job(self.job, self.episodes), self.state
        if not state or now.returns.mean() > state["best"]:
            state["best"] = np.array(now.returns.mean())
            for name in self.job.discounts:
                weights = weights_of(self.job.learner(name).network)
                state |= prefixed(f"weights/{name}", {n: w.copy() for n, w in weights.items()})
        rise = now.returns - state.get("returns", now.returns - 1)
        if rise.mean() > rise.std() / np.sqrt(len(rise)) + 1e-9 * abs(state["best"]):
            state |= {"returns": now.returns, "last_gain": np.array(agent_steps)}
        state["judged"] = np.array(agent_steps)
        return now.scalars() | {CONVERGED: float(self.reached)}

    def restore_best(self) -> None:
        for name in self.job.discounts:
            load_weights(self.job.learner(name).network, group(f"weights/{name}", self.state))
