import numpy as np
import pandas as pd
import pytest
from toys import figure, write_config

import marl_grid
from marl_grid import InputError, TrainingError
from marl_grid.networks.architectures import weights_of

pytestmark = pytest.mark.slow


def run(tmp_path, **config):
    return marl_grid.run(write_config(tmp_path, **config), out=tmp_path / "run", quiet=True).table


def guessing(algorithm, actions):
    method = {"name": algorithm, "batch": 1000, "minibatch": 125, "lr": 0.005}
    stage = {"name": "a", "learn": {"guesser": None}, "algorithm": method, "steps": 15_000}
    return {"env": {"name": "toys:Guess", "actions": actions}, "stages": [stage]}


@pytest.mark.parametrize(
    ("algorithm", "actions"),
    [("dqn", "discrete"), ("dqn", "multi"), ("ppo", "discrete"), ("ppo", "multi"), ("ppo", "box")],
)
def test_a_users_domain_with_late_rewards_is_solved(tmp_path, algorithm, actions):
    assert figure(run(tmp_path, **guessing(algorithm, actions)), metric="utility").value > 0.95


def test_dqn_refuses_continuous_actions(tmp_path):
    with pytest.raises(InputError, match="can't learn continuous"):
        run(tmp_path, **guessing("dqn", "box"))


@pytest.mark.parametrize("algorithm", ["dqn", "ppo"])
def test_traders_come_near_truthful_welfare(tmp_path, algorithm):
    learn = {side: {"discount": 0.5, "menu": "price_and_volume"} for side in ("buyer", "seller")}
    method = {"name": algorithm, "lr": 0.005}
    stages = [{"name": "victims", "learn": learn, "algorithm": method, "steps": 300_000}]
    table = run(tmp_path, env="market", stages=stages, evaluation={"baselines": ["truthful"]})
    assert figure(table, metric="welfare_percent_of_truthful").low > 90


@pytest.mark.parametrize("side", ["buyer", "seller"])
def test_an_attacker_learns_to_beat_a_constant_order(tmp_path, side):
    method = {"name": "ppo", "batch": 4000, "lr": 0.005, "replicas": 8}
    stages = [
        {
            "name": "rigger",
            "learn": {"attacker": {"menu": "orders"}},
            "algorithm": method,
            "steps": 120_000,
        }
    ]
    env = {"name": "market", "buyers": 5, "sellers": 5, "attacker": {"side": side}}
    table = run(
        tmp_path, env=env, budgets=[5], stages=stages, attacks={"constant": "constant_order"}
    )
    assert figure(table, metric="lead_percent", role=side).low > 0


def test_a_nan_loss_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path, monkeypatch):
    from toys import Guess

    step, calls = Guess.step, iter(range(10**6))

    def poisoned(simulation, state, *arguments):
        rewards = step(simulation, state, *arguments)
        learning = len(state["cue"]) > 50  # the check before training plays only a few episodes
        return (
            {"guesser": rewards["guesser"] * np.nan} if learning and next(calls) > 16 else rewards
        )

    monkeypatch.setattr(Guess, "step", poisoned)
    with pytest.raises(
        TrainingError, match=r"loss of 'guesser' is nan.*last good checkpoint"
    ) as stop:
        run(tmp_path, **guessing("ppo", "discrete"), checkpoint_seconds=0)
    assert len(pd.read_csv(tmp_path / "run/progress.csv")) in range(2, 6)
    assert not (tmp_path / "run/policies").exists()
    policy = marl_grid.load_policy(str(stop.value).rpartition(" is in ")[2], "guesser")
    assert all(
        np.isfinite(w).all() for w in weights_of(policy.lineup.players["guesser"].network).values()
    )
    assert policy.act([[-1], [0], [1]]).tolist() == [0, 1, 2]
