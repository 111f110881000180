import gzip
import json
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from marl_grid.cli import app
from marl_grid.core.errors import InputError
from marl_grid.data.charging import read_charges
from marl_grid.data.table import columns

NORWAY = Path(__file__).parents[2] / "../shared/data/ev/norway_charging.csv"
EXPORTS = NORWAY.parents[1] / "exports"
HEADER = "plugin_time,plugout_time,energy_session\n"
STAY = "2024-03-14 18:05:00,2024-03-15 07:35:00"
FIRST, SECOND = "2024-03-02 08:00:00,2024-03-02 16:15:00,7.25\n", f"{STAY},12.5\n"
CLEAN = HEADER + FIRST + SECOND


@pytest.fixture
def read(tmp_path):
    def read(content, name="charges.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_charges(path, "env.columns.", **options)

    return read


def assert_clean(charges):
    assert charges.arrival.dtype == np.dtype("datetime64[s]")
    assert charges.arrival.astype(str).tolist() == ["2024-03-02T08:00:00", "2024-03-14T18:05:00"]
    assert charges.hours.tolist() == [8.25, 13.5]
    assert charges.kwh.tolist() == [7.25, 12.5]
    assert charges.left_out == {}


LAYOUTS = {
    "clean": CLEAN,
    "row order": HEADER + SECOND + FIRST,
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "padding": CLEAN.replace(",", " , "),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title": 'Charges; "March\n\n' + CLEAN,
    "empty rows": HEADER + "\n" + FIRST + ",,\n" + SECOND + "\n",
    "letter case": "Plugin Time,PLUGOUT_TIME,Energy session\n" + FIRST + SECOND,
    "joined exports": HEADER + FIRST + HEADER + SECOND,
    "trailing separators": HEADER + (FIRST + SECOND).replace("\n", ",\n"),
    "column order": "".join(",".join(row.split(",")[::-1]) + "\n" for row in CLEAN.splitlines()),
    "commas in bare values": "Name,Ada\n"
    + CLEAN.replace(",", ";").replace(".", ",").replace("2024-03-14", "March 14, 2024,"),
    "notes that look like rows": f"note,{HEADER}1;2;3;4;5,{FIRST}6;7;8;9;0,{SECOND}",
    "a note on two lines": f'note,{HEADER}"late, cold,\nand dark",{FIRST},{SECOND}',
    "other names": "Nr;Ladeende;Preis pro kWh;Ladebeginn;Energiemenge in Wh;Max. kW\n"
    "1;02.03.2024 16:15;0,4;02.03.2024 08:00;7250;11\n"
    "2;15.03.2024 07:35;0,4;14.03.2024 18:05;12500;11\n",
    "times apart": "Slutdato,Sluttid,Startdato,Starttid,Total duration,Forbrug,Enhet\n"
    "2024-03-02,16:15,2024-03-02,08:00,08:15,7250,Wh\n"
    "2024-03-15,07:35,2024-03-14,18:05,13:30,12500,Wh\n",
    "one date": "Date,End,Start,kWh\n2024-03-02,16:15,08:00,7.25\n2024-03-14,07:35,18:05,12.5\n",
    "charging ends before the stay": "doneChargingTime,connectionTime,disconnectTime,kWhDelivered\n"
    f"2024-03-02 09:00,{FIRST}2024-03-14 23:00,{SECOND}",
    "stray byte": ("place," + HEADER + "Tøyen," + FIRST + "Lia," + SECOND).encode("cp1252"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_give_the_same_charges(read, layout):
    assert_clean(read(LAYOUTS[layout]))


def test_gzip(read):
    assert_clean(read(gzip.compress(CLEAN.encode()), "charges.csv.gz"))


def test_named_columns(read):
    assert_clean(read("in,out,kWh\n" + FIRST + SECOND, arrival="in", departure="out", energy="kwh"))


@pytest.mark.parametrize(
    "stamp",
    [
        "2024-03-14T18:05",
        "2024-03-14 18:05:00.0000000",
        "2024/03/14 18:05",
        "14.03.2024 18.05",
        "14/03/24 18:05",
        "3/14/2024 6:05 PM",
        "14-Mar-24 18:05",
        "March 14, 2024, 6:05pm",
    ],
)
def test_date_spellings(read, stamp):
    assert_clean(read(CLEAN.replace("2024-03-14 18:05:00", f'"{stamp}"')))


def test_noon_and_midnight(read):
    charges = read(HEADER + "2024-03-14 12:30 AM,2024-03-14 12:30 PM,1\n")
    assert (str(charges.arrival[0]), charges.hours[0]) == ("2024-03-14T00:30:00", 12)
    assert read(HEADER + "2024-03-14 22:00,2024-03-14 24:00,1\n").hours[0] == 2


@pytest.mark.parametrize(("dates", "day"), [("day-first", "02-01"), ("month-first", "01-02")])
def test_the_option_settles_the_date_order(read, dates, day):
    charges = read(HEADER + "01/02/2024 08:00,01/02/2024 09:00,5\n", dates=dates)
    assert str(charges.arrival[0]) == f"2024-{day}T08:00:00"


def test_a_departure_settles_the_date_order_of_arrivals(read):
    charges = read(HEADER + "03/12/2024 20:00,03/13/2024 06:00,5\n")
    assert (str(charges.arrival[0]), charges.hours[0]) == ("2024-03-12T20:00:00", 10)


@pytest.mark.parametrize(
    ("before", "after", "hours"),
    [("+01:00", "+02:00", 7), ("-0330", "-0230", 7), ("-00:30", "Z", 7.5), (" UTC", "+00", 8)],
)
def test_offsets_keep_the_wall_clock_and_the_elapsed_time(read, before, after, hours):
    charges = read(HEADER + f"2024-03-30T22:00:00{before},2024-03-31T06:00:00{after},5\n")
    assert (str(charges.arrival[0]), charges.hours[0]) == ("2024-03-30T22:00:00", hours)


@pytest.mark.parametrize(
    ("values", "decimal", "kwh"),
    [
        (["1,234"], ",", [1.234]),
        (["1.234"], ".", [1.234]),
        (["1,234", "2,5"], None, [1.234, 2.5]),
        (["1.234", "0.706"], None, [0.706, 1.234]),
        (["1.25E+01", "+3", ".5"], None, [0.5, 3, 12.5]),
    ],
)
def test_numbers(read, values, decimal, kwh):
    rows = [HEADER.replace(",", ";")] + [f"{STAY.replace(',', ';')};{v}\n" for v in values]
    assert read("".join(rows), decimal=decimal).kwh.tolist() == kwh


def test_three_decimals_between_commas_are_decimals(read):
    assert read(f"{HEADER}{STAY},1.234\n").kwh.tolist() == [1.234]


def test_each_row_left_out_is_counted_once(read):
    rows = [
        FIRST.strip(),
        ",2024-03-15 07:35:00,0",
        "2024-03-14 18:05:00,NA,3",
        f"{STAY},Null",
        STAY,
        f"{STAY},0.0",
        "2024-03-14 18:05:00,2024-03-14 18:05:00,3",
        "2024-03-14 18:05:00,9999-12-31 00:00:00,3",
        "1970-01-01 00:00:00,1970-01-01 08:00:00,3",
        f"{STAY},9999",
        "2024-03-14 18:05:00,2024-03-14 18:07:00,60",
    ]
    charges = read(CLEAN + "\n".join(rows))
    assert charges.kwh.tolist() == [7.25, 12.5]
    assert charges.left_out == {
        "repeat of an earlier row": 1,
        "no arrival time": 1,
        "no departure time": 1,
        "no energy value": 2,
        "zero energy": 1,
        "departure not after arrival": 1,
        "stay of more than a year": 1,
        "impossible year": 1,
        "impossible energy": 2,
    }


@pytest.mark.parametrize(
    ("came", "left", "options"),
    [
        ("2024-03-30T21:00Z", "2024-03-31T04:00Z", {}),
        ("2024-03-30 21:00", "2024-03-31 04:00", {"file_timezone": "UTC"}),
        ("1711832400", "1711857600", {}),
        ("2024-03-30 22:00", "2024-03-31 06:00", {}),
    ],
)
def test_times_become_local(read, came, left, options):
    charges = read(f"{HEADER}{came},{left},5\n", timezone="Europe/Oslo", **options)
    assert (str(charges.arrival[0]), charges.hours[0]) == ("2024-03-30T22:00:00", 7)


def test_overlapping_downloads(write):
    rows = [f"C1,2024-03-{day} 08:00,2024-03-{day} 09:00,5\n" for day in range(10, 22)]
    files = [
        write(f"Lfd,charger,{HEADER}" + "".join(f"{n},{r}" for n, r in enumerate(own)), name)
        for name, own in (("a.csv", rows[:8]), ("b.csv", rows[4:]))
    ]
    words = ["data", "--charging", *map(str, files), "decimal=point", "--json"]
    said = json.loads(CliRunner().invoke(app, words).output)
    assert (said["charges"], said["total_kwh"]) == (12, 60)
    assert said["left_out"] == {"repeat of an earlier row": 4}


@pytest.mark.skipif(not EXPORTS.exists(), reason="the sample files are not beside this checkout")
def test_sample_exports():
    for name, expected in json.loads((EXPORTS / "expected.json").read_text()).items():
        if "charges" in expected:
            assert read_charges(EXPORTS / name).summary().items() >= expected.items(), name


def test_equal_charges_of_two_drivers_both_count(read):
    assert read(f"driver,{HEADER}a,{FIRST}b,{FIRST}").kwh.tolist() == [7.25, 7.25]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n", "is empty"),
        (CLEAN.encode("utf-16"), "Save it as CSV UTF-8"),
        (HEADER, "no usable charges .no rows"),
        ("Title\n" * 30 + HEADER, "no usable charges .no rows"),
        (f"{HEADER}{STAY},0", "no usable charges .zero energy: 1"),
        (CLEAN.replace("energy_session", "amount"), "energy. Set env.columns.energy=NAME"),
        (CLEAN.replace("_session", " (kW)"), "no energy. Set env.columns.unit=kWh"),
        ("day,a,b,kWh\n" + "2024-03-14,08:00,09:30,5\n" * 2, "env.columns.arrival=DATE.TIME"),
        ("plugin_time," + CLEAN, "2 columns are named 'plugin_time'"),
        (f"Title\n{CLEAN}\n{STAY},lots", "line 6: 'lots' in column 'energy_session'"),
        (f'{HEADER[:-1]},note\n{STAY},1,"a\nb"\n{STAY},x,c', "line 4: 'x'"),
        (f"{CLEAN}{STAY},inf", "line 4: 'inf'"),
        (f"{CLEAN}{STAY},1e999", "line 4: '1e999'"),
        (f"{CLEAN}{STAY},-2", "line 4: '-2'.*negative"),
        (f"{CLEAN}{STAY},2,5", "line 4: .*4 cells in a table of 3"),
        (f'{HEADER}{STAY},"2\n{FIRST}', "line 2: .*Close every quote"),
        (f'{CLEAN}{STAY},"2,5"', "line 2: '7.25'.*line 4 has a decimal comma"),
        (f'{HEADER}{STAY},"1,234"', "line 2: '1,234'.*env.columns.decimal"),
        (f"{HEADER}{STAY},1.234".replace(",", ";"), "line 2: '1.234'.*env.columns.decimal"),
        (f"{HEADER}{STAY},12500", "line 2: '12500'.* in Wh"),
        (f"{HEADER}{STAY},0.0125", "in MWh"),
        (HEADER + "01/02/2024 08:00,01/02/2024 09:00,5", "line 2.*env.columns.dates"),
        (HEADER + "13/02/2024 08:00,02/14/2024 09:00,5", "day-first, but line 2 is month-first"),
        (HEADER + "2024-03-14 08:00Z,2024-03-14 09:00,5", "line 2.*has no UTC offset"),
    ],
)
def test_errors_name_the_file_and_the_cause(read, content, message):
    with pytest.raises(InputError, match=f"charges.csv.*{message}"):
        read(content)


@pytest.mark.parametrize(
    "stamp",
    ["now", "45365.75", "2024-03-14", "2024-02-30 08:00", "2024-03-14 25:00", "24-03-14 08:00"],
)
def test_text_that_is_no_stamp(read, stamp):
    with pytest.raises(InputError, match=f"line 3: '{stamp}' in column 'plugin_time'"):
        read(CLEAN.replace("2024-03-14 18:05:00", stamp))


def test_values_that_contradict_an_option(read):
    with pytest.raises(InputError, match=r"line 2: '7\.25'.*env\.columns\.decimal"):
        read(CLEAN, decimal=",")
    with pytest.raises(InputError, match=r"line 2.*env\.columns\.dates"):
        read(HEADER + "13/02/2024 08:00,13/02/2024 09:00,5", dates="month-first")


def test_unreadable_files(read, tmp_path):
    with pytest.raises(InputError, match=r"Cannot read .*absent\.csv"):
        read_charges(tmp_path / "absent.csv")
    with pytest.raises(InputError, match=r"Cannot read .*cut\.gz"):
        read(gzip.compress(CLEAN.encode())[:-20], "cut.gz")


@pytest.mark.parametrize(("limit", "size"), [("MAX_BYTES", len(FIRST + SECOND)), ("MAX_ROWS", 2)])
def test_size_limits(read, monkeypatch, limit, size):
    monkeypatch.setattr(columns, limit, size)
    assert_clean(read(CLEAN))
    with pytest.raises(InputError, match="over the limit"):
        read(CLEAN + FIRST)


@pytest.mark.skipif(not NORWAY.exists(), reason="the Norwegian charging records are absent")
def test_norwegian_records():
    charges = read_charges(NORWAY)
    assert charges.left_out == {"no departure time": 38}
    assert len(charges.kwh) == 35_377 - 38
    assert charges.kwh.sum() == pytest.approx(447_735.019 - 578.26, abs=1e-6)
