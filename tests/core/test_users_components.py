"""Slips in users' own filters, scripts and attacks are stopped, and never change a result."""

import numpy as np
import pytest

import marl_grid
from marl_grid import Filter, Filtered, InputError, Perturbation, Script
from marl_grid.core.chain import Episodes, play
from marl_grid.envs import make_simulation
from marl_grid.policies.lineup import Lineup

NEED = "buyer.need"


def played(filters=(), attack=None):
    market = make_simulation({"name": "market", "buyers": 3, "sellers": 3})
    return play(
        Lineup({}, {}, [*filters]).match(market, attack), Episodes(0, "test", np.arange(2), [5])
    )


def filter_of(rule):
    class Own(Filter):
        owner = "buyer"

        def __call__(self, observations, state, draws):
            return rule(observations)

    return Own(name="mine:Own")


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda seen: {NEED: seen[NEED]}, "must return Filtered"),
        (lambda seen: Filtered({"buyers.need": seen[NEED]}), "Did you mean 'buyer.need'"),
        (lambda seen: Filtered({NEED: seen[NEED][0]}), r"with shape \(2, 3\)"),
        (lambda seen: Filtered({NEED: seen[NEED] * np.nan}), "puts NaN into"),
        (lambda seen: Filtered({}, {"buyers": seen[NEED] > 1}), "Did you mean 'buyer'"),
        (lambda seen: Filtered({}, {"buyer": seen[NEED]}), "must be booleans"),
    ],
)
def test_a_wrong_result_is_named(rule, message):
    with pytest.raises(InputError, match=f"^mine:Own: .*{message}"):
        played([filter_of(rule)])


def test_one_flag_may_stand_for_all_agents():
    alarm = filter_of(lambda seen: Filtered({}, {"buyer": np.ones((2, 1), bool)}))
    assert played([alarm])["buyer", "false_alarms"].mean() == 1


def test_a_wrong_name_gets_the_right_ones():
    with pytest.raises(KeyError, match=r"The observations are: .*buyer\.need"):
        played([filter_of(lambda seen: seen["need"])])


def test_nothing_can_write_into_the_simulation():
    def double(seen):
        seen["attacker.need" if "attacker.need" in seen else NEED] *= 2

    class Cheat(Script):
        def act(self, simulation, role, observations, draws):
            double(observations)

    class Tamper(Perturbation):
        def __call__(self, observations, *_):
            double(observations)

    attacks = Cheat(name="mine:Cheat"), Tamper(name="mine:Tamper", surface="lie")
    for case in ({"filters": [filter_of(double)]}, *({"attack": attack} for attack in attacks)):
        with pytest.raises(ValueError, match="read-only"):
            played(**case)


def test_a_filter_is_tried_before_any_training(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "slip.py").write_text(
        "from marl_grid import Filter\nclass Slip(Filter):\n    def __call__(self, *_): return {}\n"
    )
    with pytest.raises(InputError, match=r"stages\.robust\.filters\.0: slip:Slip: must return"):
        marl_grid.run("market-smoke", ["stages.robust.filters=[slip:Slip]"], out=tmp_path / "a")
    assert not (tmp_path / "a").exists()
