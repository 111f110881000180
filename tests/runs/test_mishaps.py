"""Damaged files, full disks, signals and lost folders: one true message, and nothing lost."""

import errno
import os
import resource
import shutil
import signal
import time

import psutil
import pytest
from toys import wait_for, write_config

import marl_grid
from marl_grid import InputError, TrainingError

pytestmark = pytest.mark.slow


@pytest.fixture
def run(smoke, tmp_path):
    return shutil.copytree(smoke.folder, tmp_path / "run")


def endless(folder, steps=10**9, **more):
    stage = {
        "learn": {"guesser": None},
        "algorithm": {"name": "ppo", "batch": 1000},
        "steps": steps,
    }
    stages = [{"name": name, **stage} for name in "ab"]
    return write_config(folder, env="toys:Guess", stages=stages, **more)


def training(launch, folder, config):
    process = launch("train", config, "--out", "run")
    wait_for(lambda: any(folder.glob("run/tensorboard/**/a/*")), process)
    return process


def zeroed(content):
    return content[:20_000] + bytes(32_000) + content[52_000:]


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("policies/0/victims/weights.safetensors", zeroed, "victims: is damaged"),
        (
            "policies/0/robust/lineup.json",
            lambda b: b.replace(b"robust_aggregate", b"plausibility"),
            "robust: is damaged",
        ),
        (
            "config.yaml",
            lambda b: b.replace(b"buyers: 4", b"buyers: 5"),
            r"config.yaml.*env.buyers",
        ),
        (
            "config.yaml",
            lambda b: b[: b.index(b"\nattacks:")],
            "config.yaml: isn't as the run wrote",
        ),
        ("progress.csv", lambda b: b + b"junk,\xff,x\n", "progress.csv: is damaged"),
        ("progress.csv", lambda b: b"junk\n", "progress.csv: is damaged"),
        ("run.json", lambda b: b[:100], "run.json: is damaged"),
        (
            "run.json",
            lambda b: b'{"evaluates": 1, "versions": 2, "data": []}',
            "run.json: is damaged",
        ),
    ],
)
def test_what_is_damaged_is_named_before_anything_is_overwritten(run, file, damage, message):
    results = (run / "results.csv").read_bytes()
    (run / file).write_bytes(damage((run / file).read_bytes()))
    for command in [marl_grid.evaluate] + [marl_grid.resume] * ("policies" not in file):
        with pytest.raises(InputError, match=message):
            command(run)
    assert (run / "results.csv").read_bytes() == results


def test_resuming_makes_a_damaged_stage_again(run, smoke):
    weights = run / "policies/0/victims/weights.safetensors"
    weights.write_bytes(zeroed(weights.read_bytes()))
    assert marl_grid.resume(run, quiet=True).table.equals(smoke.table)


def test_another_runs_policy_and_checkpoint_are_not_taken_for_its_own(tmp_path):
    runs = [
        marl_grid.train(endless(tmp_path, 1000, seed=seed), out=tmp_path / str(seed), quiet=True)
        for seed in (0, 1)
    ]
    own = (weights := runs[0] / "policies/0/a/weights.safetensors").read_bytes()
    for kind in ("policies", "checkpoints"):
        shutil.copytree(runs[1] / kind / "0/a", runs[0] / kind / "0/a", dirs_exist_ok=True)
    with pytest.raises(InputError, match="was made by another run"):
        marl_grid.evaluate(runs[0])
    marl_grid.resume(runs[0], quiet=True)
    assert weights.read_bytes() == own


@pytest.mark.parametrize("command", ["run", "resume", "evaluate"])
def test_a_full_disk_gets_one_message(run, command, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(TrainingError, match="can't be written: No space left"):
        if command == "run":
            marl_grid.run("market-smoke", out=run.with_name("new"))
        getattr(marl_grid, command)(run, quiet=True)
    monkeypatch.undo()
    assert len(marl_grid.evaluate(run, quiet=True).verdict) == 3


def test_a_signal_on_a_full_disk_does_not_claim_to_have_saved(tmp_path, launch):
    process = training(launch, tmp_path, endless(tmp_path, checkpoint_seconds=1000, parallel=1))
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))
    process.terminate()
    errors = process.communicate(timeout=30)[1]
    assert "can't be written" in errors and "and saved" not in errors and "Traceback" not in errors


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM])
def test_a_signal_to_every_process_saves_and_leaves_none(tmp_path, launch, number):
    process = training(launch, tmp_path, endless(tmp_path, checkpoint_seconds=1000, seed=[0, 1]))
    time.sleep(0.5)  # so that there is something to save
    workers = psutil.Process(process.pid).children(recursive=True)
    for one in (process, *workers):
        one.send_signal(number)
    assert "Stopped, and saved" in process.communicate(timeout=20)[1]
    assert process.returncode == 128 + number and not any(one.is_running() for one in workers)
    assert any(int(path.name) for path in tmp_path.glob("run/checkpoints/*/*/*"))


def test_a_run_whose_folder_was_deleted_stops_and_spares_its_namesake(tmp_path, launch):
    process = training(launch, tmp_path, endless(tmp_path, checkpoint_seconds=0.5))
    process.send_signal(signal.SIGSTOP)
    shutil.rmtree(tmp_path / "run")
    new = marl_grid.train(endless(tmp_path, 1000, seed=1), out=tmp_path / "run", quiet=True)
    files = {path: path.stat().st_mtime_ns for path in new.rglob("*")}
    process.send_signal(signal.SIGCONT)
    errors = process.communicate(timeout=30)[1]
    assert errors.endswith("Error: run: was deleted or moved while it was in use\n")
    assert {path: path.stat().st_mtime_ns for path in new.rglob("*")} == files


def test_a_network_too_large_for_memory_is_refused_at_once(tmp_path):
    huge = f"stages.victims.learn.buyer.network.hidden={[8192] * 16}"
    with pytest.raises(InputError, match=r"buyer\.network: has too many weights"):
        marl_grid.run("market-smoke", [huge], out=tmp_path / "run")


def test_running_out_of_memory_gets_one_message(tmp_path):
    stages = [{"name": "a", "filters": ["toys:Glutton"], "learn": {"buyer": None}, "steps": 9}]
    with pytest.raises(TrainingError, match="stage 'a' stopped: there is too little memory"):
        marl_grid.train(write_config(tmp_path, env="market", stages=stages), out=tmp_path / "run")
