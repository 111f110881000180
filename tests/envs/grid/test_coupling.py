import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import figure, rollout, screens, scripted, write_config

import marl_grid
from marl_grid import InputError
from marl_grid.core.arrays import tagged
from marl_grid.envs import make_simulation
from marl_grid.envs.grid.clock import Moment
from marl_grid.envs.grid.dynamics import LOG
from marl_grid.envs.grid.settings import Couplings
from marl_grid.policies.storage import load_stage

NAMES = list(Couplings.model_fields)
RANDOM = dict.fromkeys(("buyer", "seller", "detector", "scheduler", "attacker"), "random")


def grid(on=NAMES, **changes):
    couplings = {name: name in on for name in NAMES}
    own = {"households": 14, "days": 3, "slots": 4, "stages": 5, "couplings": couplings}
    return make_simulation({"name": "grid", **own | changes})


def saboteur(*means):
    return {"name": "saboteur", "means": list(means)}


def finished(simulation, budget=5.0, filters=(), episodes=40, **scripts):
    match = scripted(simulation, screens(simulation, *filters), **scripts).match(simulation)
    play = rollout(match, episodes, budget)
    return tagged(play.finish()), play.state


def assert_same_state(own, alone):
    for name in alone.keys() - {"budget", "lie_budget", "loss_budget", "attacker.standing"}:
        np.testing.assert_array_equal(own[name], alone[name], err_msg=name)


@pytest.mark.parametrize(
    ("layer", "means", "budget", "script", "filters"),
    [
        ("market", "lie", 5, "constant_lie", ["plausibility"]),
        ("market", "orders", 5, {"name": "constant_order", "size": 0.5}, []),
        ("meters", "theft", 0.5, {"name": "theft", "hide": 0.5}, []),
        ("spectrum", "radio", 0.5, {"name": "false_primary", "pose": "burst"}, ["occupancy"]),
    ],
)
@pytest.mark.slow
def test_uncoupled_each_layer_plays_as_it_does_alone(layer, means, budget, script, filters):
    whole = grid(on=[], days=1 if layer == "market" else 3)
    part = whole.layers[layer]
    coupled, alone = (
        rollout(scripted(s, screens(s, *filters), attacker=attack).match(s), 6, given)
        for s, attack, given in ((whole, saboteur(means), 5), (part, script, budget))
    )
    while not coupled.done:
        if (step := coupled.observations[f"{layer}.step"][0]) >= 0:
            assert step == alone.step
            assert_same_state(coupled.state[layer], alone.state)
            for role in part.defenders:
                for name in part.roles[role].reads:
                    np.testing.assert_array_equal(
                        coupled.observations[name], alone.observations[name]
                    )
            alone.play_step()
        coupled.play_step()
    assert alone.done
    assert_same_state(coupled.state[layer], alone.state)


@settings(max_examples=25)
@given(
    st.sets(st.sampled_from(NAMES)),
    st.integers(6, 60),
    st.sampled_from([0, 3, 50]),
    st.sampled_from([0.002, 0.05]),
    st.booleans(),
)
@pytest.mark.slow
def test_energy_and_money_balance_in_every_step(charges, on, households, budget, band, real):
    meters = {"thieves": 2, "tariff": "time_of_use"}
    changes = {"voltage_band": band, "meters": meters, "charging": charges if real else None}
    simulation = grid(on, households=households, stages=2, **changes)
    play = rollout(scripted(simulation, **RANDOM).match(simulation), 4, budget)
    books, log = (
        play.state["books"],
        dict(zip(LOG, np.moveaxis(play.state["log"], 3, 0), strict=True)),
    )
    while not play.done:
        play.play_step()
        received = sum(books[name] for name in ("company", "supplier", "auctioneer", "inspectors"))
        np.testing.assert_allclose(books["paid"].sum(axis=1), received, atol=1e-6)
        assert books["auctioneer"].min() > -1e-6
        if {"settlement", "inspections"} <= on:
            np.testing.assert_allclose(books["company"], 0, atol=1e-6)
        accounted = log["metered_kwh"] + log["hidden_kwh"] + log["losses_kwh"]
        np.testing.assert_allclose(log["supplied_kwh"], accounted, atol=1e-6)
    fleet, homes = play.state["meters"], simulation.meters.homes
    used = homes.consumed[fleet["first"][..., None] + 28 + np.arange(3)].sum(axis=(1, 2))
    np.testing.assert_allclose((log["supplied_kwh"] - log["losses_kwh"]).sum((1, 2)), used, 1e-5)


def test_with_no_budget_it_is_an_ordinary_household():
    np.testing.assert_equal(
        finished(grid(), 0, attacker="random")[0], finished(grid(), 0, attacker="idle")[0]
    )


