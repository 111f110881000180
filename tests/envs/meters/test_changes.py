"""Honest changes in a home's use."""

import numpy as np
import pytest

from marl_grid.data.synthetic import SyntheticHomes, synthetic_fleet
from marl_grid.envs.meters.changes import CHANGES, ev, holiday, moved_out, solar
from marl_grid.envs.meters.households import Households
from marl_grid.envs.meters.settings import Source

PLAIN = {"homes": 10, "days": 365, "vacant": 0, "solar": 0, "faulty": 0}


@pytest.fixture(scope="module")
def home():
    readings = synthetic_fleet(SyntheticHomes(**PLAIN)).readings
    return readings.kwh[:365], readings.day[:365]


def after(change, kwh, dates, seed=3):
    found = change(kwh, dates, np.random.default_rng(seed))
    return found, np.flatnonzero((found != kwh).any(axis=1))


@pytest.mark.parametrize("change", CHANGES.values())
@pytest.mark.parametrize(("days", "intervals"), [(1, 48), (40, 1), (40, 24), (40, 96)])
def test_any_home_can_change_and_is_left_as_it_was(change, days, intervals):
    for level in (0, 0.2):
        kwh = np.full((days, intervals), level, np.float32)
        found, _ = after(change, kwh, 19_000 + 2 * np.arange(days))
        assert (found.shape, found.dtype) == (kwh.shape, kwh.dtype)
        assert (found >= 0).all() and (kwh == np.float32(level)).all()


@pytest.mark.parametrize("change", [holiday, moved_out])
def test_an_empty_home_keeps_its_standby(change, home):
    kwh, dates = home
    found, away = after(change, kwh, dates)
    assert (np.diff(away) == 1).all()
    assert 7 <= len(away) <= 28 if change is holiday else away[-1] == 364
    assert found[away].mean() == pytest.approx(np.median(kwh[:, 2:10]), rel=0.25)
    assert (found <= kwh).all() and found[away].std(axis=1).min() > 0


def test_panels_follow_the_sun_and_the_streets_clouds(home):
    kwh, dates = np.full((365, 48), 5.0), home[1]
    (own, days), (next_door, theirs) = (after(solar, kwh, dates, seed) for seed in (11, 23))
    made, both = kwh - own, np.intersect1d(days, theirs)
    assert len(both) > 250 and not made[:, :6].any() and made.max() < 2
    assert made[150:210].mean() > 2.5 * made[-30:].mean() > 0
    assert np.corrcoef(own[both, 24], next_door[both, 24])[0, 1] > 0.999
    assert after(solar, *home, 11)[0].min() == 0


def test_a_car_charges_at_seven_kilowatts_on_some_evenings(home):
    added, days = after(ev, np.zeros((365, 48)), home[1], 11)
    assert added.max() == pytest.approx(3.5) and not added[:, 16:32].any()
    assert 0.2 < added[days[0] :, 32:].any(axis=1).mean() < 0.65


def test_a_share_of_homes_changes_by_id_and_feeders_supply_that():
    def homes(count, **changes):
        return Households(Source(synthetic=PLAIN | {"homes": count, "days": 20}, changes=changes))

    plain, moved, fewer = homes(100), homes(100, moved_out=0.3), homes(40, moved_out=0.3)
    assert (plain.kwh != moved.kwh).reshape(100, -1).any(1).mean() == pytest.approx(0.3, abs=0.1)
    np.testing.assert_array_equal(fewer.kwh, moved.kwh[:800])
    np.testing.assert_allclose(moved.consumed, moved.kwh.sum(axis=1), rtol=1e-5)
