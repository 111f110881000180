"""Every layout, written here from the same invented readings, must give them back."""

import csv
import gzip
import io
import json
import random
from datetime import date, datetime, time, timedelta
from itertools import product
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from marl_grid.core.errors import InputError
from marl_grid.data.meters import read_feeders, read_labels, read_meters
from marl_grid.data.table import sheets

FORMS = Path(__file__).parents[2] / "../shared/data/forms"
KWH = np.random.default_rng(0).integers(20, 900, (2, 2, 48)) / 1000  # meter, day, slot
DAYS = [datetime(2011, 7, 1), datetime(2011, 7, 2)]
HALF = timedelta(minutes=30)
EACH = [(m, DAYS[d] + s * HALF, KWH[m, d, s]) for m, d, s in np.ndindex(KWH.shape)]
FIRST = EACH[:96]
STARTS = [f"{DAYS[0] + slot * HALF:%H:%M}" for slot in range(48)]


def day_rows(names):
    rows = [[m, f"{DAYS[d]:%F}", *KWH[m, d]] for m, d in np.ndindex(2, 2)]
    return [["customer", "date", *names], *rows]


def ausgrid():
    header = [
        "Customer",
        "Postcode",
        "Consumption Category",
        "date",
        *STARTS[1:],
        "0:00",
        "Row Quality",
    ]
    rows = [header]
    for m, d in np.ndindex(2, 2):
        parts = {"GC": KWH[m, d] - 0.01 * m, "GG": KWH[m, d] * 3, "CL": np.full(48, 0.01)}
        for part in [*parts][: 2 + m]:
            rows.append([m, 2000, part, f"{d + 1}/07/2011", *parts[part].round(3), "NA"])
    return rows


def columns(names, scale=1, shift=0 * HALF):
    return [
        names,
        *(
            [t + shift, v * scale, w * scale]
            for (_, t, v), (_, _, w) in zip(FIRST, EACH[96:], strict=True)
        ),
    ]