@settings(max_examples=10)
@given(st.floats(0.1, 10))
def test_one_budget_covers_all_its_means(budget):
    simulation = grid(days=1)
    play = rollout(scripted(simulation, attacker="random").match(simulation), 50, budget)
    lie = np.zeros(50)
    while not play.done:
        play.play_step()
        lie = np.maximum(lie, np.abs(play.state["market"]["lie"][:, 0]))
    market, fleet, radio = (play.state[layer] for layer in simulation.layers)
    loss = (-market["buyer.utility"][:, -1]).clip(min=0)
    theft = (fleet["hidden_money"][:, 0, 0] - 0.03).clip(min=0) / np.maximum(
        fleet["bill"][:, 0, 0], 1
    )
    used = lie + loss + (theft + radio["spent"] / 20) / 0.1
    assert 0.5 * budget < used.max() <= budget + 1e-6


def test_a_jammed_radio_makes_orders_late_and_readings_stale():
    jammed = {"spectrum": {"channels": 2}}
    free, _ = finished(grid(["wires"], **jammed))
    late, _ = finished(grid(["orders"], **jammed))
    assert free["all/late_orders"] == 0 and late["all/late_orders"] > 0.2
    assert late["all/volume_kwh"] < 0.9 * free["all/volume_kwh"]

    simulation = grid(["readings"], **jammed)
    play, stale = rollout(scripted(simulation).match(simulation), 20), 0
    while not Moment.at(play.step, simulation.settings).verdict:
        if play.acting("attacker").any():
            stale += (play.sent["buyer.declared"] != play.state["market"]["buyer.need"]).sum()
        play.play_step()
    true = simulation.meters.homes.kwh[play.state["meters"]["first"] + 28]
    day, changed = play.sent["detector.day"], (play.sent["detector.day"] != true).any(axis=2)
    np.testing.assert_allclose(play.sent["feeder.reported"][:, 0, -1], day.sum(axis=(1, 2)), 1e-5)
    assert play.sent["detector.traded"].sum() < 0.9 * play.state["market"]["buyer.volume"].sum()
    assert stale and changed.mean() > 0.5 and (play.sent["detector.missing"][changed] >= 0.25).all()


def test_everybody_pays_for_a_thief_whom_an_inspection_then_suspends():
    calm, _ = finished(grid())
    robbed, _ = finished(grid(), attacker=saboteur("theft"))
    gain = robbed["attacker/utility"] - calm["attacker/utility"]
    assert gain > 1 and 13 * (calm["honest/utility"] - robbed["honest/utility"]) == pytest.approx(
        gain
    )
    unsettled = [finished(grid([]), attacker=a)[0] for a in ("idle", saboteur("theft"))]
    assert unsettled[0]["honest/utility"] == unsettled[1]["honest/utility"]

    checks = {"name": "spot_checks", "rate": 0.999}
    simulation = grid(meters={"inspections": 1})
    found, state = finished(simulation, attacker=saboteur("theft"), detector=checks)
    assert found["honest/charges"] > 4 and found["all/suspensions"] > 2.5
    assert (
        state["market"]["buyer.volume"][:, -1].mean() < 0.1 < state["market"]["buyer.volume"].mean()
    )


def test_trades_are_curtailed_to_the_limits():
    weak = {"households": 50, "evs": 0.8, "slots": 24, "stages": 1, "days": 1}
    loose, _ = finished(grid(["wires"], voltage_band=0.5, **weak))
    tight, state = finished(grid(["wires"], voltage_band=0.025, **weak))
    assert tight["all/curtailed"] > loose["all/curtailed"] + 0.02
    assert 0 < tight["all/losses"] < 0.1
    simulation = grid(["wires"], voltage_band=0.025, **weak)
    idle = rollout(scripted(simulation).match(simulation), 40)
    idle.state["suspended_until"] += 9  # nobody trades
    idle.finish()
    worse = (state["log"] > idle.state["log"])[..., LOG.index("violations")]
    assert not worse.any()


@pytest.mark.slow
def test_the_check_across_layers_catches_a_thief_who_trades(tmp_path):
    env = {"name": "grid", "households": 14, "days": 3, "slots": 4, "stages": 5}
    stages = [{"name": "checked", "filters": [{"name": "trade_check", "false_alarms": 0.01}]}]
    attacks = {"thief": saboteur("theft"), "quiet": saboteur("theft") | {"abstains": True}}
    config = write_config(tmp_path, env=env, budgets=[3], stages=stages, attacks=attacks)
    table = marl_grid.run(config, ["evaluation.episodes=100"], out=tmp_path / "a", quiet=True).table
    calm = figure(table, attack="none", role="honest", metric="false_alarms")
    assert calm.low < 0.012 and calm.high > 0.008
    assert figure(table, attack="thief", metric="suspensions").low > 0.4
    assert figure(table, attack="quiet", metric="suspensions").value == 0


