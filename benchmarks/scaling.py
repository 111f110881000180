"""What more processes give, and whether memory stays flat.

python benchmarks/scaling.py trials  # two trials at once against one
python benchmarks/scaling.py costs   # a round's sampling, transfer and learning, and a prediction
python benchmarks/scaling.py memory  # the demo's DQN stage, ten times as long
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from measuring import timed

HERE, PROGRAM = Path(__file__).parent, Path(sys.executable).with_name("marl-grid")


def train(config, *overrides):
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        command = [PROGRAM, "train", config, *overrides, "--out", out]
        subprocess.run(command, check=True, capture_output=True)
        last = pd.read_csv(Path(out, "progress.csv")).groupby("trial").last()
    return (last.agent_steps / last.seconds).sum(), time.perf_counter() - start


def trials():
    (one, alone), (two, both) = (train(HERE / "ppo.yaml", f"seed={s}") for s in (0, [0, 1]))
    print(f"While training: {one:,.0f} and {two:,.0f} agent steps a second, {two / one:.2f}×")
    print(f"With start-up: {alone:.1f} s for one and {both:.1f} s for two, {2 * alone / both:.2f}×")


def costs():
    import ray
    import torch

    from marl_grid.plan.loading import load_config
    from marl_grid.plan.plan import Plan
    from marl_grid.training.algorithm import build_algorithm
    from marl_grid.training.local_ray import local_ray
    from marl_grid.training.ray_internals import learners_of
    from marl_grid.training.runner import Sample

    torch.set_num_threads(1)
    cases = {"market traders": ("market", "victims"), "market attacker": ("market", "rigger")}
    cases |= {"meters evader": ("meters", "evader_vs_history"), "poser": ("spectrum", "poser")}
    print("ms a round       sample  transfer  learn  call   speed-up with 16, 256 cores")
    with local_ray(1):
        echo = ray.remote(lambda weights: None)
        for title, (preset, name) in cases.items():
            setup = Plan(load_config(preset)).setups[name]
            job = setup.job(setup.lineup())
            ours = build_algorithm(job)
            sample, learner = ours.sample(0.5), learners_of(ours.learner_group)[0]
            play = timed(lambda a=ours: a.sample(0.5))
            # Python's overhead for each step doesn't shrink with a runner's share of the episodes.
            least = timed(
                lambda a=ours, n=setup.method.replicas: a.local_runner.sample(
                    numbers=np.arange(n), weights=a.weights, progress=0.5
                )
            )
            move = timed(lambda s=sample: Sample.join([ray.get(ray.put(s))] * 2)) / 2
            learn = timed(lambda s=sample, one=learner: one.learn(s.transitions, 0.5, 0))
            call = timed(lambda a=ours: ray.get(echo.remote(a.weights)))
            worlds = job.episodes_per_round // setup.method.replicas
            gains = [
                (play + learn) / (least + (play - least) / n + move + learn + call * n)
                for n in (min(cores - 1, worlds) for cores in (16, 256))
            ]
            parts = "".join(f"{1000 * part:8.1f}" for part in (play, move, learn, call))
            print(f"{title:15}{parts}   {gains[0]:.1f}×, {gains[1]:.1f}×", flush=True)


def memory():
    stage = "{name: a, learn: {buyer: null, seller: null}, algorithm: dqn, steps: 1e7}"
    with tempfile.TemporaryDirectory() as out:
        words = [PROGRAM, "train", "market", f"stages=[{stage}]", "--out", out]
        process, log, seen = (
            psutil.Popen(words, stderr=subprocess.DEVNULL),
            Path(out, "progress.csv"),
            [],
        )
        while process.poll() is None:
            if log.exists() and 3 < log.read_text().count("\n") < 51:  # replay is full by then
                seen.append(process.memory_info().rss / 1e6)
            time.sleep(0.2)
    first, last = (np.median(part) for part in (seen[:10], seen[-10:]))
    print(f"{first:.0f} MB with replay full, {last:.0f} MB at the end: {last / first - 1:+.1%}")


if __name__ == "__main__":
    globals()[sys.argv[1]]()
