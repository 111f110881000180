"""This checkout against another installation of marl_grid, taking turns on the same configs.

python benchmarks/against.py training OTHER_PYTHON
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

HERE = Path(__file__).parent
WORKLOADS = {
    "market": "ppo",
    "meters": "meters-ppo",
    "spectrum": "spectrum-ppo",
    "grid": "grid-ppo",
}


def command(python, *words):
    program = Path(python).with_name("marl-grid")
    subprocess.run([program, *map(str, words)], check=True, capture_output=True)


def steps_a_second(python, config):
    with tempfile.TemporaryDirectory() as out:
        command(python, "train", config, "--out", out)
        first, last = pd.read_csv(Path(out, "progress.csv")).iloc[[0, -1]].itertuples()
    # The first report includes loading the compiled loops.
    return (last.agent_steps - first.agent_steps) / (last.seconds - first.seconds)


def training(other, repeats):
    rows = [
        (name, side, steps_a_second(python, HERE / f"{file}.yaml"))
        for name, file in WORKLOADS.items()
        for _ in range(repeats)
        for side, python in (("other", other), ("this", sys.executable))
    ]
    table = pd.DataFrame(rows, columns=["PPO", "side", "speed"])
    table = table.pivot_table("speed", "PPO", "side", "median", sort=False)
    print("Agent steps a second")
    print(table.round().assign(ratio=(table.this / table.other).round(2)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["training"])
    parser.add_argument("other", help="the other installation's python")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    training(arguments.other, arguments.repeats)
