import numpy as np
import pandas as pd
import pytest
import torch
from toys import figure, rollout, screens, write_config

import marl_grid
from marl_grid import InputError
from marl_grid.envs import make_simulation
from marl_grid.networks.architectures import MLP
from marl_grid.networks.player import NetworkPlayer
from marl_grid.policies.lineup import Lineup
from marl_grid.policies.storage import load_stage

MARKET = {"name": "market", "buyers": 3, "sellers": 3}


@pytest.mark.parametrize("name", ["dqn", "ppo"])
@pytest.mark.slow
def test_the_regularizer_steadies_a_policy(tmp_path, name):
    method = {"name": name, "batch": 3000, "minibatch": 200, "lr": 0.005}
    learn = {"learn": {"buyer": {"menu": "price_and_volume", "discount": 0.5}}, "steps": 45_000}
    robust = method | {"robustness": {"weight": 3, "radius": 1}}
    stages = [{"name": n, "algorithm": m, **learn} for n, m in (("a", method), ("b", robust))]
    out = marl_grid.train(write_config(tmp_path, env=MARKET, stages=stages), out=tmp_path / "run")
    changed = []
    for stage in "ab":
        player = load_stage(out, stage).players["buyer"]
        rows = np.random.default_rng(0).normal(0, 0.5, (2000, 5)).astype(np.float32)
        moved = rows.copy()
        moved[:, player.layout.columns["buyer.market"]] += [0.5, -0.5]
        changed.append((player.best(rows) != player.best(moved)).any(axis=1).mean())
    assert changed[1] < 0.6 * changed[0]


def test_a_smoothed_player_acts_on_its_mean_outputs():
    simulation = make_simulation(MARKET)
    player = NetworkPlayer.untrained(simulation, "buyer", MLP(), None, 0)
    filters = screens(simulation, {"name": "smoothing", "sigma": 0.3, "copies": 5})
    play = rollout(Lineup({}, {"buyer": player}, filters).match(simulation), 300)
    play.play_step()
    seen, copies = play.observations, play.observations["buyer.market.copies"]
    noise = (copies - play.sent["buyer.market"][:, None])[copies > 0]
    assert noise.std() == pytest.approx(0.3 * simulation.fields["buyer.market"].scale, rel=0.15)
    views = [player.layout.read(seen | {"buyer.market": copies[:, n]}, 3) for n in range(5)]
    expected = player.network(torch.tensor(np.array(views))).mean(0).argmax(2)
    assert (player.act(seen, play.draws) == expected.numpy()).mean() > 0.99


@pytest.mark.slow
def test_a_guard_learns_to_distrust_a_liar_and_is_saved_with_its_filter(tmp_path):
    method = {"name": "ppo", "batch": 6000, "lr": 0.01, "replicas": 4}
    stages = [
        {"name": "trusting", "players": {"buyer": "toys:Follower"}},
        {
            "name": "guarded",
            "base": "trusting",
            "filters": ["guard"],
            "attack": "lie",
            "learn": {"guard": {"discount": 0.5}},
            "algorithm": method,
            "steps": 90_000,
        },
    ]
    attacks = {"lie": {"name": "constant_lie", "share": 1}}
    config = write_config(tmp_path, env=MARKET, budgets=[0, 40], stages=stages, attacks=attacks)
    result = marl_grid.run(config, out=tmp_path / "run", quiet=True)
    table = result.table.query("role == 'buyer' and attack == 'lie' and budget == 40")
    bare, guarded = (figure(table, defense=d, metric="utility") for d in ("none", "guarded"))
    assert guarded.low > bare.high
    assert figure(table, defense="guarded", metric="recall").value > 0.8
    again = marl_grid.run(result.folder / "config.yaml", out=tmp_path / "again", quiet=True)
    assert again.table.equals(result.table)


def test_a_guard_must_learn(tmp_path):
    with pytest.raises(InputError, match="go together"):
        marl_grid.train("market-smoke", ["stages.robust.filters=[guard]"], out=tmp_path)


def test_nothing_may_follow_smoothing(tmp_path):
    with pytest.raises(InputError, match="must be the last filter"):
        marl_grid.train(
            "market-smoke", ["stages.robust.filters=[smoothing, plausibility]"], out=tmp_path
        )


def test_the_regularizer_keeps_readings_positive(tmp_path):
    method = {"name": "dqn", "batch": 500, "updates": 5, "robustness": {}}
    stage = {"name": "a", "learn": {"detector": {"network": "profile"}}, "algorithm": method}
    config = write_config(
        tmp_path, env={"name": "meters", "meters": 8}, stages=[stage | {"steps": 500}]
    )
    out = marl_grid.train(config, out=tmp_path / "run", quiet=True)
    assert np.isfinite(pd.read_csv(out / "progress.csv")["detector/loss"]).all()
