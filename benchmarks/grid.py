"""The coupled grid: its power flow, how it scales, and attacks across layers.

python benchmarks/grid.py wires          # against pandapower, on a SimBench grid at peak load
python benchmarks/grid.py size           # 50 against 1,000 households
python benchmarks/grid.py layers RUN...  # runs of grid and grid-rates on several seeds
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from runs import timed

import marl_grid
from marl_grid.core.chain import Episodes, Rollout
from marl_grid.data.lines import read_lines
from marl_grid.envs.grid.wires import Wires
from marl_grid.evaluation.statistics import mean
from marl_grid.policies.lineup import Lineup


def wires():
    sys.path.append(str(Path(__file__).parent.parent / "tests"))
    from ac_oracle import ac_power_flow, simbench_feeder

    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        net, loads = simbench_feeder(Path(folder, "lines.csv"))
        lines, source = read_lines(Path(folder, "lines.csv")), net.ext_grid.vm_pu.item()
    ours = Wires(lines, source)
    kw, kvar = loads.reindex(lines.buses, fill_value=0).to_numpy().T

    def solve(kw, kvar):
        flow = ours.flow(kw, kvar)
        return ours.voltage(flow), ours.loading(flow), ours.losses_kw(flow)

    theirs = timed(lambda: ac_power_flow(net))
    drop, exact = source - solve(kw, kvar)[0].min(), source - net.res_bus.vm_pu.min()
    print(f"Largest drop on {len(kw)} buses: {drop:.5f}, AC {exact:.5f} ({drop / exact - 1:+.1%})")
    for cases in (1, 1000):
        batch = [np.tile(part, (cases, 1)) for part in (kw, kvar)]
        seconds = timed(lambda batch=batch: solve(*batch)) / cases
        ratio = f"{theirs / seconds:,.0f}× pandapower"
        print(f"Batches of {cases}: {1e6 * seconds:.1f} µs a case, {ratio}")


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
