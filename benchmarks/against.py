"""This checkout against another installation of marl_grid, on the same configs.

python benchmarks/against.py training OTHER_PYTHON
python benchmarks/against.py presets OTHER_PYTHON CONFIG...
"""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
from graph import prediction, run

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
    """Both run at once on one core, since a shared machine's speed changes by the second."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    rows = []
    for name, file in list(WORKLOADS.items()) * repeats:
        with ThreadPoolExecutor() as both:
            speeds = both.map(steps_a_second, [other, sys.executable], [HERE / f"{file}.yaml"] * 2)
            rows += zip([name] * 2, ["other", "this"], speeds, strict=True)
    table = pd.DataFrame(rows, columns=["PPO", "side", "speed"])
    table = table.pivot_table("speed", "PPO", "side", "median", sort=False)
    print("Agent steps a second, on half a core")
    print(table.round().assign(ratio=(table.this / table.other).round(2)))


def presets(other, configs):
    """From the command to the report, one after the other, each with the whole machine.

    Run each installation once beforehand, so that its loops are compiled.
    """
    for config in configs:
        config = Path(config).resolve(strict=True)  # a preset's name may mean other work in each
        (then, _), (now, rows) = run(config, python=other), run(config)
        print(f"{config}: other {then:.1f} s, this {now:.1f} s, {then / now:.2f}×")
        print(f"  {prediction(now, rows)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["training", "presets"])
    parser.add_argument("other", help="the other installation's python")
    parser.add_argument("configs", nargs="*")
    parser.add_argument("--repeats", type=int, default=1)
    arguments = parser.parse_args()
    if arguments.what == "training":
        training(arguments.other, arguments.repeats)
    else:
        presets(arguments.other, arguments.configs)
