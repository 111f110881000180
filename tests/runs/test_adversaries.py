import numpy as np
import pandas as pd
import pytest
from toys import figure, write_config

import marl_grid
from marl_grid import InputError
from marl_grid.envs import make_simulation
from marl_grid.plan.loading import load_config
from marl_grid.plan.plan import Plan
from marl_grid.plan.search import Family, best_script

PPO = {"name": "ppo", "batch": 1500, "minibatch": 375, "lr": 0.02, "grad_clip": 1, "replicas": 4}
STAGES = [
    {"name": "bare"},
    {"name": "coded", "base": "bare", "filters": ["substation:SessionCode"]},
]
EVERY_COMMAND = [{"name": "constant", "action": {"choice": [0, 1, 2, 3, 4]}}]


def recipe(network="recurrent", **keys):
    learn = {"attacker": {"network": {"name": network, "hidden": [32]}}}
    limits = {"steps": 200_000, "patience": 12_000, "validation_episodes": 200}
    return {"learn": learn, "algorithm": PPO, **limits, **keys}


def config(folder, adversaries, **keys):
    usual = {"env": "substation:Substation", "stages": STAGES, "evaluation": {"episodes": 400}}
    return write_config(folder, **usual | keys, adversaries=adversaries)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adversaries")
    recipes = {
        "forgetful": recipe("mlp"),
        "mindful": recipe(search=EVERY_COMMAND, starts=2, against="coded"),
    }
    return marl_grid.run(config(folder, recipes), out=folder / "run", quiet=True)


def damage(result, attack, defense):
    keys = {"attack": attack, "defense": defense, "role": "home", "metric": "damage_percent"}
    return figure(result.table, **keys)


def test_a_defense_holds_against_an_attacker_without_memory_and_falls_to_one_with_it(result):
    assert damage(result, "forgetful", "none").value == 100
    assert damage(result, "forgetful_vs_coded", "coded").high < 32  # a guess is right 1 time in 4
    assert damage(result, "mindful_vs_coded-script", "coded").high < 32
    assert damage(result, "mindful_vs_coded", "coded").low > 95
    coded = result.verdict.set_index("defense").loc["coded"]
    assert (coded.worst_attack, coded.adapted) == ("mindful_vs_coded", True)


def test_attackers_stop_when_they_gain_no_more_and_starts_stay_out_of_the_results(result):
    progress = pd.read_csv(result.folder / "progress.csv").groupby("stage").last()
    assert progress.agent_steps.max() < 100_000
    assert progress["validation/converged"][["forgetful", "mindful_vs_coded"]].all()
    assert {"mindful_vs_coded-start-1", "mindful_vs_coded-start-2"} <= set(progress.index)
    assert not result.table.attack.str.contains("start").any()
    assert not any("still improving" in line for line in result.findings)


def test_the_attackers_loss_is_given_beside_the_worst_damage(result):
    loss = figure(result.table, attack="worst", defense="none", role="attacker", metric="damage")
    assert loss.value == -3  # it gains the three steps that the homes lose


def test_a_loaded_policy_remembers_as_it_did_in_training(result):
    policy = marl_grid.load_policy(result.folder, "attacker", stage="mindful_vs_coded")
    env = marl_grid.parallel_env("substation:Substation")
    for seed in range(8):
        code, commands = env.reset(seed=seed)[0]["attacker_0"][:4].argmax() + 1, []
        while env.agents:
            commands.append(policy.act(env)["attacker_0"])
            env.step({"home_0": 0, "attacker_0": commands[-1]})
        assert commands[2:5] == [code] * 3
    with pytest.raises(InputError, match="act\\(env\\)"):
        policy.act(np.zeros(5))


