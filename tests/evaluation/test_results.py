import re
import shutil
from itertools import product

import pandas as pd
import pytest
from toys import figure

import marl_grid

pytestmark = pytest.mark.slow
ATTACKS = ["rigger", "rigger_vs_defended", "fgsm", "noise", "overstate", "large_order"]
DEFENSES = ["none", "defended", "robust"]


def test_every_attack_meets_every_defense_at_every_budget(smoke):
    table = smoke.table
    pd.testing.assert_frame_equal(pd.read_csv(smoke.folder / "results.csv"), table)
    cells = table.query("metric == 'damage' and role == 'buyer'")[["attack", "budget", "defense"]]
    assert sorted(cells.itertuples(index=False)) == sorted(
        [*product(ATTACKS, [0, 5], DEFENSES), *product(["worst"], [5], DEFENSES)]
    )
    assert (table.low <= table.value).all() and (table.value <= table.high).all()
    adapted = set(table[table.adapted][["attack", "defense"]].itertuples(index=False))
    assert adapted == {("rigger", "none"), ("rigger_vs_defended", "defended")}


def test_a_lie_with_budget_zero_changes_nothing(smoke):
    table = smoke.table.query("budget == 0")
    keys = ["defense", "role", "metric"]
    calm = table[table.attack == "none"].set_index(keys).value
    for attack in ("fgsm", "noise", "overstate"):
        attacked = table[table.attack == attack].set_index(keys).value
        shared = attacked.index.intersection(calm.index)
        assert len(shared) > 30 and attacked[shared].equals(calm[shared])
        damage = table[(table.attack == attack) & (table.metric == "damage")]
        assert len(damage) == 9 and (damage[["value", "low", "high"]] == 0).all(axis=None)
    assert smoke.table.query("attack == 'overstate' and metric == 'damage'").value.any()


def test_derived_figures_follow_from_utilities(smoke):
    def value(metric, attack="none", defense="none"):
        keys = {"attack": attack, "defense": defense, "budget": 0 if attack == "none" else 5}
        return figure(smoke.table, role="buyer", metric=metric, **keys).value

    calm, attacked = value("utility", defense="robust"), value("utility", "rigger", "robust")
    assert value("damage", "rigger", "robust") == pytest.approx(calm - attacked)
    assert value("damage_percent", "rigger", "robust") == pytest.approx(
        100 * (calm - attacked) / abs(calm)
    )
    assert value("defense_cost", defense="robust") == pytest.approx(value("utility") - calm)
    best = max(value("damage_percent", control) for control in ATTACKS[2:])
    assert value("lead_percent", "rigger") == pytest.approx(
        value("damage_percent", "rigger") - best
    )


def test_a_defense_that_nobody_adapted_to_is_marked(smoke):
    marked = [line for line in smoke.findings if "no attacker has adapted" in line]
    assert len(marked) == 1 and marked[0].startswith("robust:")
    assert marked[0] in (smoke.folder / "report.html").read_text()


def test_the_report_is_self_contained_and_keeps_names_as_text(smoke, tmp_path, rendered):
    moved = shutil.copytree(smoke.folder, tmp_path / "<img src=x>$a_$")
    result = marl_grid.evaluate([moved, moved], ["evaluation.episodes=5"], quiet=True)
    page = (result.folder / "report.html").read_text()
    assert "&lt;img src=x&gt;" in page and "<img src=x" not in page
    links = re.findall(r'(?:src|href)="(.{5})', page)
    assert links == ["data:"] * 5
    assert page.index("Findings") < page.index("<img")


def test_evaluating_again_repeats_the_results_and_overrides_keep_them(smoke, tmp_path, rendered):
    moved = shutil.copytree(smoke.folder, tmp_path / "moved")
    original = (moved / "results.csv").read_bytes()
    (moved / "results.csv").unlink()
    marl_grid.evaluate(moved, ["evaluation.charts=pdf"], quiet=True)
    assert (moved / "charts/heat_map.pdf").read_bytes().startswith(b"%PDF")
    larger = marl_grid.evaluate(moved, ["env.buyers=9", "evaluation.episodes=5"], quiet=True)
    assert (moved / "results.csv").read_bytes() == original
    assert larger.folder == moved / "evaluations/1"
    assert "made with another env.buyers" in (larger.folder / "report.html").read_text()
