"""Agent steps a second of `marl-grid train`, stock RLlib and a bare loop, on the same work.

    python benchmarks/throughput.py [CONFIG ...]

Each runs on one thread in a process of its own, one after another. Start-up isn't timed.
"""

import argparse
import multiprocessing
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd

from marl_grid.experiment.loading import load_config

HERE = Path(__file__).parent
# Stock RLlib is tried with each of these numbers of environments, and its best counts.
STOCK_ENVS = {"ppo": (8, 32, 128), "dqn": (1, 10)}


def prepare(config):
    import torch

    from marl_grid.experiment.plan import Plan

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    plan = Plan(load_config(config))
    (step,) = plan.steps.values()
    per_episode = plan.simulation.horizon * sum(
        role.count for role in plan.simulation.roles.values()
    )
    return plan, step, -(-step.method.batch // per_episode), per_episode


def ours(config):
    _, step, episodes, per_episode = prepare(config)
    with tempfile.TemporaryDirectory() as out:
        command = [Path(sys.executable).with_name("marl-grid"), "train", config, "--out", out]
        subprocess.run(command, check=True, capture_output=True)
        last = pd.read_csv(Path(out, "progress.csv")).iloc[-1]
    method, rounds = step.method, last.agent_steps / (episodes * per_episode)
    if method.name == "ppo":
        trained = last.agent_steps * method.epochs
    else:
        trained = rounds * method.updates * method.minibatch * len(step.stage.learn)
    return last.agent_steps, trained, last.seconds


def bare_loop(config, seconds):
    import bare

    plan, step, episodes, _ = prepare(config)
    loop = getattr(bare, step.method.name)
    loop(plan.simulation, step.stage, step.method, episodes, 1)  # imports and compilation
    return loop(plan.simulation, step.stage, step.method, episodes, seconds)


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
    parser.add_argument("configs", nargs="*", default=[HERE / "ppo.yaml", HERE / "dqn.yaml"])
    parser.add_argument("--seconds", type=float, default=20, help="for each baseline")
    options = parser.parse_args()
    for config in options.configs:
        algorithm = load_config(config).stages[0].algorithm["name"]
        runs = {"marl-grid train": alone(ours, config)}
        runs["bare loop"] = alone(bare_loop, config, options.seconds)
        for envs in STOCK_ENVS[algorithm]:
            runs[f"stock RLlib, {envs} envs"] = alone(stock_rllib, config, options.seconds, envs)
        table = pd.DataFrame(runs, index=["steps", "trained", "seconds"]).T
        table["steps/s"] = (table.steps / table.seconds).round()
        table["gradient rows/step"] = table.pop("trained") / table.steps
        table["ours / this"] = table["steps/s"].iloc[0] / table["steps/s"]
        print(f"\n{Path(config).name}\n{table.round(2).to_string()}", flush=True)


if __name__ == "__main__":
    main()
