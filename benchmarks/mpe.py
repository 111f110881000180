"""Two of mpe2's environments under our PPO and stock RLlib's, with the same settings and steps.

python benchmarks/mpe.py [SEED]

Returns are those of greedy policies on the same 300 episodes. Start-up isn't timed.
"""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import yaml
from stock import StockPlayer, counts, stock_algorithm

import marl_grid
from marl_grid.core.chain import Episodes, play
from marl_grid.evaluation.statistics import estimate
from marl_grid.plan.loading import load_config
from marl_grid.plan.plan import Plan
from marl_grid.policies.lineup import Lineup
from marl_grid.policies.storage import load_stage

ROLES = {"simple_adversary_v3": ["adversary", "agent"], "simple_spread_v4": ["agent"]}
# RLlib's default minibatch, with a third of its 30 epochs.
PPO = {"name": "ppo", "batch": 6000, "minibatch": 128, "epochs": 10, "lr": 0.0007, "anneal": False}
STEPS = 120_000


def report(name, seconds, match):
    found = play(match, Episodes(0, "test", np.arange(300)))
    returns = (f"{r} {estimate(v).show(1)}" for (r, m), v in found.items() if m == "utility")
    print(f"  {name:8}{seconds:6.1f} s  return per {', '.join(returns)}", flush=True)


def compare(name, seed, folder):
    learn = {role: {"discount": 0.9} for role in ROLES[name]}
    config = {
        "seed": seed,
        "env": {"name": "pettingzoo", "path": f"mpe2.{name}:parallel_env"},
        "stages": [{"name": "a", "learn": learn, "algorithm": PPO, "steps": STEPS}],
    }
    (path := folder / "config.yaml").write_text(yaml.safe_dump(config))
    plan, out = Plan(load_config(path)), marl_grid.train(path, out=folder / "run", quiet=True)
    print(name)
    report("random", 0, Lineup({}, {}).match(plan.simulation))
    seconds = pd.read_csv(out / "progress.csv").seconds.iloc[-1]
    report("ours", seconds, match := load_stage(out, "a").match(plan.simulation))
    with stock_algorithm(plan, envs=16) as algorithm:
        start = time.perf_counter()
        while counts(algorithm.train())[0] < STEPS:
            pass
        players = {role: StockPlayer(algorithm, player) for role, player in match.players.items()}
        report("stock", time.perf_counter() - start, replace(match, players=players))


if __name__ == "__main__":
    torch.set_num_threads(1)
    for environment in ROLES:
        with tempfile.TemporaryDirectory() as scratch:
            compare(environment, int(sys.argv[1]) if sys.argv[1:] else 0, Path(scratch))