TABLES = {
    "long": [["meter_id", "timestamp", "kWh"], *EACH],
    "long with other columns": [
        ["", "Site ID", "Period start", "Period end", "Import (Wh)", "Export (Wh)", "Cost"],
        *([n, m, t, t + HALF, round(v * 1000), 7, 0.2] for n, (m, t, v) in enumerate(EACH)),
    ],
    "long with ends": [["home", "Interval end", "kW"], *([m, t + HALF, v * 2] for m, t, v in EACH)],
    "unknown names": [["Licznik", "Czas", "Odczyt"], *([f"z{m}", t, v] for m, t, v in EACH)],
    "unix times": [
        ["id", "ts", "value"],
        *([m, (t - datetime(1970, 1, 1)) // timedelta(seconds=1), v] for m, t, v in EACH),
    ],
    "london": [
        ["LCLid", "stdorToU", "DateTime", "KWH/hh (per half hour) "],
        *([f"MAC{m}", "Std", f"{t + HALF}.0000000", f" {v} "] for m, t, v in EACH + EACH[:3]),
        ["MAC0", "Std", "2011-07-01 10:47:27.0000000", "Null"],
    ],
    "ausgrid": ausgrid(),
    "uci": columns(["", "MT_001", "MT_002"], 2, HALF),
    "a column a meter": columns(["time", "1001", "1002"]),
    "meters with telling names": columns(["time", "Home", "Shop W"]),
    "a row a day": day_rows(STARTS),
    "a row a day to 24:00": day_rows([*STARTS[1:], "24:00"]),
    "numbered slots": day_rows([f"hh_{slot}" for slot in range(48)]),
    "a row a meter": [["id", *(t for _, t, _ in FIRST)], *([m, *KWH[m].ravel()] for m in (0, 1))],
    "portal": [
        ["TYPE", "DATE", "START TIME", "END TIME", "USAGE", "UNITS", "COST", "NOTES"],
        *(
            [
                "Electric usage",
                t.date(),
                f"{t:%H:%M}",
                f"{t + HALF * 29 / 30:%H:%M}",
                v,
                "kWh",
                "$0.21",
                "",
            ]
            for _, t, v in FIRST
        ),
    ],
    "irish": [
        [1000 + m, f"{911 + t.day}{t.hour * 2 + t.minute // 30 + 1:02}", v] for m, t, v in EACH
    ],
    "no header": [[f"m{m}", t, v] for m, t, v in EACH],
}
MEANINGLESS = [("irish", "column order"), ("no header", "column order")]
DETAILS = [["Name", "Ada Quill"], ["Address", "1 Elm St, Town"], ["Account Number", "5550001"], []]


def text(rows, separator=",", end="\n", **style):
    out = io.StringIO()
    csv.writer(out, delimiter=separator, lineterminator=end, **style).writerows(rows)
    return out.getvalue()


def shuffled(items):
    return random.Random(1).sample(list(items), len(items))


def mixed_columns(rows):
    return [[row[place] for place in shuffled(range(len(rows[0])))] for row in rows]


def commas(rows):
    return [[str(c).replace(".", ",") if isinstance(c, float) else c for c in row] for row in rows]


SAVED = {
    "clean": text,
    "semicolons and decimal commas": lambda rows: text(commas(rows), ";"),
    "tabs": lambda rows: text(rows, "\t"),
    "spaces": lambda rows: text(rows, " "),
    "quoted bars": lambda rows: text(rows, "|", quoting=csv.QUOTE_ALL),
    "windows": lambda rows: "\ufeff" + text(rows, end="\r\n"),
    "carriage returns": lambda rows: text(rows, end="\r"),
    "lower case": lambda rows: text(rows).lower(),
    "upper case": lambda rows: text(rows).upper(),
    "row order": lambda rows: text([rows[0], *shuffled(rows[1:])]),
    "column order": lambda rows: text(mixed_columns(rows)),
    "blank rows": lambda rows: text(
        [[], rows[0], [], rows[1], [""] * len(rows[0]), [" "], *rows[2:], []]
    ),
    "title": lambda rows: 'Export; "July\n' + text([["Meters", 2, "2024-01-31"], [], *rows]),
    "personal details": lambda rows: text(DETAILS + rows),
    "trailing separators": lambda rows: text([rows[0], *([*row, ""] for row in rows[1:])]),
    "joined exports": lambda rows: text([*rows[:2], rows[0], *rows[2:]]),
}


def assert_same(readings, meters=2):
    np.testing.assert_allclose(readings.kwh, KWH[:meters].reshape(-1, 48), rtol=1e-6)
    assert readings.meter.tolist() == [0, 0, 1, 1][: 2 * meters]
    assert readings.day.tolist() == [day.date() for day in DAYS] * meters
    assert readings.summary()["total_kwh"] == pytest.approx(KWH[:meters].sum(), abs=1e-6)


@pytest.mark.parametrize(
    ("layout", "saved"),
    [pair for pair in product(TABLES, SAVED) if pair not in MEANINGLESS],
)
def test_layouts_as_people_save_them(load, layout, saved):
    assert_same(load(SAVED[saved](TABLES[layout])), 1 if layout == "portal" else 2)


def workbook(path, **tables):
    book = openpyxl.Workbook()
    for title, rows in tables.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append([time.fromisoformat(c) if c in STARTS else c for c in row])
    book.save(path)
    return path


@pytest.mark.parametrize("layout", ["long", "ausgrid", "uci", "a row a meter", "portal"])
def test_gzip_parquet_and_xlsx(load, tmp_path, layout):
    rows, meters = TABLES[layout], 1 if layout == "portal" else 2
    assert_same(load(gzip.compress(text(rows).encode()), "meters.csv.gz"), meters)
    pd.DataFrame(rows[1:], columns=[*map(str, rows[0])]).to_parquet(tmp_path / "m.parquet")
    assert_same(read_meters(tmp_path / "m.parquet"), meters)
    path = workbook(tmp_path / "m.xlsx", notes=DETAILS, data=DETAILS + rows)
    assert_same(read_meters(path), meters)


def test_parquet_keeps_its_zone_and_index(tmp_path):
    frame = pd.DataFrame(EACH, columns=["meter", "time", "kwh"]).astype({"kwh": "float32"})
    frame["time"] = frame["time"].dt.tz_localize("Asia/Kolkata")
    frame["meter"] = frame["meter"].astype(str).astype("category")
    frame.set_index("time").to_parquet(tmp_path / "m.parquet")
    assert_same(read_meters(tmp_path / "m.parquet"))


def test_two_sheets_of_readings(tmp_path):
    path = workbook(tmp_path / "m.xlsx", a=TABLES["portal"], b=TABLES["long"])
    with pytest.raises(InputError, match=r"sheet 'a' and sheet 'b'.*sheet=NAME"):
        read_meters(path)
    assert_same(read_meters(path, sheet="b"))


def test_files_form_one_data_set(write):
    header, *rows = TABLES["london"]
    first, second = write([header, *rows[:60]], "a.csv"), write([header, *rows[50:]], "b.csv")
    readings = read_meters([second, first])
    assert_same(readings)
    assert readings.left_out == {"duplicates": 13, "blanks": 1}


def test_files_without_ids(write):
    files = [
        write([["time", "kWh"], *([t, v] for m, t, v in EACH if m == meter)], f"home{meter}.csv")
        for meter in (0, 1)
    ]
    with pytest.raises(
        InputError, match=r"home0\.csv, line 2 and .*home1\.csv.*meter_per_file=true"
    ):
        read_meters(files)
    assert_same(readings := read_meters(files, meter_per_file=True))
    assert readings.ids.tolist() == ["home0", "home1"]


def test_daily_table_with_labels(load):
    readings = load(
        "CONS_NO,FLAG,2014/1/1,2014/1/10,2014/1/2,2014/1/3\n07,1,3,,2.5,1\n03,0,1,4\n09,,,2,,\n05,0,,,,\n"
    )
    assert readings.ids.tolist() == ["03", "07", "09"]
    assert readings.labels.tolist() == [0, 1, -1]
    assert [day.day for day in readings.day.tolist()] == [1, 10, 1, 2, 3, 10]
    assert readings.kwh.ravel().tolist() == [1, 4, 3, 2.5, 1, 2]
    assert readings.left_out == {"blanks": 10, "empty_meters": 1}


def test_a_blank_in_either_kind_of_consumption_is_missing(load):
    rows = [list(row) for row in TABLES["ausgrid"]]
    rows[-1][4] = ""
    readings = load(rows)
    assert np.argwhere(np.isnan(readings.kwh)).tolist() == [[3, 0]]
    assert readings.left_out == {"blanks": 1, "generation": 192, "incomplete": 1}


@pytest.mark.parametrize("first", [0, 1])
def test_hours_in_a_column(load, first):
    rows = [[20110701, hour + first, KWH[0, 0, hour]] for hour in range(24)]
    readings = load([["date", "hour", "kwh"], *rows])
    assert readings.day.tolist() == [date(2011, 7, 1)]
    np.testing.assert_allclose(readings.kwh[0], KWH[0, 0, :24])


def test_named_columns(load):
    rows = [["a", "b", "c", "d", "e"], *([m, t, DAYS[0] + HALF, v * 1000, 5] for m, t, v in EACH)]
    assert_same(load(rows, meter="A", time="b", value="d", unit="wh"))
    with pytest.raises(InputError, match=r"\('b', 'c'\). Set time=NAME"):
        load(rows)
    with pytest.raises(InputError, match=r"\('d', 'e'\). Set value=NAME"):
        load(rows, meter="a", time="b")
    with pytest.raises(InputError, match=r"line 1: .*no column 'kwhs'. Set value=.*'kWh'"):
        load(TABLES["long"], value="kwhs")


def test_numeric_ids_are_not_taken_for_a_meter(load):
    rows = [["Zeit", "Licznik", "Odczyt"], *([t, 4711, v] for _, t, v in FIRST)]
    with pytest.raises(InputError, match="layout=wide, or meter=NAME"):
        load(rows)
    assert_same(load(rows, meter="Licznik"), 1)
    assert load(rows, layout="wide").ids.tolist() == ["Licznik", "Odczyt"]


def test_columns_that_are_no_meters_are_reported(load):
    rows = [[*row, "Total" if n == 0 else 9] for n, row in enumerate(columns(["time", "a", "b"]))]
    assert_same(readings := load(rows))
    assert "1 column of numbers not read" in readings.describe()


@pytest.mark.parametrize(
    "rows",
    [TABLES["portal"][:n] + bad for n in (1, 2, 50) for bad in ([], [["x", "soon", "", "", 1]])],
)
@pytest.mark.parametrize("options", [{}, {"meter": "who"}, {"interval": 30}])
def test_personal_details_stay_out_of_every_message(load, rows, options):
    try:
        said = repr(readings := load(text(DETAILS + rows), **options)) + readings.describe()
    except InputError as error:
        said = str(error)
    assert not any(detail in said for detail in ("Quill", "Elm", "5550001"))


def test_batches_agree_on_lines_and_the_decimal_mark(load, monkeypatch):
    monkeypatch.setattr(sheets, "BATCH_BYTES", 1000)
    rows = [["meter", "time", "kWh", "note"], *([m, t, "1,250", "x"] for m, t, _ in EACH)]
    rows[70], rows[150] = rows[70][:3], [*rows[150][:2], "2,5"]
    assert load(text(rows, ";")).summary()["total_kwh"] == 191 * 1.25 + 2.5
    rows[160][2] = "lots"
    with pytest.raises(InputError, match="line 161: 'lots' in column 'kWh'"):
        load(text(rows, ";"))


def test_later_batches_are_checked_like_the_first(load, monkeypatch):
    monkeypatch.setattr(sheets, "BATCH_BYTES", 1000)
    assert_same(load(TABLES["long"]))
    for bad in ("inf", '"0,5"'):
        with pytest.raises(InputError, match="line 194: "):
            load([*TABLES["long"], [2, DAYS[0], bad]])


def test_limits(load, monkeypatch, tmp_path):
    monkeypatch.setattr(sheets, "MAX_WORKBOOK_BYTES", 1000)
    with pytest.raises(InputError, match="Save it as CSV"):
        read_meters(workbook(tmp_path / "m.xlsx", a=TABLES["long"]))
    monkeypatch.setattr("marl_grid.data.table.columns.MAX_VALUES", 191)
    with pytest.raises(InputError, match="limit of 191 values"):
        load(TABLES["long"])


@pytest.mark.parametrize("name", ["m.csv.gz", "m.parquet", "m.xlsx"])
def test_files_that_are_not_what_their_name_says(load, tmp_path, name):
    with pytest.raises(InputError, match=f"Cannot read .*{name}: No such file"):
        read_meters(tmp_path / name)
    with pytest.raises(InputError, match=f"Cannot read .*{name}"):
        load(TABLES["long"], name)


def test_labels_and_feeders(write):
    path = write("Checked in May\n\nFeeder;Meter ID;Theft\nF1;007;Yes\n\nF1;8;honest\n02;9;\n")
    assert read_labels(path) == {"007": 1, "8": 0}
    assert read_feeders(path) == {"007": "F1", "8": "F1", "9": "02"}
    assert read_labels(write("verdict,meter\nTRUE,a\n0,b\n")) == {"a": 1, "b": 0}
    assert read_feeders(write("meter,feeder\na,1\nmeter,feeder\nb,2\n")) == {"a": "1", "b": "2"}


def test_two_files_that_disagree_on_a_label(write):
    files = [write(f"id,flag,2024-01-01,2024-01-02\na,{n},2,1\n", f"{n}.csv") for n in (0, 1)]
    with pytest.raises(InputError, match=r"1\.csv, line 2: 'a'.* two labels"):
        read_meters(files)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("meter,label\na,maybe\n", "line 2: 'maybe' in column 'label' is not a label"),
        ("meter,label\na,1\na,0\n", "line 3: 'a'.* two labels"),
        ("meter,label\n", "no rows"),
        ("a,1\nb,0\n", "needs a header"),
    ],
)
def test_bad_labels(write, content, message):
    with pytest.raises(InputError, match=message):
        read_labels(write(content))


@pytest.mark.skipif(not FORMS.exists(), reason="the sample files are not beside this checkout")
def test_sample_files():
    for name, expected in json.loads((FORMS / "expected.json").read_text()).items():
        summary = read_meters(FORMS / name).summary()
        assert {key: summary[key] for key in expected} == pytest.approx(expected, abs=1e-3), name
