"""The yardstick: PPO and Double DQN as plain PyTorch loops on the batched simulation.

They get fused Adam and flushed denormals too. They log, check and save nothing.
"""

import copy
import time

import numpy as np
import torch
from torch import nn

from marl_grid.core.chain import Episodes, Match, Rollout
from marl_grid.networks.architectures import MLP


def episodes(simulation, count, number):
    return Rollout(Match(simulation, {}), Episodes(0, "train", np.arange(count) + number * count))


def reader(simulation):
    layouts = {role: simulation.layout(role) for role in simulation.roles}

    def read(play, role):
        features = layouts[role].read(play.observations, simulation.roles[role].count)
        return torch.from_numpy(features).flatten(0, 1)

    return read


def networks(simulation, stage, outputs):
    return {
        role: MLP(**learner.network).build(simulation.layout(role), outputs)
        for role, learner in stage.learn.items()
    }


def ppo(simulation, stage, method, count, seconds):
    """Returns agent steps, rows that gradients were taken on, and seconds."""
    actors, critics = networks(simulation, stage, 100), networks(simulation, stage, 1)
    optimizers = {
        role: torch.optim.Adam(
            [*actors[role].parameters(), *critics[role].parameters()], method.lr, fused=True
        )
        for role in actors
    }
    read, steps, trained, number = reader(simulation), 0, 0, 0
    start = time.perf_counter()
    while time.perf_counter() - start < seconds:
        play, record = episodes(simulation, count, number), {role: [] for role in actors}
        number += 1
        while not play.done:
            rows = {}
            with torch.no_grad():
                for role, actor in actors.items():
                    seen = read(play, role)
                    logs = actor(seen).log_softmax(1)
                    # Several times faster than torch.multinomial.
                    below = logs.exp().cumsum(1) < torch.rand(len(seen), 1)
                    action = below.sum(1, keepdim=True).clamp_(max=99)
                    rows[role] = (
                        seen,
                        action,
                        logs.gather(1, action)[:, 0],
                        critics[role](seen)[:, 0],
                    )
            rewards = play.advance(
                {role: row[1].view(count, -1).numpy() for role, row in rows.items()}
            )
            for role, row in rows.items():
                record[role].append((*row, torch.from_numpy(rewards[role]).float().flatten()))
        for role, actor in actors.items():
            seen, action, old, value, reward = map(torch.stack, zip(*record[role], strict=True))
            advantage, later, running = torch.empty_like(reward), 0.0, 0.0
            discount = stage.learn[role].discount
            for t in reversed(range(len(reward))):
                running = reward[t] + discount * (later + method.gae_lambda * running) - value[t]
                advantage[t], later = running, value[t]
            target = (advantage + value).flatten()
            advantage = ((advantage - advantage.mean()) / advantage.std()).flatten()
            seen, action, old = seen.flatten(0, 1), action.flatten(0, 1), old.flatten()
            steps += len(seen)
            for _ in range(method.epochs):
                for part in torch.randperm(len(seen)).split(method.minibatch):
                    inputs, gain = seen[part], advantage[part]
                    ratio = (
                        actor(inputs).log_softmax(1).gather(1, action[part])[:, 0] - old[part]
                    ).exp()
                    clipped = ratio.clamp(1 - method.clip, 1 + method.clip)
                    loss = nn.functional.mse_loss(critics[role](inputs)[:, 0], target[part])
                    loss = loss - torch.minimum(ratio * gain, clipped * gain).mean()
                    optimizers[role].zero_grad()
                    loss.backward()
                    optimizers[role].step()
                    trained += len(part)
    return steps, trained, time.perf_counter() - start


def dqn(simulation, stage, method, count, seconds):
    online = networks(simulation, stage, 100)
    targets = copy.deepcopy(online)
    optimizers = {
        r: torch.optim.Adam(n.parameters(), method.lr, fused=True) for r, n in online.items()
    }
    rings, added = {}, dict.fromkeys(online, 0)
    read, steps, trained, number = reader(simulation), 0, 0, 0
    start = time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        play = episodes(simulation, count, number)
        number += 1
        epsilon = max(method.epsilon_end, np.exp(-elapsed / seconds / method.epsilon_decay))
        seen = {role: read(play, role) for role in online}
        while not play.done:
            actions = {}
            with torch.no_grad():
                for role, network in online.items():
                    best = network(seen[role]).argmax(1)
                    explore = torch.rand(len(best)) < epsilon
                    actions[role] = torch.where(explore, torch.randint_like(best, 100), best)
            rewards = play.advance({role: a.view(count, -1).numpy() for role, a in actions.items()})
            for role in online:
                reward, later = torch.from_numpy(rewards[role]).float().flatten(), read(play, role)
                discount = torch.full_like(reward, stage.learn[role].discount * (not play.done))
                fresh = seen[role], actions[role][:, None], reward, later, discount
                if role not in rings:
                    rings[role] = [c.new_empty((method.replay, *c.shape[1:])) for c in fresh]
                places = (added[role] + torch.arange(len(reward))) % method.replay
                for ring, column in zip(rings[role], fresh, strict=True):
                    ring[places] = column
                added[role] += len(reward)
                steps += len(reward)
                seen[role] = later
        for role, network in online.items():
            for update in range((number - 1) * method.updates + 1, number * method.updates + 1):
                part = torch.randint(min(added[role], method.replay), (method.minibatch,))
                before, action, reward, after, discount = (ring[part] for ring in rings[role])
                with torch.no_grad():
                    future = targets[role](after).gather(1, network(after).argmax(1, keepdim=True))
                value = network(before).gather(1, action)[:, 0]
                loss = nn.functional.mse_loss(value, reward + discount * future[:, 0])
                optimizers[role].zero_grad()
                loss.backward()
                optimizers[role].step()
                trained += len(part)
                if update % method.target_every == 0:
                    targets[role].load_state_dict(network.state_dict())
    return steps, trained, time.perf_counter() - start
