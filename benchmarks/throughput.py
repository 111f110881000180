"""Agent steps a second of `marl-grid train`, stock RLlib and bare loops, on the same work.

    python benchmarks/throughput.py [CONFIG ...]

Each runs on one core in a process of its own, one after another. Start-up isn't timed.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import pandas as pd

from marl_grid.plan.loading import load_config

HERE = Path(__file__).parent
# Stock RLlib is tried with each of these numbers of environments, and its best counts.
# With DQN, more would cut episodes, which crashes its replay.
STOCK_ENVS = {
    "ppo": (16, 32, 128),
    "dqn": (1, 5),
    "meters-dqn": (1, 4),
    "meters-ppo": (2, 8),
    "spectrum-ppo": (32, 128),
    "grid-ppo": (8, 32),
}


def prepare(config):
    import torch

    from marl_grid.plan.plan import Plan

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    plan = Plan(load_config(config))
    (setup,) = plan.setups.values()
    per_episode = sum(plan.simulation.decisions(role) for role in setup.recipe.stage.learn)
    return plan, setup, -(-setup.method.batch // per_episode), per_episode


def ours(config):
    _, setup, episodes, per_episode = prepare(config)
    with tempfile.TemporaryDirectory() as out:
        command = [Path(sys.executable).with_name("marl-grid"), "train", config, "--out", out]
        subprocess.run(command, check=True, capture_output=True)
        last = pd.read_csv(Path(out, "progress.csv")).iloc[-1]
    method, rounds = setup.method, last.agent_steps / (episodes * per_episode)
    if method.name == "ppo":
        trained = last.agent_steps * method.epochs
    else:
        trained = rounds * method.updates * method.minibatch * len(setup.recipe.stage.learn)
    return last.agent_steps, trained, last.seconds


def bare_loop(config, seconds):
    import bare

    plan, setup, episodes, _ = prepare(config)
    loop = getattr(bare, setup.method.name)
    loop(
        plan.simulation, plan.config.stages[0], setup.method, episodes, 1
    )  # imports and compilation
    return loop(plan.simulation, plan.config.stages[0], setup.method, episodes, seconds)


def jax_loop(config, seconds):
    import jax_loop

    plan, setup, episodes, _ = prepare(config)
    return jax_loop.ppo(plan.simulation, plan.config.stages[0], setup.method, episodes, seconds)


def products_alone(config, seconds):
    """The ceiling for any PPO: its networks' matrix products, in the cache, and nothing else."""
    import torch

    plan, setup, _, _ = prepare(config)
    rows, epochs, products = setup.method.minibatch, setup.method.epochs, []
    for role, learner in plan.config.stages[0].learn.items():
        player = setup.lineup().players[role]
        for outputs in (player.head.outputs, 1):
            widths = player.layout.width, *learner.network["hidden"], outputs
            for layer, (before, after) in enumerate(pairwise(widths)):
                x, w, g = (torch.randn(s) for s in ((rows, before), (after, before), (rows, after)))
                products += [(x, w.T)] * (1 + epochs) + [(g, w)] * (epochs if layer else 0)
                products += [(g.T, x) if layer else (x.T, g)] * epochs
    steps, start = 0, time.perf_counter()
    while time.perf_counter() - start < seconds:
        for left, right in products:
            torch.mm(left, right)
        steps += rows * len(setup.recipe.stage.learn)
    return steps, steps * epochs, time.perf_counter() - start


def stock_rllib(config, seconds, envs):
    from stock import counts, stock_algorithm

    with stock_algorithm(prepare(config)[0], envs) as algorithm:
        before, start = counts(algorithm.train()), time.perf_counter()
        while time.perf_counter() - start < seconds:
            after = counts(algorithm.train())
        return after[0] - before[0], after[1] - before[1], time.perf_counter() - start


def alone(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="*", default=[HERE / f"{n}.yaml" for n in STOCK_ENVS])
    parser.add_argument("--seconds", type=float, default=15, help="for each baseline")
    parser.add_argument("--repeats", type=int, default=3, help="the median counts")
    options = parser.parse_args()
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    for config in options.configs:
        calls = {"marl-grid train": (ours, config)}
        if load_config(config).env["name"] == "market":
            calls["bare loop"] = bare_loop, config, options.seconds
        if Path(config).stem == "ppo" and find_spec("jax"):
            calls["JAX loop"] = jax_loop, config, options.seconds
        if Path(config).stem.endswith("ppo"):
            calls["matrix products alone"] = products_alone, config, 2
        for envs in STOCK_ENVS[Path(config).stem]:
            calls[f"stock RLlib, {envs} envs"] = stock_rllib, config, options.seconds, envs
        # In turns, so that a slow spell of the machine doesn't fall on one of them alone.
        runs = pd.DataFrame(
            [(name, *alone(*call)) for _ in range(options.repeats) for name, call in calls.items()],
            columns=["name", "steps", "trained", "seconds"],
        )
        runs["speed"], runs["work"] = runs.steps / runs.seconds, runs.trained / runs.steps
        groups = runs.groupby("name", sort=False)
        table = groups.speed.agg(["median", "min", "max"]).round()
        table["ours / this"] = table["median"].iloc[0] / table["median"]
        table["gradient rows a step"] = groups.work.mean()
        print(f"\n{Path(config).name}\n{table.round(2).to_string()}", flush=True)


if __name__ == "__main__":
    main()
