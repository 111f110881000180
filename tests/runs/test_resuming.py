import errno
import json
import os
import shutil
import signal
import time

import numpy as np
import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toys import wait_for, write_config

import marl_grid
from marl_grid import InputError, TrainingError
from marl_grid.policies.packing import fingerprint
from marl_grid.policies.storage import load_stage
from marl_grid.runs.checkpoints import Checkpoints
from marl_grid.runs.folder import locked

pytestmark = pytest.mark.slow
KILLS = int(os.environ.get("KILLS", 2))
DQN = {"name": "dqn", "batch": 400, "updates": 7, "minibatch": 32, "replay": 900}
SCREEN = {"name": "discriminator", "real": 500, "attacked": 500, "updates": 20}


def experiment(folder, length=1, **more):
    stages = [
        {
            "name": "victims",
            "learn": {"buyer": {"network": {"dropout": 0.1}}, "seller": None},
            "algorithm": DQN | {"target_every": 10},
            "steps": 4000 * length,
        },
        {"name": "other", "filters": ["robust_aggregate"]},
        {
            "name": "screen",
            "base": "victims",
            "filters": ["plausibility", SCREEN],
            "attack": "fgsm",
        },
        {
            "name": "liar",
            "base": "screen",
            "learn": {"attacker": {"menu": "lie"}},
            "algorithm": {"name": "ppo", "batch": 200, "minibatch": 50},
            "steps": 1000 * length,
        },
    ]
    config = {
        "env": {"name": "market", "buyers": 3, "sellers": 3},
        "budgets": [5],
        "attacks": {"fgsm": "fgsm"},
        "evaluation": {"episodes": 20},
        "checkpoint_seconds": 0,
    }
    return write_config(folder, stages=stages, **config | more)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    return marl_grid.run(experiment(folder), out=folder / "run", quiet=True).folder


def assert_same(folder, unbroken):
    assert (folder / "results.csv").read_bytes() == (unbroken / "results.csv").read_bytes()
    curves = [
        pd.read_csv(run / "progress.csv").filter(regex="stage|agent_steps$|loss")
        for run in (folder, unbroken)
    ]
    pd.testing.assert_frame_equal(*curves)


def break_off(folder, monkeypatch, error, saves=6):
    """A run whose disk fails, or that is stopped, in the middle of a save."""
    calls, fsync = iter(range(10**6)), os.fsync

    def failing(file):
        if next(calls) >= 4 * saves + 2:
            raise error
        fsync(file)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", failing)
        marl_grid.run(experiment(folder), out=folder / "run", quiet=True)


def test_a_run_killed_at_random_moments_gives_the_same_results(tmp_path, launch):
    config, out = experiment(tmp_path, length=3 * KILLS), tmp_path / "run"
    whole = marl_grid.run(config, out=tmp_path / "whole", quiet=True).folder
    rows, rng = len(pd.read_csv(whole / "progress.csv")), np.random.default_rng(0)
    process = launch("run", config, "--out", out)
    log, during_a_save = out / "progress.csv", 0
    for kill, row in enumerate(np.sort(rng.choice(rows - 10, KILLS, replace=False)) + 2):
        now = time.time()
        wait_for(
            lambda row=row, now=now: (
                log.exists() and log.stat().st_mtime > now and log.read_text().count("\n") > row
            ),
            process,
        )
        if kill % 2:
            wait_for(lambda: any(out.glob("checkpoints/0/*/partial")), process)
        else:
            time.sleep(rng.uniform(0, 0.02))
        process.kill()
        process.wait()
        during_a_save += any(out.glob("checkpoints/0/*/partial"))
        process = launch("resume", out)
    assert process.wait() == 0, process.stderr.read()
    print(f"{KILLS} kills, {during_a_save} of them during a save")
    assert_same(out, whole)
    board = EventAccumulator(str(out / "tensorboard/victims")).Reload()
    steps = pd.read_csv(log).query("stage == 'victims'").agent_steps.tolist()
    assert [event.step for event in board.Scalars("buyer/loss")] == steps


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_says_how_to_go_on(tmp_path, launch, number):
    config = experiment(tmp_path, length=1000, checkpoint_seconds=1000)
    process, log = launch("train", config, "--out", "my run"), tmp_path / "my run/progress.csv"
    wait_for(lambda: log.exists() and log.read_text().count("\n") > 1, process)
    with pytest.raises(InputError, match="another process is writing"):
        marl_grid.resume(log.parent)
    process.send_signal(number)
    assert process.wait(20) == 128 + number
    assert process.stderr.read().endswith("Go on with: marl-grid resume 'my run'\n")
    newest = Checkpoints(log.parent / "checkpoints/0/victims").saved()[0]
    assert int(newest.name) == pd.read_csv(log).agent_steps.iloc[-1]
    with locked(log.parent):
        pass


