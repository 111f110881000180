"""A verdict is about the system that was played, and says where that isn't the trained one."""

import sys

import pandas as pd
import pytest
from toys import figure, write_config

import marl_grid
from marl_grid import InputError
from marl_grid.plan.experiment import Experiment
from marl_grid.plan.loading import load_config

MINE = """
from marl_grid import Filter, Filtered

class Damp(Filter):
    def __call__(self, observations, state, draws):
        return Filtered({{"buyer.market": {share} * observations["buyer.market"]}})
"""
TINY = {"algorithm": {"name": "ppo", "batch": 200}, "steps": 200}
BARE = {"name": "bare"}


def attacker(name, base, **more):
    return {"name": name, "base": base, "learn": {"attacker": None}, **TINY, **more}


def market(folder, *stages, env=(), **more):
    config = {
        "budgets": [5],
        "attacks": {"order": "constant_order"},
        "evaluation": {"episodes": 20},
    }
    env = {"name": "market", "buyers": 3, "sellers": 3, **dict(env)}
    return write_config(folder, env=env, stages=list(stages), **config | more)


def run(folder, *stages, **more):
    return marl_grid.run(market(folder, *stages, **more), out=folder / "run", quiet=True)


def adapted(result):
    return result.verdict.set_index("defense").adapted.to_dict()


def report(result):
    return (result.folder / "report.html").read_text()


@pytest.mark.slow
def test_an_operators_setting_travels_with_its_defense(tmp_path):
    rule = {"name": "rule", "operator": {"mechanism": "pay_as_bid"}}
    result = run(tmp_path, BARE, rule, attacker("thief", "rule"))
    assert adapted(result) == {"rule": True, "none": False}
    assert pd.read_csv(result.folder / "verdict.csv").columns.tolist() == [
        *("rank", "defense", "worst_attack", "damage_percent", "low", "high", "cost_percent"),
        "adapted",
    ]
    everywhere = marl_grid.evaluate(result.folder, ["env.mechanism=pay_as_bid"], quiet=True)
    cell = {"attack": "order", "role": "buyer", "metric": "utility"}
    own = figure(result.table, defense="rule", **cell).value
    assert own == figure(everywhere.table, defense="none", **cell).value
    assert own != figure(result.table, defense="none", **cell).value

    env = marl_grid.parallel_env("market", buyers=3, sellers=3)
    env.reset()
    with pytest.raises(InputError, match="includes mechanism=pay_as_bid"):
        marl_grid.load_policy(result.folder, "buyer", stage="rule").act(env)


def test_only_the_operators_own_settings_are_part_of_a_defense(tmp_path):
    config = market(tmp_path, {"name": "a", "operator": {"buyers": 2}})
    with pytest.raises(InputError, match=r"stages.a.operator: 'buyers' isn't the operator's"):
        Experiment(load_config(config))


@pytest.mark.slow
def test_what_was_trained_under_other_settings_is_labelled_and_has_not_adapted(tmp_path):
    other = {"env": {"mechanism": "uniform"}}
    learned = {"name": "learned", "learn": {"buyer": None}, **TINY, **other}
    result = run(
        tmp_path, BARE, learned, attacker("far", "bare", **other), attacker("near", "learned")
    )
    assert adapted(result) == {"learned": True, "none": False}
    assert "learned (trained with mechanism=uniform)" in report(result)
    assert "made with another env.mechanism" in report(result)

    moved = marl_grid.evaluate(result.folder, ["env.mechanism=uniform"], quiet=True)
    assert adapted(moved) == {"learned": False, "none": True}
    assert moved.table.groupby("attack").adapted.any()[["far", "near"]].tolist() == [True, False]


