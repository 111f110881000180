import numpy as np
import pytest
from toys import rollout, scripted

from marl_grid import InputError
from marl_grid.envs import make_simulation


def market(path, **settings):
    return make_simulation({"name": "market", "charging": path, **settings})


def test_no_day_is_in_two_splits(charges):
    simulation = market(charges)
    days = {}
    for split in ("train", "validation", "test"):
        state = rollout(scripted(simulation).match(simulation), 300, split=split).state
        days[split] = set(state["buyer.kwh"].astype(int).ravel())
    assert {split: len(found) for split, found in days.items()} == {
        "train": 21,
        "validation": 3,
        "test": 6,
    }
    assert len(set.union(*days.values())) == 30


def daily(tmp_path, came, left, kwh, days=5, overnight=1):
    rows = [
        f"2024-01-{d:02} {came};2024-01-{d + overnight:02} {left};{kwh}" for d in range(1, days + 1)
    ]
    path = tmp_path / "charges.csv"
    path.write_text("\n".join(["From;To;kWh", *rows]))
    return path


COLUMNS = {"arrival": "From", "departure": "To", "energy": "kWh"}


def test_a_car_acts_only_while_plugged_in(tmp_path):
    simulation = market(daily(tmp_path, "22:30", "06:10", 9), columns=COLUMNS)
    play = rollout(scripted(simulation).match(simulation), 1)
    never_trade = {
        "buyer": np.zeros((1, 10)),
        "seller": np.full((1, 10), 99),
        "attacker": np.zeros((1, 1)),
    }
    needs = []
    while not play.done:
        needs.append(play.observations["buyer.need"][0, 0])
        assert play.acting("buyer")[0, 0] == (needs[-1] > 0)
        play.advance(never_trade)
    assert needs == [0] * 10 + [9] * 9 + [0] * 5  # 22:00 is the tenth hour after noon
    assert play.finish()["buyer", "unmet_kwh"].mean() == 9
    assert "Sellers and all prices are synthetic" in simulation.data.description


def test_orders_scale_with_the_slot_and_a_stay_ends_with_the_day(tmp_path):
    path = daily(tmp_path, "10:30", "20:00", 40, overnight=0)
    simulation = market(path, columns=COLUMNS, slots=12, charger_kw=11, start_hour=12)
    state = rollout(scripted(simulation).match(simulation), 1).state
    assert simulation.largest_order == 22
    assert [state[f"buyer.{name}"][0, 0] for name in ("arrival", "departure", "kwh")] == [
        11,
        12,
        22,
    ]


def test_the_day_starts_when_the_car_park_is_empty(tmp_path):
    simulation = market(daily(tmp_path, "07:30", "18:00", 40, overnight=0))
    state = rollout(scripted(simulation).match(simulation), 1).state
    assert [state[f"buyer.{name}"][0, 0] for name in ("arrival", "departure", "kwh")] == [0, 11, 40]
    assert "Days start at 07:00" in simulation.data.description


def test_too_few_days(tmp_path):
    with pytest.raises(InputError, match=r"charges\.csv: has charges on 2 day"):
        market(daily(tmp_path, "22:30", "06:10", 9, days=2), columns=COLUMNS)


def test_real_records(norway):
    simulation = market(norway)
    play = rollout(scripted(simulation).match(simulation), 500)
    assert np.median(play.state["buyer.kwh"]) == pytest.approx(9, abs=1)
    assert "35,339 real charges" in simulation.data.description
    assert play.finish()["all", "welfare"].mean() > 0