def test_a_full_disk_loses_no_checkpoint_and_a_moved_run_goes_on(tmp_path, monkeypatch, unbroken):
    with pytest.raises(TrainingError, match=r"No space.*marl-grid resume"):
        break_off(tmp_path, monkeypatch, OSError(errno.ENOSPC, "No space left on device"))
    assert len(list((tmp_path / "run/checkpoints/0/victims").iterdir())) == 2
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    assert_same(marl_grid.resume(moved, quiet=True).folder, unbroken)


def test_a_damaged_checkpoint_falls_back_and_says_so(tmp_path, monkeypatch, unbroken, capfd):
    with pytest.raises(KeyboardInterrupt):
        break_off(tmp_path, monkeypatch, KeyboardInterrupt())
    newest, older = Checkpoints(tmp_path / "run/checkpoints/0/victims").saved()
    content = bytearray((newest / "training.safetensors").read_bytes())
    content[-100] ^= 1
    (newest / "training.safetensors").write_bytes(content)
    marl_grid.resume(tmp_path / "run")
    assert f"{newest} is damaged. Going on from {older}" in capfd.readouterr().err
    assert_same(tmp_path / "run", unbroken)


def test_a_longer_stage_retrains_what_was_built_on_it_and_keeps_the_old(tmp_path, unbroken):
    out = shutil.copytree(unbroken, tmp_path / "run")
    marl_grid.resume(out, ["stages.victims.steps=6000"], quiet=True)
    aside = out / "superseded/1"
    assert {p.name for p in (aside / "policies/0").iterdir()} == {"victims", "screen", "liar"}
    assert (aside / "results.csv").read_bytes() == (unbroken / "results.csv").read_bytes()
    new, old = (pd.read_csv(run / "progress.csv") for run in (out, unbroken))
    kept = (old.stage == "victims").sum()
    pd.testing.assert_series_equal(new.seconds[:kept], old.seconds[:kept])
    assert new.groupby("stage").agent_steps.max().to_dict() == {"victims": 6300, "liar": 1000}
    assert fingerprint(load_stage(out, "liar")) != fingerprint(load_stage(unbroken, "liar"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("env.buyers=4", "env.buyers: can't change from 3 to 4"),
        ("seed=1", "seed: can't change"),
        ("stages.liar.algorithm.lr=0.1", "stages.liar.algorithm.lr: can't change"),
        ("stages.liar.steps=10", "stages.liar.steps: can grow"),
    ],
)
def test_other_changes_are_refused_by_name(unbroken, change, message):
    before = (unbroken / "config.yaml").read_bytes()
    with pytest.raises(InputError, match=message):
        marl_grid.resume(unbroken, [change])
    assert (unbroken / "config.yaml").read_bytes() == before


def test_data_may_move_but_not_change(tmp_path, charges):
    own = shutil.copy(charges, tmp_path / "own.csv")
    stages = [{"name": "a", "learn": {"buyer": None}, "steps": 10}]
    config = write_config(tmp_path, env={"name": "market", "charging": str(own)}, stages=stages)
    out = marl_grid.train(config, out=tmp_path / "run", quiet=True)
    record = json.loads((out / "run.json").read_text())
    assert list(record["data"]) == [str(own)] and "torch" in record["versions"]
    own.write_text(charges.read_text().rpartition("\n")[0])
    with pytest.raises(InputError, match="isn't the data that this run began with"):
        marl_grid.resume(out)
    with pytest.raises(InputError, match="isn't the data that this run began with"):
        marl_grid.evaluate(out)
    assert marl_grid.resume(out, [f"env.charging={charges}"], quiet=True) is None