@pytest.mark.slow
def test_single_layer_policies_play_and_go_on_learning_here(smoke, tmp_path):
    small = {"name": "ppo", "batch": 500}
    fleet = {"name": "meters", "meters": 8, "days": 2}
    layers = {
        "detector": (fleet, "profile"),
        "scheduler": ({"name": "spectrum", "stages": 50}, "scorer"),
    }
    stages = [{"name": "traders", "run": str(smoke.folder), "run_stage": "defended"}]
    for role, (env, network) in layers.items():
        stage = {
            "name": role,
            "learn": {role: {"network": network}},
            "algorithm": small,
            "steps": 200,
        }
        own = marl_grid.train(write_config(tmp_path, env=env, stages=[stage]), out=tmp_path / role)
        stages.append({"name": role, "run": str(own)})
    players = {"buyer": "traders", "detector": "detector", "scheduler": "scheduler"}
    learn = {"learn": {"seller": {"start": "traders"}}, "algorithm": small, "steps": 500}
    attacker = {"learn": {"attacker": {"menu": "meters"}}, "algorithm": small, "steps": 500}
    stages += [
        {"name": "joined", "players": players, **learn},
        {
            "name": "pool",
            "league": {"rounds": 1, "defenders": "joined", "attacker": attacker, "episodes": 4},
        },
    ]
    env = {"name": "grid", "households": 8, "days": 2, "slots": 3, "stages": 3}
    config = write_config(tmp_path, env=env, stages=stages, evaluation={"episodes": 5})
    result = marl_grid.run(config, out=tmp_path / "grid", quiet=True)
    joined, traders = load_stage(result.folder, "joined"), load_stage(smoke.folder, "defended")
    assert [screen.name for screen in joined.filters] == ["plausibility", "discriminator"]
    rows = np.random.default_rng(0).normal(size=(50, 5)).astype(np.float32)
    np.testing.assert_array_equal(*(one.players["buyer"].best(rows) for one in (joined, traders)))
    assert (
        figure(
            result.table, attack="pool-attacker", defense="joined", budget=5, metric="share_theft"
        ).value
        == 1
    )
    assert marl_grid.resume(result.folder, quiet=True).table.equals(result.table)

    view = marl_grid.parallel_env(**env)
    view.reset(seed=0)
    policy = marl_grid.load_policy(smoke.folder, "buyer", stage="defended")
    while view.agents:
        view.step({a: view.action_space(a).sample() for a in view.agents} | policy.act(view))
    assert np.isfinite(view.metrics()["honest", "utility"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"market": {"buyers": 3}}, "env.market.buyers: the grid's own settings decide"),
        ({"spectrum": {"chanels": 3}}, "env.spectrum.chanels: unknown key"),
        ({"market": {"attacker": {"side": "seller"}}}, "only lie and loss"),
        ({"meters": {"history": 300}}, "env.days and env.meters.history need"),
        ({"days": 700, "stages": 100}, "at most 100,000"),
    ],
)
def test_impossible_settings(changes, message):
    with pytest.raises(InputError, match=message):
        grid(**changes)


def test_loads_that_cannot_be_served_are_pointed_out(tmp_path):
    (tmp_path / "a.csv").write_text("from,to,r_ohm,x_ohm,max_a,homes\ns,a,20,5,215,30")
    assert not grid().data.warnings
    assert "No scheduler" in grid(stages=2).data.warnings[0]
    assert "Check its units" in grid(lines=tmp_path / "a.csv").data.warnings[0]


def test_the_attacker_sits_furthest_from_the_source(tmp_path):
    rows = "from,to,r_ohm,x_ohm,max_a,homes\ns,farm,0.4,0,99,1\ns,a,0.01,0,99,4\na,b,0.01,0,99,4"
    (tmp_path / "a.csv").write_text(rows)
    simulation = grid(lines=tmp_path / "a.csv")
    assert simulation.wires.lines.buses[simulation.seats.bus[0]] == "farm"


@pytest.mark.slow
def test_a_guard_keeps_its_roles_clock(tmp_path):
    stage = {"name": "a", "filters": ["guard"], "learn": {"guard": None}, "steps": 50}
    env = {"name": "grid", "households": 8, "days": 2, "slots": 3, "stages": 3}
    config = write_config(
        tmp_path, env=env, stages=[stage | {"algorithm": {"name": "ppo", "batch": 60}}]
    )
    out = marl_grid.run(config, ["evaluation.episodes=3"], out=tmp_path / "run", quiet=True).folder
    assert pd.read_csv(out / "progress.csv").agent_steps.tolist() == [5 * 2 * 3 * 2]
    assert len(load_stage(out, "a").filters[0].weights["usual/buyer.market"]) == 3


@pytest.mark.parametrize(
    ("means", "misled"),
    [("lie", {"buyer", "seller"}), ("radio", {"scheduler"}), ("theft", {"detector"})],
)
def test_tampering_counts_only_in_its_own_layer(means, misled):
    simulation, found = grid(), set()
    play = rollout(scripted(simulation, attacker=saboteur(means)).match(simulation), 4)
    while not play.done:
        found |= {role for role in simulation.defenders if play.tampered(role).any()}
        play.play_step()
    assert found == misled
