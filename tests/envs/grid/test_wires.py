from pathlib import Path

import numpy as np
import pytest
from ac_oracle import ac_power_flow, simbench_feeder
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import marl_grid
from marl_grid import InputError
from marl_grid.data.lines import read_lines
from marl_grid.envs.grid.wires import Wires

SHIPPED = Path(marl_grid.__file__).parent / "envs/grid/feeder.csv"
HEADER = "from,to,r_ohm,x_ohm,max_a,homes\n"


@pytest.mark.filterwarnings("ignore")
def test_it_is_near_an_ac_power_flow_on_a_simbench_grid(tmp_path):
    net, loads = simbench_feeder(tmp_path / "lines.csv")
    ac_power_flow(net, numba=False)
    lines, source = read_lines(tmp_path / "lines.csv"), net.ext_grid.vm_pu.item()
    wires = Wires(lines, source)
    flow = wires.flow(*loads.reindex(lines.buses, fill_value=0).to_numpy().T)
    exact = source - net.res_bus.vm_pu[list(map(int, lines.buses))].to_numpy()
    np.testing.assert_allclose(source - wires.voltage(flow), exact, rtol=0.1)
    assert wires.loading(flow)[1:].max() == pytest.approx(
        net.res_line.loading_percent.max() / 100, 0.1
    )
    copper = net.res_line.pl_mw.sum() + net.res_trafo.pl_mw.sum() - net.trafo.pfe_kw.sum() / 1000
    assert wires.losses_kw(flow) == pytest.approx(1000 * copper, rel=0.15)


@given(arrays(float, 13, elements=st.floats(0, 12)), arrays(float, 13, elements=st.floats(-40, 40)))
def test_the_room_is_the_most_that_breaks_no_new_limit(load, trade):
    wires = Wires(read_lines(SHIPPED))
    base, extra = wires.flow(load, 0.3 * load), wires.flow(trade, 0 * trade)
    share = wires.room(base, extra).min()
    if not wires.violated(base).any():
        assert not wires.violated(base.plus(extra, share)).any()
        assert share > 0.99 or wires.violated(base.plus(extra, share + 0.01)).any()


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
        marl_grid.parallel_env("grid", lines=tmp_path / "lines.csv")
