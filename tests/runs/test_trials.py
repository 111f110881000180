import signal

import pandas as pd
import pytest
from toys import figure, wait_for, write_config

import marl_grid
from marl_grid import InputError
from marl_grid.plan.experiment import Experiment
from marl_grid.plan.loading import load_config
from marl_grid.plan.sweeps import goal
from marl_grid.plan.trials import expand
from marl_grid.runs.resources import allocated_cpus

LR = "stages.a.algorithm.lr"


def guessing(folder, steps=16_000, **more):
    method = {"name": "ppo", "batch": 1000, "minibatch": 125, "lr": 0.005}
    stage = {"name": "a", "learn": {"guesser": None}, "algorithm": method, "steps": steps}
    stage["filters"] = ["toys:Fussy"]
    return write_config(folder, env="toys:Guess", stages=[stage], **more)


@pytest.mark.slow
def test_a_sweep_keeps_each_seed_names_its_winner_and_survives_a_failure(tmp_path, launch):
    grid = {LR: [1e-9, 0.005], "stages.a.filters.0.limit": [0, -1]}
    config, out = guessing(tmp_path, seed=[3, 4], sweep={"grid": grid}), tmp_path / "run"
    process = launch("run", config, "--out", "./run")
    errors = process.communicate()[1]
    assert process.returncode == 1, errors
    assert f"trial 7 ({LR}=0.005 stages.a.filters.0.limit=-1 seed=4) failed" in errors
    assert errors.count("a bug for negative limits\n") == 4

    ranking, table = (pd.read_csv(out / name) for name in ("sweep.csv", "results.csv"))
    assert [setting.split()[0] for setting in ranking.setting] == [f"{LR}=0.005", f"{LR}=1e-09"]
    assert ranking.winner_is_better[1] > 0.5
    rows = table[(table.setting == ranking.setting[0]) & (table.metric == "utility")]
    assert rows.seed.dropna().tolist() == [3, 4] and rows.trial.dropna().tolist() == [4, 5]
    assert rows[rows.seed.isna()].value.item() == pytest.approx(rows.dropna().value.mean())
    assert set(pd.read_csv(out / "progress.csv").trial) == {0, 1, 4, 5}
    assert any((out / "tensorboard/trial-5/a").iterdir())
    report = (out / "report.html").read_text()
    assert "2 training seeds" in report and "never finished" in report

    alone = marl_grid.run(guessing(tmp_path, seed=4), out=tmp_path / "alone", quiet=True)
    assert "one training seed" in alone.findings[-1]
    columns = ["agent_steps", "guesser/loss"]
    own = pd.read_csv(out / "progress.csv").query("trial == 5")[columns].reset_index(drop=True)
    pd.testing.assert_frame_equal(own, pd.read_csv(alone.folder / "progress.csv")[columns])
    assert figure(alone.table, metric="utility").value == figure(rows, seed=4).value
    with pytest.raises(InputError, match="Name the trial"):
        marl_grid.load_policy(out, "guesser")
    assert marl_grid.load_policy(out, "guesser", trial=5).role == "guesser"


@pytest.mark.slow
def test_trials_save_when_stopped_and_resume(tmp_path, launch):
    config, out = guessing(tmp_path, 100_000, seed=[0, 1, 2], parallel=1), tmp_path / "run"
    process = launch("train", config, "--out", out)
    log = out / "progress.csv"
    wait_for(lambda: log.exists() and any((out / "tensorboard/trial-1").glob("*")), process)
    process.send_signal(signal.SIGTERM)
    assert process.wait(60) == 143
    before = pd.read_csv(out / "progress.csv")
    assert set(before.trial) == {0, 1} and not (out / "policies/1").exists()
    assert (out / f"checkpoints/1/a/{before.agent_steps.iloc[-1]}").exists()
    assert launch("resume", out, "parallel=null", "--trust").wait() == 0
    after = pd.read_csv(out / "progress.csv")
    assert after.seconds[: len(before)].equals(before.seconds)
    assert (after.groupby("trial").agent_steps.max() >= 100_000).tolist() == [True] * 3


def test_a_random_sweep_draws_the_same_settings_within_their_spans(tmp_path):
    spans = {
        LR: {"log_uniform": [1e-4, 1e-2]},
        "stages.a.algorithm.epochs": {"integers": [1, 3]},
        "env.actions": {"choice": ["box", "multi"]},
    }
    config = guessing(tmp_path, sweep={"random": spans, "samples": 200})
    trials = expand(load_config(config))
    assert [t.setting for t in trials] == [t.setting for t in expand(load_config(config))]
    methods = pd.DataFrame(trial.config.stages[0].algorithm for trial in trials)
    assert methods.lr.between(1e-4, 1e-2).all() and 6e-4 < methods.lr.median() < 1.6e-3
    assert set(methods.epochs) == {1, 2, 3}
    assert {trial.config.env["actions"] for trial in trials} == {"box", "multi"}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["seed=[1,1]"], "same one twice"),
        (["seed=-1"], "seed: should be greater"),
        (["sweep.grid.seed=[1,2]"], r"Write seed: \[0, 1, 2\]"),
        (["sweep.grid.env.byers=[2,3]"], "Did you mean 'buyers'"),
        (["sweep.grid.env.buyers=[2,1]"], "sweep: env.buyers=1: env.buyers"),
        (["sweep.grid.env.buyers=[2]", "sweep.metric=welfare", "sweep.mode=max"], "all/welfare"),
        ([f"seed={list(range(1001))}"], "1,001 trials"),
        (["sweep.grid.env.buyers=[2]", "env.buyers=3"], "is set by the sweep"),
        (["gpus=1"], "needs learners"),
    ],
)
def test_every_trial_is_checked_first(overrides, message):
    with pytest.raises(InputError, match=message):
        Experiment(load_config("market-smoke", overrides))


def test_cpus_are_counted_from_the_allocation(monkeypatch, tmp_path):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert allocated_cpus() == 1
    with pytest.raises(InputError, match="2 is more than the 1 CPUs"):
        marl_grid.train("market-smoke", ["workers=2"], out=tmp_path / "run")


@pytest.mark.parametrize(
    ("key", "sign"),
    [("league.league.attacker.steps", -1), ("league.league.defender.steps", 1), ("0.steps", 1)],
)
def test_a_sweep_over_the_attacker_seeks_harm_and_one_over_the_defense_safety(key, sign):
    overrides = ["seed=0", "adversaries=null", "attacks={fgsm: fgsm, noise: noise}"]
    experiment = Experiment(
        load_config("market-arena", [*overrides, f"sweep.grid.stages.{key}=[9]"])
    )
    (plan,) = experiment.plans
    assert goal(experiment.config.sweep, plan, plan.drafts).sign == sign
