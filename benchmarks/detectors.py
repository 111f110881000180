"""Theft detectors on unseen homes, and how fast `detect` scores.

python benchmarks/detectors.py splits READINGS  # ROC-AUC against β-theft, on 5 household splits
python benchmarks/detectors.py noise RUN        # its chain and evader, with an exact feeder
python benchmarks/detectors.py speed RUN        # on a synthetic export of 400,000 meter-days
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import run_part

import marl_grid
from marl_grid.data.synthetic import SyntheticHomes, synthetic_fleet

DETECTORS = ["one_day", "boosting_one_day", "history", "boosting_history"]


def splits(readings):
    found = []
    for split in range(5):
        overrides = [f"env.readings={readings}", f"env.household_split={split}", "budgets=[1]"]
        # Many thieves, because a few homes' days are much alike.
        overrides += ["env.attackers=100", "evaluation.episodes=20"]
        table = run_part("meters", DETECTORS, ["beta"], overrides)
        rows = table[(table.attack == "beta") & (table.metric == "roc_auc")]
        found.append(rows.set_index(["defense", "role"]).value)
        print(f"split {split}: {found[-1].round(3).to_dict()}", flush=True)
    print(pd.DataFrame(found).agg(["mean", "min", "max"]).T.round(4))


def noise(run):
    kept = [f"stages.{name}.run={run}" for name in ("hardened", "sparring")]
    stages = ["hardened", "sparring", "chain"]
    overrides = [*kept, "env.feeder_noise=0", "budgets=[1]"]
    table = run_part(
        Path(run, "config.yaml"), stages, ["steady", "drift"], overrides, attacked="chain"
    )
    rows = table[(table.defense == "chain") & table.metric.str.match("stolen_share(_at_5)?$")]
    print(
        rows[["attack", "role", "metric", "value", "low", "high"]].round(3).to_string(index=False)
    )


def speed(run):
    readings = synthetic_fleet(SyntheticHomes(homes=2000, days=200)).readings
    hours = [f"{slot // 2:02}:{slot % 2 * 30:02}" for slot in range(48)]
    table = pd.DataFrame(np.round(readings.kwh.astype(float), 3), columns=hours)
    table.insert(0, "date", readings.day.astype(str))
    table.insert(0, "meter", readings.ids[readings.meter])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "export.parquet")
        table.to_parquet(path)
        marl_grid.detect(run, path)  # imports and compiled loops
        start = time.perf_counter()
        marl_grid.read_meters(path)
        read = time.perf_counter()
        ranking = marl_grid.detect(run, path).table
        whole = time.perf_counter() - read
    days, scoring = ranking.scored_days.sum(), whole - (read - start)
    print(f"{days:,} meter-days scored: {days / scoring:,.0f} a second", end="")
    print(f", or {days / whole:,.0f} with reading the file")


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2])
