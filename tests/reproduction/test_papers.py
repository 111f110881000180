import pandas as pd
import pytest
from toys import figure
from typer.testing import CliRunner

import marl_grid
from marl_grid.cli import app
from marl_grid.plan.loading import load_config
from marl_grid.reproduction import anomaly, auction, scheduling
from marl_grid.runs.progress import ProgressLog

pytestmark = pytest.mark.slow
HOMES = "env.synthetic={homes: 60, days: 20}"
BRIEF = ["env.stages=50", "stages.hdp.steps=100", "evaluation.episodes=4"]


def value(result, exhibit, row, column):
    table = result.table[result.table.exhibit.str.startswith(exhibit)]
    return figure(table, row=row, column=column).value


def test_the_auction(tmp_path, label_faults, monkeypatch):
    monkeypatch.setattr(auction, "SIZES", (5, 20))
    small = ["stages.victims.steps=2000", "budgets=[0, 0.5, 1]", "evaluation.episodes=10"]
    small += [f"stages.{s}discriminator.filters.0.updates=5" for s in ("", "sellers_")]
    result = marl_grid.reproduce("auction", small, quick=True, out=tmp_path, quiet=True)
    assert len(label_faults) == 4 and not any(label_faults)
    assert set(result.claims.verdict) == {"no verdict (quick run)"} and result.table.quick.all()
    assert "(quick)</h1>" in (tmp_path / "report.html").read_text()
    # The published reward makes the least bid cheap, and leaves demand unmet.
    cost, unmet = (
        {name: value(result, title, "20 a side", name) for name in ("least bid", "random")}
        for title in ("Table 1", "Beyond")
    )
    assert cost["least bid"] < cost["random"] / 3 and unmet["least bid"] > unmet["random"]
    # Its runs are ordinary ones, and their ordinary evaluation finds the same damage.
    table = marl_grid.evaluate(tmp_path / "5-a-side", quiet=True).table
    cell = {"attack": "fgsm_published", "budget": 1, "role": "buyer", "metric": "damage_percent"}
    damage = value(result, "Figure 6: the attack's effect: buyers, 5 a", "1", "FGSM")
    assert damage and damage == pytest.approx(figure(table, defense="none", **cell).value)


def test_every_market_gets_the_papers_8000_rounds():
    for run in auction.Auction().runs(load_config("market-published")).values():
        assert run.stages[0].steps == 8000 * 10 * (run.env["buyers"] + run.env["sellers"])


def test_the_evasion_experiments(tmp_path, label_faults):
    stages = [stage.name for stage in load_config("meters-published").stages]
    small = [HOMES, "evaluation.episodes=4", "evaluation.charts=pdf"]
    small += [f"stages.{name}.steps=1" for name in stages]
    small += [f"stages.{name}.algorithm.batch=1200" for name in stages]
    small += [f"stages.{name}.algorithm.updates=10" for name in stages if "thief" not in name]
    result = marl_grid.reproduce("evasion", small, quick=True, out=tmp_path, quiet=True)
    assert label_faults == [[]] and len(list(tmp_path.glob("charts/*.pdf"))) == 1
    attacked = result.table[result.table.exhibit.str.startswith("Table 5")]
    rates = attacked.pivot(index=["exhibit", "row"], columns="column", values="value").dropna()
    assert len(attacked.row.unique()) == 9 and rates.ASR.nunique() > 3
    assert rates.ASR.to_numpy() == pytest.approx(rates.EVR * rates.TR / 100)  # equation 12


def test_the_anomaly_studies(tmp_path, label_faults, monkeypatch):
    monkeypatch.setattr(anomaly, "USERS", (100, 1000))
    small = [HOMES, "evaluation.episodes=4"]
    for name in ("fuzzy_dqn", "plain_dqn"):
        small += [
            f"stages.{name}.{s}" for s in ("steps=4000", "algorithm.batch=1", "algorithm.updates=2")
        ]
    small += [f"stages.{name}.filters.0.examples=2000" for name in ("boosting", *anomaly.RIVALS)]
    small += [f"stages.{name}.filters.0.updates=5" for name in anomaly.RIVALS[2:]]
    result = marl_grid.reproduce("anomaly", small, quick=True, out=tmp_path, quiet=True)
    assert len(label_faults) == 4 and not any(label_faults)
    assert value(result, "Table 3", "majority", "ACC") == pytest.approx(1 - 12 / 202, abs=0.015)
    assert value(result, "Table 3", "boosting", "AUC") > 0.7
    epochs = result.table[result.table.exhibit.str.startswith("Figure 2")].row
    assert epochs.iloc[-1] == "5"  # five thirds of 4,000 steps, in rounds of 1,414
    stages = {s.name: s for s in load_config(tmp_path / "studies/config.yaml").stages}
    assert stages["layers_3"].learn["detector"].network["hidden"] == [128] * 3
    assert {s.algorithm["updates"] * s.algorithm["minibatch"] for s in stages.values()} == {512}


def test_scheduling_goes_on_after_a_stop_and_ends_the_same(tmp_path, label_faults, monkeypatch):
    monkeypatch.setattr(scheduling, "LENGTHS", (10, 20))
    monkeypatch.setattr(scheduling, "LOADS", {k: v[::3] for k, v in scheduling.LOADS.items()})

    def reproduce(name, *more):
        return marl_grid.reproduce(
            "scheduling", [*BRIEF, "seed=0", *more], out=tmp_path / name, quiet=True
        )

    def stop(log, twins, steps):
        if twins == [(0, "PU_1")]:
            raise KeyboardInterrupt
        begin(log, twins, steps)

    whole, begin = reproduce("whole"), ProgressLog.begin
    assert len(label_faults) == 3 and not any(label_faults)
    assert set(whole.claims.verdict) == {"no verdict (one seed)"}
    ruled, free = (
        value(whole, "Figures 6 and 7", "0.09", rule)
        for rule in ("highest weight first", "no priority")
    )
    assert ruled < free
    with monkeypatch.context() as patched:
        patched.setattr(ProgressLog, "begin", stop)
        with pytest.raises(KeyboardInterrupt, match=f"marl-grid resume {tmp_path / 'broken'}$"):
            reproduce("broken")
    with pytest.raises(marl_grid.InputError, match=r"holds 'reproduce scheduling env\.stages=50"):
        reproduce("broken", "env.packets=2")
    assert (
        CliRunner()
        .invoke(app, ["resume", str(tmp_path / "broken"), "evaluation.charts=pdf"])
        .exit_code
        == 0
    )
    assert len(list(tmp_path.glob("broken/charts/*.pdf"))) == 3
    for name in ("claims.csv", "figures.csv"):
        pd.testing.assert_frame_equal(
            *(pd.read_csv(tmp_path / r / name) for r in ("whole", "broken"))
        )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["auktion"], "Did you mean 'auction'"),
        (["auction", "env.buyers=7"], "env.buyers: can't change"),
        (["auction", "env.readings=a.csv"], "env.readings: unknown key"),
        (["auction", "attacks.fgsm=null"], "attacks.fgsm: a reproduction can"),
        (["auction", "stages.discriminator.filters=[]"], "stages.discriminator: a reproduction"),
        (["auction", "budgets=[0,1]"], "budgets: needs two"),
        (["evasion", "env.readings=missing.csv"], "missing.csv"),
        (["scheduling", "workers=5000"], "workers: 5000 is more"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(words, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(app, ["reproduce", *words])
    assert result.exit_code == 2 and message in result.stderr
    assert not list(tmp_path.iterdir())
