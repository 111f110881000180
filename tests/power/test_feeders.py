import os
import subprocess
import sys

import numpy as np
import pytest
from ac_oracle import SHIPPED, ac_power_flow, random_feeder, shipped_feeder
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import marl_grid
from marl_grid import InputError
from marl_grid.power.distflow import RadialFeeder
from marl_grid.power.lines import read_lines

HEADER = "from,to,r_ohm,x_ohm,max_a,homes\n"


def solve(table, source, folder):
    """Our flow and the AC one, both in our order of buses."""
    table.to_csv(folder / "lines.csv", index=False)
    feeder = RadialFeeder(read_lines(folder / "lines.csv"), source)
    buses, exact = feeder.lines.buses, ac_power_flow(table, source)
    flow = feeder.flow(*table.set_index("to").loc[buses, ["kw", "kvar"]].to_numpy().T)
    return feeder, flow, (exact.voltage[buses], exact.loading[buses], exact.losses_kw)


FEEDERS = {
    "shipped": (shipped_feeder(), 1.0),
    "shipped, exporting": (shipped_feeder(-1.0), 1.0),
    **{f"random {seed}": (random_feeder(seed), 1.025) for seed in range(5)},
    "random and long": (random_feeder(5, buses=300), 1.025),
}


@pytest.mark.parametrize("name", FEEDERS)
def test_it_is_near_an_ac_power_flow(tmp_path, name):
    table, source = FEEDERS[name]
    feeder, flow, (voltage, loading, losses_kw) = solve(table, source, tmp_path)
    np.testing.assert_allclose(source - feeder.voltage(flow), source - voltage, rtol=0.1)
    np.testing.assert_allclose(feeder.loading(flow), loading, rtol=0.1)
    assert feeder.losses_kw(flow) == pytest.approx(losses_kw, rel=0.15)


def test_it_meets_the_ac_power_flow_as_the_load_vanishes(tmp_path):
    """What the linear equations leave out is of second order, so a wrong factor shows here."""
    feeder, flow, (voltage, loading, losses_kw) = solve(shipped_feeder(0.01), 1.0, tmp_path)
    np.testing.assert_allclose(1 - feeder.voltage(flow), 1 - voltage, rtol=1e-3)
    np.testing.assert_allclose(feeder.loading(flow), loading, rtol=1e-3)
    assert feeder.losses_kw(flow) == pytest.approx(losses_kw, rel=2e-3)


@pytest.mark.slow
@given(arrays(float, 13, elements=st.floats(0, 6)), arrays(float, 13, elements=st.floats(-40, 40)))
def test_the_room_is_the_most_that_breaks_no_new_limit(load, trade):
    feeder = RadialFeeder(read_lines(SHIPPED))
    base, extra = feeder.flow(load, 0.3 * load), feeder.flow(trade, 0 * trade)
    assume(not feeder.violated(base).any())  # fails the test if that leaves too few cases
    share = feeder.room(base, extra).min()
    assert not feeder.violated(base.plus(extra, share)).any()
    assert share > 0.99 or feeder.violated(base.plus(extra, share + 0.01)).any()


@pytest.mark.slow
def test_a_feeder_is_solved_where_no_cache_can_be_written():
    code = (
        "from pathlib import Path; from marl_grid.power import distflow, lines; "
        f"found = lines.read_lines(Path({str(SHIPPED)!r})); "
        "distflow.RadialFeeder(found).flow(found.homes, found.homes)"
    )
    # Permissions don't stop root, so numba is left with only a folder that nobody has named.
    nowhere = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": ""}
    subprocess.run([sys.executable, "-c", code], env=os.environ | nowhere, check=True)


def test_a_file_as_people_save_it_gives_the_same_feeder(tmp_path):
    header, *rows = SHIPPED.read_text().upper().replace(",", ";").replace(".", ",").splitlines()
    (tmp_path / "a.csv").write_text("\r\n".join(["Our street", "", header, *rows[::-1], ";;;;;"]))
    np.testing.assert_equal(tuple(read_lines(tmp_path / "a.csv")), tuple(read_lines(SHIPPED)))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (
            "s,a,1,1,9,1\ns,b,1,1,9,1\na,b,1,1,9,1",
            "line 4: 'b' in column 'to' is fed by an earlier",
        ),
        ("s,a,1,1,9,1\nt,b,1,1,9,1", "exactly one bus that no line leads to: 's', 't'"),
        ("s,a,1,1,9,1\nb,c,1,1,9,1\nc,b,1,1,9,1", "line 3: .* is in a loop"),
        ("s,a,-1,1,9,1", "line 2: '-1' in column 'r_ohm'"),
        ("s,a,1,,9,1", "column 'x_ohm' should be a number"),
        ("s,a,1,1,0,1", "should be above 0"),
        ("s,a,1,1,9,", "no bus has any homes"),
    ],
)
def test_a_wrong_feeder_is_refused_by_its_line(tmp_path, rows, message):
    (tmp_path / "lines.csv").write_text(HEADER + rows)
    with pytest.raises(InputError, match=message):
        read_lines(tmp_path / "lines.csv")


@pytest.mark.slow
def test_the_grid_reads_the_lines_that_it_is_given(tmp_path):
    (tmp_path / "lines.csv").write_text(HEADER + "s,a,-1,1,9,1")
    with pytest.raises(InputError, match=r"lines\.csv, line 2: '-1'"):
        marl_grid.parallel_env("grid", lines=tmp_path / "lines.csv")
