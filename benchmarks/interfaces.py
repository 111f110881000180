"""Every command and Python entry point, on each environment, small and at ten times its usual size.

    python benchmarks/interfaces.py [ENVIRONMENT ...]

The work is the same at both sizes: PPO with its defaults for 20,000 steps or one round, a filter,
and 20 evaluation episodes of a random attacker. Commands are timed with their start-up.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from measuring import timed

import marl_grid
from marl_grid.data.synthetic import SyntheticHomes, synthetic_fleet

# The role that learns, a filter, and the two sizes.
CASES = {
    "market": (
        "buyer",
        "plausibility",
        {"buyers": 3, "sellers": 3},
        {"buyers": 100, "sellers": 100},
    ),
    "meters": ("detector", "own_history", {"meters": 20}, {"meters": 2000}),
    "spectrum": (
        "scheduler",
        "rate_limit",
        {"sgus": 4, "channels": 2},
        {"sgus": 80, "channels": 40},
    ),
    "grid": ("buyer", "plausibility", {"households": 12}, {"households": 500}),
}


def seconds(work, *arguments, **options):
    start = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - start


def command(*words, program="marl-grid"):
    line = [Path(sys.executable).with_name(program), *map(str, words)]
    return seconds(subprocess.run, line, check=True, capture_output=True)


def stepping(name, size, policy):
    """Milliseconds in a step of the PettingZoo view, and in the policy's part of it."""
    env, spent = marl_grid.parallel_env(name, **size), []
    actions = {agent: env.action_space(agent).sample() for agent in env.possible_agents}
    for _ in range(220):
        if not env.agents:
            env.reset(seed=0)
        spent.append((seconds(policy.act, env), seconds(env.step, actions)))
    acting, step = 1000 * np.mean(spent[20:], axis=0)
    return {"env.step, ms": step, "policy.act, ms": acting}


def meter_files(run, homes, folder):
    fleet = synthetic_fleet(SyntheticHomes(homes=homes, days=60)).readings
    times = fleet.day[:, None] + np.arange(48) * np.timedelta64(30, "m")
    columns = {"meter": fleet.ids[fleet.meter].repeat(48), "time": times.ravel()}
    pd.DataFrame(columns | {"kwh": fleet.kwh.ravel()}).to_csv(
        file := folder / "in.csv", index=False
    )
    return {
        "marl-grid data": command("data", file),
        "marl-grid detect": command("detect", run, file, "--out", folder / "out.csv"),
        "read_meters()": timed(lambda: marl_grid.read_meters(file)),
        "detect()": timed(lambda: marl_grid.detect(run, file)),
    }


def measure(name, role, screen, size, folder):
    config, run = folder / "config.yaml", folder / "run"
    stages = [
        {"name": "learned", "learn": {role: None}, "steps": 20_000},
        {"name": "defended", "base": "learned", "filters": [screen]},
    ]
    tree = {"env": {"name": name, **size}, "stages": stages, "attacks": {"random": "random"}}
    config.write_text(yaml.safe_dump(tree | {"evaluation": {"episodes": 20}}))
    marl_grid.run(config, out=run, quiet=True)  # imports and compilation
    make = f"import marl_grid; marl_grid.parallel_env({name!r}, **{size}).reset()"
    found = {
        "marl-grid config": command("config", config),
        "marl-grid train": command("train", config, "--out", folder / "trained"),
        "marl-grid resume": command("resume", folder / "trained"),
        "marl-grid evaluate": command("evaluate", folder / "trained"),
        "marl-grid run": command("run", config, "--out", folder / "whole"),
        "train()": seconds(marl_grid.train, config, out=folder / "again", quiet=True),
        "evaluate()": seconds(marl_grid.evaluate, folder / "again", quiet=True),
        "load_policy()": timed(lambda: marl_grid.load_policy(run, role, stage="defended")),
        "Python to the first reset": command("-c", make, program="python"),
        **stepping(name, size, marl_grid.load_policy(run, role, stage="defended")),
    }
    if name == "market":
        bids, asks = np.random.default_rng(0).uniform(0.5, 1.5, (2, size["buyers"], 2))
        found["clear_auction(), ms"] = 1000 * timed(lambda: marl_grid.clear_auction(bids, asks))
    return found | (meter_files(run, size["meters"], folder) if name == "meters" else {})


def main():
    columns = {}
    for name in sys.argv[1:] or CASES:
        role, screen, *sizes = CASES[name]
        for size in sizes:
            with tempfile.TemporaryDirectory() as folder:
                found = measure(name, role, screen, size, Path(folder))
            columns[f"{name} {next(iter(size.values()))}"] = found
    print("Seconds, unless it says otherwise")
    print(pd.DataFrame(columns).to_string(float_format="{:.3g}".format, na_rep=""))
    print(f"--help: {command('--help'):.2f}, list: {command('list'):.2f}")


if __name__ == "__main__":
    main()
