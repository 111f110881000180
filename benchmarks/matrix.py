"""Seconds for a 10 × 10 matrix of market policies: 1,000 episodes a cell, 20 traders a side.

python benchmarks/matrix.py

It times all of `marl-grid evaluate`, which also plays 500 episodes a cell to pick the worst attack.
The policies have the default network, and train only briefly: that doesn't change their speed.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

import marl_grid

if __name__ == "__main__":
    stages = []
    for n in range(10):
        stages += [
            {"name": f"traders{n}", "learn": {"buyer": None, "seller": None}, "steps": 20_000},
            {
                "name": f"rigger{n}",
                "base": f"traders{n}",
                "learn": {"attacker": None},
                "steps": 8000,
            },
        ]
    config = {"env": {"name": "market", "buyers": 20, "sellers": 20}, "budgets": [5]}
    config |= {"stages": stages, "evaluation": {"episodes": 1000}}
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "config.yaml")).write_text(yaml.safe_dump(config))
        out = marl_grid.train(path, out=Path(folder, "run"), quiet=True)
        for workers in (0, 2):
            start = time.perf_counter()
            command = [Path(sys.executable).with_name("marl-grid"), "evaluate", out]
            subprocess.run([*command, f"workers={workers}"], check=True, capture_output=True)
            print(f"workers={workers}: {time.perf_counter() - start:.1f} s", flush=True)
