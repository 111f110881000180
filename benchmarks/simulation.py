"""Agent steps a second of the market on one core: batched, and through PettingZoo.

python benchmarks/simulation.py
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
from measuring import timed

import marl_grid
from marl_grid.core.chain import Episodes, Match, Rollout
from marl_grid.core.player import Random, Scripted


def measure(traders):
    """Seconds per episode. Both include observations, checks of actions, and metrics."""
    env = marl_grid.parallel_env("market", buyers=traders, sellers=traders)
    simulation, count = env.simulation, 200_000 // traders
    match = Match(simulation, {role: Scripted(Random(), simulation, role) for role in env.names})
    batches = list(Episodes(0, "train", np.arange(count), [5]).batches(simulation))
    actions = {agent: env.action_space(agent).sample() for agent in env.possible_agents}

    def through_dicts():
        for _ in range(20):
            env.reset()
            while env.agents:
                env.step(actions)
            env.metrics()

    batched = timed(lambda: [Rollout(match, batch).finish() for batch in batches]) / count
    return batched, timed(through_dicts) / 20, len(actions) * simulation.horizon


def main():
    print("a side   batched, steps/s   time / a tenth the traders   PettingZoo, steps/s")
    seconds = {}
    for traders in (2, 10, 20, 100, 200, 1000):
        seconds[traders], view, steps = measure(traders)
        growth = (
            f"{seconds[traders] / seconds[traders // 10]:.1f}" if traders // 10 in seconds else ""
        )
        print(f"{traders:6}{steps / seconds[traders]:19,.0f}{growth:>29}{steps / view:22,.0f}")
    command = [Path(sys.executable).with_name("marl-grid"), "--help"]
    print(f"marl-grid --help: {timed(lambda: subprocess.run(command, capture_output=True)):.2f} s")


if __name__ == "__main__":
    main()