def test_an_attacker_that_meets_its_cap_is_reported_and_goes_on_as_if_never_stopped(tmp_path):
    def trained(name, steps, *overrides):
        file = config(tmp_path, {"a": recipe(steps=steps, against="coded")})
        return marl_grid.run(file, overrides, out=tmp_path / name, quiet=True)

    capped, paused = trained("a", 9000), trained("b", 9000, "checkpoint_seconds=0")
    assert any("still improving when they stopped: a_vs_coded" in x for x in capped.findings)
    pd.testing.assert_frame_equal(capped.table, paused.table)
    deaf = "stages.deaf={base: bare, filters: ['substation:Deaf']}"
    further = "adversaries.b={search: [{name: constant, action: 1}]}"
    longer = ["adversaries.a.steps=200000", deaf, further]
    result = marl_grid.resume(capped.folder, longer, quiet=True)
    assert not any("still improving" in line for line in result.findings)
    assert result.verdict.adapted.all() and result.verdict.defense[0] == "deaf"


def test_a_network_starts_where_its_script_is(tmp_path):
    start = recipe(search=[{"name": "constant", "action": 3}], steps=1, against="bare")
    start["algorithm"] = PPO | {"lr": 1e-9}
    run = marl_grid.train(config(tmp_path, {"a": start}), out=tmp_path / "run", quiet=True)
    env = marl_grid.parallel_env("substation:Substation")
    policy, _ = marl_grid.load_policy(run, "attacker"), env.reset(seed=0)
    while env.agents:
        assert policy.act(env) == {"attacker_0": 3}
        env.step({"home_0": 0, "attacker_0": 0})


def test_a_search_narrows_down_on_the_best_parameters():
    market = make_simulation({"name": "market"})
    specs = [{"name": "withhold", "share": {"uniform": [0, 0.9]}}]
    specs += [{"name": "shill", "offset": {"integers": [-9, 9]}}]
    families = [Family(spec, market, "search") for spec in specs]
    best = best_script(families, lambda script: -abs(getattr(script, "share", 9) - 0.77))
    assert best.share == pytest.approx(0.77, abs=0.02)
    assert best_script(families, lambda s: -abs(getattr(s, "offset", 99) + 7)).offset == -7


def test_a_defender_that_goes_on_from_another_gets_its_own_attacker(tmp_path):
    first = {"name": "first", "learn": {"home": None}, "steps": 10}
    stages = [first, first | {"name": "tuned", "learn": {"home": {"start": "first"}}}]
    assert "a_vs_tuned" in Plan(load_config(config(tmp_path, {"a": recipe()}, stages=stages))).nodes


def test_the_standard_suite_meets_every_defense_once_and_is_written_out(tmp_path):
    stages = [
        {"name": "bare"},
        {"name": "same", "base": "bare"},
        {"name": "step", "base": "bare", "filters": ["robust_aggregate"], "ranked": False},
        {"name": "bound", "base": "bare", "filters": ["plausibility"]},
    ]
    file = config(tmp_path, "standard", env="market", stages=stages)
    plan = Plan(load_config(file, ["adversaries.standard.starts=1", "attacks.noise=null"]))
    made = ["rigger-script", "rigger", "rigger_vs_bound-script", "rigger_vs_bound"]
    assert list(plan.nodes)[4:] == made
    assert "search" in plan.attacks and "noise" not in plan.attacks
    assert plan.config.adversaries[0]["name"] == "rigger"


@pytest.mark.parametrize(
    ("adversaries", "message"),
    [
        ("standrad", "neither standard nor a whole recipe"),
        ({"a": recipe(against="codd")}, r"adversaries.a.against: .* Did you mean 'coded'"),
        ({"a": recipe(base="bare")}, "adversaries.a.base: unknown key"),
        ({"a": recipe(learn={"home": None})}, "the role 'attacker' alone"),
        ({"a": recipe(algorithm="dqn")}, "memory needs ppo"),
        ({"a": recipe(steps=None)}, "adversaries.a: a stage that learns needs steps"),
        ({"coded": recipe()}, "that name is taken"),
        ({"a": {"search": [{"name": "constant", "action": {"choice": [1, 9]}}]}}, "not in Disc"),
    ],
)
def test_mistakes_show_before_any_work(tmp_path, adversaries, message):
    with pytest.raises(InputError, match=message):
        Plan(load_config(config(tmp_path, adversaries)))
