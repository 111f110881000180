"""Learned schedulers against the scripted rules, HDP and the exact optimum.

python benchmarks/scheduling.py [loads|small|emergencies|speed ...]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measuring import figure, run_part, show

import marl_grid
from marl_grid.core.chain import Episodes, play
from marl_grid.envs import make_simulation
from marl_grid.policies.lineup import Lineup

LOADS = (0.03, 0.06), (0.05, 0.09), (0.10, 0.07)  # primary users a channel, arrivals an SGU
RULES = "evaluation.baselines=[highest_weight, index, no_priority]"
FRESH = "evaluation.episodes=2000", "env.attacker=false"


def at(load):
    return [f"env.primary_rate={load[0]}", f"env.rate={load[1]}"]


def compare(title, table):
    print(title)
    for name in table.defense.unique():
        rows = table[(table.defense == name) & (table.role == "all")]
        shares = rows[rows.metric.str.startswith("cost_percent_of")]
        print(
            f"  {'learned' if name == 'none' else name:22}"
            f"cost {show(figure(rows, metric='cost'), 3)}, "
            f"emergency delay {show(figure(rows, metric='emergency_delay'), 3)}",
            *(f"\n{'':26}{row.metric} {show(row)}" for row in shares.itertuples()),
            flush=True,
        )


def loads():
    """One scheduler, trained at the middle load on 8 SGUs, plays every row."""
    with tempfile.TemporaryDirectory() as folder:
        both, learned = Path(folder, "both"), Path(folder, "learned")
        run_part("spectrum", ["scheduler", "hdp"], [], [FRESH[1], RULES], out=both)
        borrow = f"stages.scheduler.run={both}"
        run_part("spectrum", ["scheduler"], [], [FRESH[1], RULES, borrow], out=learned)
        for load in LOADS:
            table = marl_grid.evaluate(both, [*at(load), *FRESH], quiet=True).table
            compare(f"8 SGUs, 4 channels, load {load}", table)
        for load in LOADS[1:]:
            large = [*at(load), "env.sgus=64", "env.channels=32", "evaluation.episodes=300"]
            table = marl_grid.evaluate(learned, large, quiet=True).table
            compare(f"64 SGUs, 32 channels, load {load}", table)


def small():
    case = ["env.sgus=3", "env.channels=1", "env.buffer=6", *at((0.05, 0.06)), *FRESH]
    rules = "evaluation.baselines=[highest_weight, index, optimal]"
    table = run_part("spectrum", ["scheduler", "hdp"], [], [*case, rules])
    compare("3 SGUs, 1 channel, buffers of 6", table)
    cost = table[table.metric == "cost"].set_index("defense").value
    gap = cost["script:highest_weight"] - cost["script:optimal"]
    print(f"  Share of the gap closed:\n{((cost['script:highest_weight'] - cost) / gap).round(3)}")


def emergencies():
    setting = "stages.scheduler.learn.scheduler.network.emergencies_first=true"
    compare("Emergencies first", run_part("spectrum", ["scheduler"], [], [setting, RULES, *FRESH]))


def speed():
    for sgus, channels, runs in ((8, 4, 100), (200, 50, 100)):
        settings = {"name": "spectrum", "sgus": sgus, "channels": channels, "rate": 0.04}
        match = Lineup({}, {}).match(make_simulation(settings))
        play(match, Episodes(0, "test", np.arange(2)))
        start = time.perf_counter()
        play(match, Episodes(0, "test", np.arange(runs)))
        print(f"{runs} runs of 1,000 stages, {sgus} SGUs: {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["loads", "small", "emergencies", "speed"]:
        globals()[part]()
