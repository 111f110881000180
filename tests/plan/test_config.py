import pytest

import marl_grid
from marl_grid import InputError
from marl_grid.plan.experiment import Experiment
from marl_grid.plan.loading import dump_config, load_config
from marl_grid.plan.plan import Plan
from marl_grid.plan.presets import presets


@pytest.mark.slow
@pytest.mark.parametrize("preset", presets())
def test_a_resolved_preset_resolves_to_itself_and_keeps_its_keys(preset, tmp_path):
    first = Experiment(load_config(preset))
    (tmp_path / "again.yaml").write_text(dump_config(first.config))
    assert Experiment(load_config(tmp_path / "again.yaml")).record(True) == first.record(True)


def test_overrides():
    overrides = [
        "env.buyers=20",
        "stages.0.steps=2e3",
        "stages.rigger.algorithm.lr=1e-4",
        "stages.robust.filters.robust_aggregate.trim=2",
        "attacks.noise=null",
        "budgets=[3, 1]",
    ]
    config = load_config("market-smoke", overrides)
    assert (config.env["buyers"], config.stages[0].steps, config.budgets) == (20, 2000, [1, 3])
    assert [config.stages[place].algorithm["lr"] for place in (1, 3)] == [1e-4, 0.003]
    assert config.stages[4].filters == [{"name": "robust_aggregate", "trim": 2}]
    assert "noise" not in Plan(config).attacks


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("sead=1", "sead: unknown key. Did you mean 'seed'"),
        ("env.byers=3", "env.byers: unknown key. Did you mean 'buyers'"),
        ("env.attacker.sid=x", "env.attacker.sid: unknown key. Did you mean 'side'"),
        ("stages.rigger.stpes=1", "stages.rigger.stpes: unknown key. Did you mean 'steps'"),
        ("stages.rigger.algorithm.epocs=1", "algorithm.epocs: unknown key. Did you mean 'epochs'"),
        ("stages.victims.learn.buyer.network.hiden=[3]", "Did you mean 'hidden'"),
        ("stages.victim.steps=1", "Did you mean 'victims'"),
        ("env.buyers=1", "env.buyers: should be greater than or equal to 2, not 1"),
        ("env.sellers=1001", "env.sellers"),
        ("env.mechanism=dutch", "env.mechanism: should be 'mcafee'"),
        ("env.name=markt", "Did you mean 'market'"),
        ("env.charging=missing.csv", "missing.csv"),
        ("env.attacker.side=none", "there is no attacker"),
        ("workers=9999", "workers: 9999 is more than"),
        ("budgets=[-1]", "budgets.0"),
        ("budgets=[.nan]", "finite"),
        ("budgets=[0]", "and a budget above 0"),
        ("seed", "KEY=VALUE"),
        ("seed=[", "seed, line 1"),
        ("seed=true", "seed"),
        ("stages.victims.steps.x=1", "single value"),
        ("env.charging=", "has no value"),
        ("env.charging=~nobody-here/a.csv", "a.csv"),
        ("env.columns.decimal=,", "no charging file"),
        ("attacks.fgms=null", "Did you mean 'fgsm'"),
        ("budgets=[yes,5]", "true or false"),
        ("buyers=3", "Did you mean 'env.buyers'"),
        ("env.attacker.lie=0", "needs an attack that changes observations"),
        ("stages.victims.steps=null", "needs steps"),
        ("stages.victims.learn.buyer.discount=1.5", "discount"),
        ("stages.victims.learn.byer={}", "Did you mean 'buyer'"),
        ("stages.rigger.learn.attacker.menu=lies", "Did you mean 'lie'"),
        ("stages.rigger.base=defended", "no earlier stage 'defended'"),
        ("stages.rigger.players.buyer=constant_lie", "can't play the role 'buyer'"),
        ("stages.rigger.players.buyer=victim", "Did you mean 'victims'"),
        ("stages.rigger.name=victims", "more than one stage"),
        ("stages.rigger.name=../x", "should be a letter"),
        ("stages.victims.run=nowhere", "stages.victims.run: .*no finished stage"),
        ("stages.defended.base=null", "needs a victim with a network"),
        ("stages.defended.attack=fgs", "Did you mean 'fgsm'"),
        ("stages.robust.filters=[nowhere:Filter]", "can't import 'nowhere:Filter'"),
        ("stages.robust.filters=[os:getcwd]", "not a subclass of Filter"),
        ("stages.robust.filters=[marl_grid:Filter]", "doesn't define __call__"),
        ("attacks.fgsm.surface=publish", "Did you mean 'published'"),
        ("attacks.large_order.price=7", "attacks.large_order.price"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(override, message, tmp_path):
    with pytest.raises(InputError, match=message):
        marl_grid.run("market-smoke", [override], out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "should be a mapping"),
        (b"env: market\nenv: market", "line 2: the key 'env' is given twice"),
        (b"env: market\n\tseed: 1", "line 2"),
        (b"env: market", "stages: Field required"),
        (b"env: \xff\xff", "UTF-8"),
        (b"env: !!python/object/apply:os.getcwd []", "line 1"),
        (b"env: &a [*a]", "levels"),
        (b"env: " + b"[" * 5000, "deep"),
        (b"#" * 1_000_001, "at most"),
    ],
    ids=range(9),
)
def test_bad_files(content, message, tmp_path):
    (tmp_path / "bad.yaml").write_bytes(content)
    with pytest.raises(InputError, match=f"bad.yaml.*{message}"):
        load_config(tmp_path / "bad.yaml")
