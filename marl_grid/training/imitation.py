"""Starting a network where a script is: it learns the script's actions, with room to explore."""

from collections.abc import Sequence

import numpy as np
import torch

from marl_grid.core.arrays import Arrays
from marl_grid.core.chain import Episodes, Match, rollouts
from marl_grid.networks.architectures import torch_seed
from marl_grid.networks.heads import Categorical
from marl_grid.networks.optimizers import Adam
from marl_grid.networks.player import NetworkPlayer

_UPDATES, _MINIBATCH, _LR = 300, 256, 0.01
# How far the labels are blurred. Among many decisions, few may stray, or they waste the budget.
_STRAYS, _LEAST_ASTRAY, _MOST_ASTRAY = 3, 0.05, 0.3  # in an episode; as shares of the decisions
_SPREAD = 0.3  # of continuous actions


def imitate(player: NetworkPlayer, scripted: Sequence[Match], episodes: Episodes) -> None:
    """Train the player in place on what its role does in these matches."""
    role, rng, seen, taken = player.role, np.random.default_rng(episodes.seed), [], []
    for rollout in rollouts(scripted, episodes):
        state: Arrays = {}
        while not rollout.done:
            decisions, acting = rollout.decide(), rollout.acting(role)
            if acting.any():
                observations = rollout.observations | state
                features = player.features(observations, acting)
                features, state = player.remember(observations, acting, features)
                seen.append(features)
                taken.append(decisions[role].actions[acting])
            rollout.play_step(decisions)
    if not seen:
        return
    features, choices = np.concatenate(seen), player.encode(np.concatenate(taken))
    network = player.head_network  # a memory's gates stay, or it would hold other things in play
    simulation = scripted[0].simulation
    each = simulation.decisions(role) / simulation.roles[role].count
    astray = np.clip(_STRAYS / each, _LEAST_ASTRAY, _MOST_ASTRAY)
    optimizer = Adam(list(network.train().parameters()))
    with torch_seed(episodes.seed):
        for update in range(_UPDATES):
            rows = rng.integers(len(features), size=_MINIBATCH)
            labels = choices[rows]
            if isinstance(player.head, Categorical):
                other = rng.integers(player.head.sizes, size=labels.shape)
                labels = np.where(rng.random(labels.shape) < astray, other, labels)
            else:
                labels = labels + _SPREAD * rng.standard_normal(labels.shape, np.float32)
            outputs = network(torch.from_numpy(features[rows]))
            loss = -player.head.log_prob(outputs, torch.from_numpy(labels)).mean()
            gradients = torch.autograd.grad(loss, optimizer.parameters, materialize_grads=True)
            optimizer.descend(gradients, _LR * (1 - update / _UPDATES))
    network.eval()
