"""A second yardstick: PPO as a JAX loop on the batched simulation. It needs `pip install jax`.

All of a round's gradient steps are one compiled scan. It logs, checks and saves nothing.
"""

import time
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from bare import episodes


def initial(key, widths):
    keys = jax.random.split(key, len(widths))
    return [
        (jax.random.uniform(own, (rows, columns), minval=-1) / rows**0.5, jnp.zeros(columns))
        for own, (rows, columns) in zip(keys, pairwise(widths), strict=False)
    ]


def forward(layers, inputs):
    for weights, bias in layers[:-1]:
        inputs = jax.nn.relu(inputs @ weights + bias)
    return inputs @ layers[-1][0] + layers[-1][1]


def chosen(logs, action):
    return jnp.take_along_axis(logs, action[:, None], 1)[:, 0]


@jax.jit
def act(networks, seen, noise):
    logs = jax.nn.log_softmax(forward(networks[0], seen))
    action = jnp.minimum((jnp.exp(logs).cumsum(1) < noise).sum(1), logs.shape[1] - 1)
    return action, chosen(logs, action), forward(networks[1], seen)[:, 0]


def learner(method, discount):
    def loss(networks, seen, action, old, gain, target):
        ratio = jnp.exp(chosen(jax.nn.log_softmax(forward(networks[0], seen)), action) - old)
        clipped = ratio.clip(1 - method.clip, 1 + method.clip)
        error = ((forward(networks[1], seen)[:, 0] - target) ** 2).mean()
        return error - jnp.minimum(ratio * gain, clipped * gain).mean()

    def back(carry, step):
        (later, running), (reward, value) = carry, step
        running = reward + discount * (later + method.gae_lambda * running) - value
        return (value, running), running

    @jax.jit
    def learn(state, minibatches, seen, action, old, value, reward):
        zero = jnp.zeros(value.shape[1])
        raw = jax.lax.scan(back, (zero, zero), (reward, value), reverse=True)[1]
        columns = seen, action, old, (raw - raw.mean()) / raw.std(), raw + value
        columns = [column.reshape(-1, *column.shape[2:]) for column in columns]

        def adam(state, rows):
            networks, means, squares, count = state
            slopes = jax.grad(loss)(networks, *(column[rows] for column in columns))
            means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, means, slopes)
            squares = jax.tree.map(lambda s, g: 0.999 * s + 0.001 * g * g, squares, slopes)
            size = method.lr * jnp.sqrt(1 - 0.999 ** (count + 1)) / (1 - 0.9 ** (count + 1))
            networks = jax.tree.map(
                lambda w, m, s: w - size * m / (jnp.sqrt(s) + 1e-8), networks, means, squares
            )
            return (networks, means, squares, count + 1), None

        return jax.lax.scan(adam, state, minibatches)[0]

    return learn


def ppo(simulation, stage, method, count, seconds):
    """Returns agent steps, rows that gradients were taken on, and seconds."""
    rng, states, learn = np.random.default_rng(0), {}, {}
    layouts = {role: simulation.layout(role) for role in stage.learn}
    for place, (role, own) in enumerate(stage.learn.items()):
        widths = [layouts[role].width, *own.network["hidden"]]
        networks = [initial(jax.random.key(place + n), [*widths, n]) for n in (100, 1)]
        zeros = jax.tree.map(jnp.zeros_like, networks)
        states[role], learn[role] = (
            (networks, zeros, zeros, jnp.zeros(())),
            learner(method, own.discount),
        )

    def one_round(number):
        play, record, steps = episodes(simulation, count, number), {r: [] for r in states}, 0
        while not play.done:
            rows = {}
            for role, layout in layouts.items():
                seen = layout.read(play.observations, simulation.roles[role].count)
                seen = seen.reshape(-1, layout.width)
                noise = rng.random((len(seen), 1), np.float32)
                rows[role] = seen, *map(np.asarray, act(states[role][0], seen, noise))
            actions = {role: row[1].reshape(count, -1).astype(int) for role, row in rows.items()}
            rewards = play.advance(actions)
            for role, row in rows.items():
                record[role].append((*row, rewards[role].astype(np.float32).ravel()))
        for role, own in record.items():
            columns = [np.stack(column) for column in zip(*own, strict=True)]
            order = [rng.permutation(columns[1].size) for _ in range(method.epochs)]
            states[role] = learn[role](
                states[role], np.reshape(order, (-1, method.minibatch)), *columns
            )
            steps += columns[1].size
        jax.block_until_ready(states)
        return steps

    one_round(0)  # compiles
    steps, number, start = 0, 0, time.perf_counter()
    while time.perf_counter() - start < seconds:
        steps += one_round(number := number + 1)
    return steps, steps * method.epochs, time.perf_counter() - start
