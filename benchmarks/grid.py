"""The coupled grid: its power flow, how it scales, and attacks across layers.

python benchmarks/grid.py wires          # against power-grid-model's AC power flow
python benchmarks/grid.py size           # 50 against 1,000 households
python benchmarks/grid.py layers RUN...  # runs of grid and grid-rates on several seeds
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import timed

import marl_grid
from marl_grid.core.chain import Episodes, Rollout
from marl_grid.evaluation.statistics import mean
from marl_grid.policies.lineup import Lineup
from marl_grid.power.distflow import RadialFeeder
from marl_grid.power.lines import read_lines


def wires():
    sys.path.append(str(Path(__file__).parent.parent / "tests"))
    from ac_oracle import ac_model, ac_power_flow, random_feeder, shipped_feeder

    def feeder(table, source):
        with tempfile.TemporaryDirectory() as folder:
            table.to_csv(Path(folder, "lines.csv"), index=False)
            ours = RadialFeeder(read_lines(Path(folder, "lines.csv")), source)
        return ours, *table.set_index("to").loc[ours.lines.buses, ["kw", "kvar"]].to_numpy().T

    def solve(ours, kw, kvar):
        flow = ours.flow(kw, kvar)
        return ours.voltage(flow), ours.loading(flow), ours.losses_kw(flow)

    def compare(table, source):
        exact = source - ac_power_flow(table, source).voltage.min()
        return exact, (source - solve(*feeder(table, source))[0].min()) / exact - 1

    drop, error = compare(shipped_feeder(), 1.0)
    print(f"Shipped feeder, 1 kW a home: largest AC drop {drop:.4f} per unit, ours {error:+.1%}")
    drop, error = np.array([compare(random_feeder(seed), 1.025) for seed in range(100)]).T
    print(
        f"100 random feeders: largest AC drops {drop.min():.4f} to {drop.max():.4f} per unit, "
        f"ours {np.median(error):+.1%} at the median and {error.min():+.1%} at worst"
    )
    table = random_feeder(0)
    theirs = timed(ac_model(table, 1.025).calculate_power_flow)
    ours, kw, kvar = feeder(table, 1.025)
    for cases in (1, 1000):
        batch = [np.tile(part, (cases, 1)) for part in (kw, kvar)]
        seconds = timed(lambda batch=batch: solve(ours, *batch)) / cases
        ratio = f"{theirs / seconds:,.0f}× power-grid-model's speed for one case"
        print(f"{len(kw)} buses in batches of {cases}: {1e6 * seconds:.1f} µs a case, {ratio}")


def size():
    for households in (50, 1000):
        env = marl_grid.parallel_env("grid", households=households, days=1)
        match, steps = Lineup({}, {}).match(env.simulation), env.simulation.horizon
        actions = {agent: env.action_space(agent).sample() for agent in env.possible_agents}

        def through_dicts(env=env, actions=actions):
            env.reset()
            while env.agents:
                env.step(actions)

        episodes = Episodes(0, "train", np.arange(20), [5])
        batched = timed(lambda m=match, e=episodes: Rollout(m, e).finish())
        print(
            f"{households:5} households: {1000 * batched / steps:.2f} ms a step of 20 episodes, "
            f"{1000 * timed(through_dicts) / steps:.2f} ms through PettingZoo"
        )


def layers(*runs):
    table = pd.concat([pd.read_csv(Path(run, "results.csv")) for run in runs])
    table["setting"] = table.get("setting", pd.Series(dtype=str)).fillna("default")
    for setting, rows in table.dropna(subset="seed").groupby("setting"):
        harm = rows.query("role == 'honest' and metric == 'damage_percent' and defense == 'none'")
        harm = harm.pivot(index="seed", columns="attack", values="value")
        single = harm.filter(regex="^in_|^constant_(?!all)")
        best = single.mean().idxmax()
        print(setting, harm.filter(regex="^across$|^in_|^constant").mean().round(2).to_dict())
        print(f"  across less {best}: {mean((harm.across - harm[best]).to_numpy()).show(2)} points")
        spent = rows.query(
            "attack == 'across' and defense == 'none' and metric.str.match('share_')"
        )
        print(" ", spent.groupby("metric").value.mean().round(2).to_dict())


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
