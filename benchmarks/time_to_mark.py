"""Seconds of training until greedy traders reach 95% of truthful bidding's welfare, 20 a side.

    python benchmarks/time_to_mark.py tune     # both sides try the same list of settings
    python benchmarks/time_to_mark.py compare  # each side's best, on fresh seeds

The clock runs only while training. Start-up and the checks of welfare are free on both sides.
"""

import argparse
import time
from contextlib import closing
from dataclasses import replace

import numpy as np
from throughput import HERE

MARK, STEPS = 0.95, 10_000_000


def ppo(batch, minibatch, epochs, lr, hidden):
    method = {"name": "ppo", "batch": batch, "minibatch": minibatch, "epochs": epochs, "lr": lr}
    return method, hidden


def dqn(batch, minibatch, updates, lr, hidden, decay):
    method = {"name": "dqn", "batch": batch, "minibatch": minibatch, "updates": updates, "lr": lr}
    return method | {"epsilon_decay": decay / STEPS}, hidden  # `decay` is in agent steps


# From much data used once, which suits cheap sampling, to little data used often.
CANDIDATES = {
    "a": ppo(16000, 2000, 1, 0.03, [32]),
    "b": ppo(8000, 2000, 1, 0.1, [16]),
    "c": ppo(4000, 500, 2, 0.02, [32]),
    "d": ppo(2000, 1000, 4, 0.02, [32]),
    "e": ppo(2000, 1000, 10, 0.01, [32]),
    "f": ppo(2000, 250, 4, 0.003, [64]),
    "g": ppo(4000, 500, 8, 0.003, [64]),
    "h": ppo(800, 400, 8, 0.003, [64]),
    "i": ppo(2000, 2000, 20, 0.01, [32]),
    "j": dqn(2000, 64, 16, 0.01, [32], 20_000),
    "k": dqn(4000, 256, 16, 0.01, [64], 20_000),
    "l": dqn(4000, 512, 8, 0.03, [32], 20_000),
    "m": dqn(8000, 512, 16, 0.03, [16], 20_000),
    "n": dqn(8000, 512, 10, 0.03, [32], 10**9),
    "o": dqn(8000, 1024, 10, 0.05, [16], 10**9),
    "p": dqn(4000, 256, 20, 0.03, [16], 10**9),
}
BEST = {"ours": "m", "stock": "i"}  # the winners of `tune`


def make_plan(name, seed, side):
    import torch

    from marl_grid.plan.loading import load_config
    from marl_grid.plan.plan import Plan

    torch.set_num_threads(1)
    method, hidden = CANDIDATES[name]
    # Stock DQN takes Discrete actions only.
    flat = side == "stock" and method["name"] == "dqn"
    menu = "null" if flat else "price_and_volume"
    learner = f"{{discount: 0, menu: {menu}, network: {{hidden: {hidden}}}}}"
    overrides = [
        f"seed={seed}",
        f"stages.0.algorithm={method | {'anneal': False}}",
        f"stages.0.learn={{buyer: {learner}, seller: {learner}}}",
        f"stages.0.steps={STEPS}",
    ]
    return Plan(load_config(HERE / "ppo.yaml", overrides))


def rounds_of_ours(plan):
    from marl_grid.networks.architectures import load_weights
    from marl_grid.training.algorithm import build_algorithm

    (setup,) = plan.setups.values()
    job = replace(setup.job(setup.lineup()), budgets=[0], seed=plan.config.seed[0])
    (match,) = job.matches
    build_algorithm(job).training_step()  # loads the compiled loops, as stock's set-up does
    algorithm = build_algorithm(job)
    while True:
        yield match
        algorithm.training_step()
        for role, weights in algorithm.weights.items():
            load_weights(job.learner(role).network, weights)


def rounds_of_stock(plan):
    from stock import StockPlayer, stock_algorithm

    (setup,) = plan.setups.values()
    match = setup.lineup().match(plan.simulation)
    with stock_algorithm(plan, envs=setup.method.batch // 400) as algorithm:
        players = {role: StockPlayer(algorithm, player) for role, player in match.players.items()}
        while True:
            yield replace(match, players=players)
            algorithm.train()


def race(side, name, seed, limit):
    """Seconds of training, or inf if `limit` passes first."""
    from marl_grid.core.chain import Episodes, play
    from marl_grid.policies.lineup import Lineup

    plan = make_plan(name, seed, side)
    episodes = Episodes(0, "validation", np.arange(300))
    truthful = play(Lineup({}, {}).match(plan.simulation), episodes)["all", "welfare"].mean()
    with closing((rounds_of_ours if side == "ours" else rounds_of_stock)(plan)) as rounds:
        next(rounds)
        seconds = 0.0
        while seconds < limit:
            start = time.perf_counter()
            match = next(rounds)
            seconds += time.perf_counter() - start
            if play(match, episodes)["all", "welfare"].mean() >= MARK * truthful:
                return seconds
    return np.inf


def races(side, name, seeds, limit):
    """The median over seeds. It stops as soon as most of them have missed the limit."""
    times = []
    for seed in seeds:
        times.append(race(side, name, seed, limit))
        if np.isinf(times).sum() > len(seeds) // 2:
            break
    print(f"{side:6}{name}  median {np.median(times):.2f} s of {np.round(times, 2)}", flush=True)
    return np.median(times)


def main():
    from marl_grid.training.local_ray import local_ray

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["tune", "compare"])
    mode = parser.parse_args().mode
    with local_ray(1):  # once, for all of stock's races
        if mode == "compare":
            ours = races("ours", BEST["ours"], range(15), 10)
            stock = races("stock", BEST["stock"], range(15), 30 * ours)
            print(
                f"stock / ours: {stock / ours:.1f}" if stock < np.inf else "stock / ours: over 30"
            )
            return
        for side in BEST:
            times = {}
            for name in CANDIDATES:
                limit = 1.2 * min(times.values(), default=np.inf)
                times[name] = races(side, name, range(100, 105), min(limit, 10))
            print(f"best for {side}: {min(times, key=times.get)}")


if __name__ == "__main__":
    main()