def test_a_stage_may_not_train_on_the_test_days(tmp_path, charges):
    stage = {"name": "a", "learn": {"buyer": None}, "env": {"held_out": 0.05}, **TINY}
    config = market(tmp_path, stage, env={"charging": str(charges), "held_out": 0.4})
    with pytest.raises(InputError, match=r"stages\.a: can't be tested on its own training data"):
        marl_grid.run(config, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_edited_code_is_noticed_and_overwrites_nothing(tmp_path, command):
    (source := tmp_path / "mine.py").write_text(MINE.format(share=0.5))
    config = market(tmp_path, {"name": "damp", "filters": ["mine:Damp"]}, attacker("thief", "damp"))
    assert command("run", config, "--out", "run").returncode == 0
    results = (tmp_path / "run/results.csv").read_bytes()
    source.write_text(MINE.format(share=0.25))
    again = command("evaluate", "run", "--trust")
    assert "The code of mine:Damp has changed" in again.stdout
    assert not pd.read_csv(tmp_path / "run/evaluations/1/verdict.csv").adapted.any()
    assert (tmp_path / "run/results.csv").read_bytes() == results

    assert command("resume", "run", "--trust").returncode == 0
    assert pd.read_csv(tmp_path / "run/verdict.csv").adapted.all()
    assert (tmp_path / "run/superseded/1/results.csv").read_bytes() == results


def test_a_key_follows_what_a_stage_rests_on_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    stages = BARE, {"name": "damp", "filters": ["keyed:Damp"]}, attacker("thief", "damp")
    config = market(tmp_path, *stages)

    def keys(code, *overrides):
        (tmp_path / "keyed.py").write_text(code)
        monkeypatch.delitem(sys.modules, "keyed", raising=False)
        return {
            n: node.key for (_, n), node in Experiment(load_config(config, overrides)).nodes.items()
        }

    def changed(*arguments):
        return {name for name, key in keys(*arguments).items() if key != first[name]}

    first = keys(code := MINE.format(share=0.5))
    assert not changed(
        code + "# a comment\nclass Other: ...\n", "workers=1", "evaluation.episodes=9"
    )
    assert not changed(f'"A script."{code}observations = print(1)\nif __name__ == "__main__": 2')
    assert changed(MINE.format(share=0.6)) == {"damp", "thief"}
    assert changed(code, "stages.thief.env.mechanism=uniform") == {"thief"}
    assert changed(code, "stages.damp.operator.mechanism=uniform") == {"damp", "thief"}
    assert changed(code, "seed=1") == changed(code, "env.buyers=4") == set(first)

    (helper := tmp_path / "keyed_helper.py").write_text("SHARE = 1")
    late = MINE.format(share="TABLE[0]") + "    def later(self): import keyed_helper\nTABLE = [1]\n"
    first = keys(late)
    assert changed(late + "TABLE[0] = 2") == changed(late + "TABLE.reverse()") == {"damp", "thief"}
    __import__("keyed_helper")
    assert not changed(late)
    helper.write_text("SHARE = 2")
    assert changed(late) == {"damp", "thief"}


@pytest.mark.slow
def test_a_file_that_a_filter_reads_is_watched_and_its_path_is_not_shared(tmp_path):
    (table := tmp_path / "account-4711.txt").write_text("0.5")
    scaled = {"name": "scaled", "filters": [{"name": "toys:Scaled", "table": str(table)}]}
    result = run(tmp_path, scaled, attacker("thief", "scaled"))
    assert adapted(result) == {"scaled": True}
    assert not [p for p in result.folder.glob("policies/*/*/*.json") if "4711" in p.read_text()]
    table.write_text("0.25")
    again = marl_grid.evaluate(result.folder, quiet=True)
    assert again.folder != result.folder and adapted(again) == {"scaled": False}
    assert adapted(marl_grid.resume(result.folder, quiet=True)) == {"scaled": True}


@pytest.mark.slow
@pytest.mark.parametrize("budgets", [[1], [50]])
def test_an_attacker_has_not_adapted_to_a_budget_far_from_its_own(tmp_path, budgets):
    result = run(tmp_path, BARE, attacker("thief", "bare", budgets=budgets))
    assert adapted(result) == {"none": False} and "with a budget of 5" in report(result)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["None", "NA"])
def test_a_stage_may_have_a_name_that_pandas_takes_for_nothing(tmp_path, name):
    result = run(tmp_path, BARE, attacker(name, "bare"))
    assert name in set(marl_grid.resume(result.folder, quiet=True).table.attack)
    assert f"\n{name},1," in (result.folder / "progress.csv").read_text()


@pytest.mark.slow
def test_collapsed_policies_are_named(tmp_path):
    method = {"name": "dqn", "batch": 4000, "updates": 30, "lr": 10}
    victims = {"learn": {"buyer": None, "seller": None}, "algorithm": method, "steps": 20_000}
    result = run(tmp_path, {"name": "victims", **victims})
    (warning,) = (line for line in result.findings if "collapsed" in line)
    assert "victims" in warning


@pytest.mark.slow
def test_an_attack_above_the_worst_case_is_explained(smoke, tmp_path):
    """With so few episodes, those that pick the worst attack and those that measure it disagree."""
    few = ["evaluation.episodes=2", "evaluation.seed=2"]
    result = marl_grid.evaluate(smoke.folder, few, out=tmp_path, quiet=True)
    rows = result.table.query("role == 'buyer' and metric == 'damage_percent'")
    worst = result.verdict.set_index("defense").damage_percent
    above = rows.groupby("defense").value.max() > worst.sort_index() + 0.1
    (sentence,) = (line for line in result.findings if "picked on validation episodes" in line)
    assert above.any() and all(f"against {name} " in sentence for name in above.index[above])
    assert "±" not in report(result)
