"""What utilities put beside the consumption, in other words than the sample files use."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from marl_grid.core.errors import InputError
from marl_grid.data.meters import green_button, read_meters

EXPORTS = Path(__file__).parents[2] / "../shared/data/exports"
TIMES = pd.date_range("2024-05-14", periods=96, freq="30min")
USE, MORE, OUT = np.random.default_rng(0).integers(1, 40, (3, 96)) / 16
VOLTS = 228 + USE
PEAK = (TIMES.hour >= 16) & (TIMES.hour < 19)


def columns(names, *values, times=TIMES):
    return [["time", *names.split(";")], *zip(times, *values, strict=True)]


def kinds(name, value="value", ids=True, **series):
    """A row for each kind and time, one kind after the other."""
    rows = [
        [7, t, kind, v] for kind, own in series.items() for t, v in zip(TIMES, own, strict=True)
    ]
    return [row[not ids :] for row in [["meter", "time", name, value], *rows]]


def assert_reads(readings, values):
    assert len(readings.ids) == 1
    np.testing.assert_allclose(readings.kwh.ravel(), values, rtol=1e-6, atol=1e-7)


def blank(values, where):
    return np.where(where, "", values.astype(str))


@pytest.mark.parametrize(
    "rows",
    [
        kinds("Energierichtung", Einspeisung=OUT, Bezug=USE),
        kinds("whatever", ids=False, Levering=USE, Teruglevering=OUT),
        kinds("Flow direction", Delivered=USE, Received=-OUT, Net=USE - OUT),
        kinds("suffix", B1=OUT, E1=USE / 4, E2=USE * 0.75, Q1=MORE),
        kinds("OBIS", **{"1-1:1.29.0": USE, "1-1:2.29.0": OUT, "1-1:5.29.0": MORE}),
        kinds("x", **{"A+ (Wh)": USE * 1000, "A- (kWh)": OUT, "A+ (kW)": MORE}),
        columns("Netzbezug (kWh);Einspeisung (kWh);PV-Erzeugung (kWh)", USE, OUT, MORE),
        columns("T1 import;T2 import;T1 export;T2 export", USE * PEAK, USE * ~PEAK, OUT, 0 * OUT),
        columns("1.8.1;1.8.2;2.8.0", blank(USE, PEAK), blank(USE, ~PEAK), OUT),
    ],
)
def test_export_is_left_out_or_subtracted(load, rows):
    assert_reads(load(rows), USE)
    assert_reads(load(rows, negative="keep"), USE - OUT)


def test_negative_readings_are_kept_on_request(load):
    assert_reads(load(columns("kWh", USE - OUT), negative="keep"), USE - OUT)


def test_registers_of_import_and_export(load):
    times = pd.date_range(TIMES[0], periods=97, freq="30min")
    rows = columns("import;export", *(np.append(0, v).cumsum() for v in (USE, OUT)), times=times)
    assert_reads(load(rows, cumulative=True, negative="keep"), USE - OUT)


@pytest.mark.parametrize(
    "rows",
    [
        kinds("Sparte", Erdgas=MORE, Strom=USE),
        kinds("Eenheid", **{"m³": MORE, "KWH": USE}),
        kinds("Grandeur", **{"Puissance soutirée (W)": USE * 2000}),
        kinds("Tarif", Jour=blank(USE, PEAK), Nuit=blank(USE, ~PEAK)),
        kinds("Phase", A=USE / 2, B=USE / 2, Total=USE),
        columns("HT (kWh);NT (kWh);Temperatur;Kosten €", USE * PEAK, USE * ~PEAK, MORE, OUT),
        columns("Phase A kW;Phase B kW;Phase A voltage", USE, USE, VOLTS),
        columns("L1 kWh;L2 kWh;Total kWh", USE / 2, USE / 2, USE),
        columns("Usage;Controlled load", USE / 2, USE / 2),
        columns("kWh;Tila", USE, np.where(PEAK, "Arvioitu", "Mitattu")),
        columns("kWh;Währung;Customer type", USE, ["EUR"] * 96, ["Solar"] * 96),
    ],
)
def test_one_meter_among_other_things(load, rows):
    assert_reads(load(rows), USE)


def test_a_blank_phase_is_a_gap(load):
    rows = columns("L1 (kWh);L2 (kWh);L3 (kWh)", USE, blank(MORE, PEAK), [""] * 96)
    assert_reads(load(rows), np.where(PEAK, np.nan, USE + MORE))


@pytest.mark.parametrize(
    "names",
    [
        "Peak House;Night Club",
        "Flat A (kWh);Flat B (kWh)",
        "m01 L1;m02 L2",
        "B1;U;V;X",
        "m1;m2;m3",
        "load_1;load_2",
        "Zone 1;Zone 2",
    ],
)
def test_meters_that_sound_like_parts(load, names):
    count = names.count(";") + 1
    assert len(load(columns(names, *[USE, MORE, OUT, USE][:count])).ids) == count


@pytest.mark.parametrize(
    ("rows", "advice", "options"),
    [
        (
            kinds("Suunta", Osto=USE, Myynti=OUT),
            "channel='Suunta'",
            "channel=Suunta consumption=Osto",
        ),
        (
            kinds("Suunta", ids=False, Osto=USE, Myynti=OUT),
            "consumption=",
            "channel=Suunta consumption=Osto",
        ),
        (
            kinds("Kanava", **{"1": USE / 4, "2": USE * 0.75}),
            "joined by +",
            "channel=Kanava consumption=1+2",
        ),
        (
            kinds("Direction", Export=USE),
            "channel='Direction'",
            "channel=Direction consumption=Export",
        ),
        (
            columns("Päivä (kWh);Yö (kWh)", USE / 2, USE / 2),
            "value=NAME+NAME",
            "'value=Päivä (kWh)+Yö (kWh)'",
        ),
        (columns("x;y", USE * PEAK, USE * ~PEAK), "value=NAME+NAME", "value=x+y"),
        (columns("Peak;Off-peak;Weekend", USE, OUT, MORE), "value=NAME+NAME", "value=Peak"),
        (columns("Fogyasztás (kWh);Hő", USE, VOLTS), "value=NAME", "'value=Fogyasztás (kWh)'"),
        (kinds("unit", kWh=USE, kg=OUT), "consumption=kWh", "channel=unit consumption=kWh"),
        (columns("T1;T2", USE, OUT), "layout=wide", "value=T1"),
        (columns("kWh;Tila", USE, ["Mitattu"] * 90 + ["Arvioitu"] * 6), "meter=none", "meter=none"),
    ],
)
def test_doubts_name_an_option_that_works(load, rows, advice, options):
    with pytest.raises(InputError, match=re.escape(advice)) as refusal:
        load(rows)
    assert "duplicates=" not in str(refusal.value)
    assert_reads(load(rows, **dict(word.split("=") for word in shlex.split(options))), USE)


def test_named_export(load):
    rows = kinds("Suunta", Osto=USE, Myynti=OUT)
    named = {"channel": "Suunta", "consumption": "osto", "export": "Myynti"}
    assert_reads(load(rows, **named, negative="keep"), USE - OUT)
    rows = columns("in;out", USE, OUT)
    assert_reads(load(rows, value="in", export="out", negative="keep"), USE - OUT)


def test_only_repeats_are_called_duplicates(load):
    with pytest.raises(InputError, match="too many for repeats") as refusal:
        load(columns("kWh", USE) + columns("kWh", OUT)[1:])
    assert "duplicates=" not in str(refusal.value)
    rows = [
        *columns("kWh;row;Estado", USE, range(96), ["Real"] * 96),
        [TIMES[0], 9, 96, "Estimado"],
    ]
    with pytest.raises(InputError, match="duplicates=first"):
        load(rows)


@pytest.mark.parametrize("code", [65.535, 2147483647, 9999.9, -9999, 1e12])
def test_error_codes(load, code):
    readings = load(columns("kWh", np.where(PEAK, code, USE)), negative="keep")
    assert_reads(readings, np.where(PEAK, np.nan, USE))
    assert readings.left_out == {"error_codes": 12}


@pytest.mark.parametrize(
    "rows",
    [
        columns("value", VOLTS),
        columns("kWh;U", USE, VOLTS),
        columns("Energie (kWh);Spannung [V];Strom [A]", USE, VOLTS, OUT),
        columns("V1;V2;V3", VOLTS - 1, VOLTS + 1, 0 * VOLTS),
        kinds("unit", kWh=USE, V=VOLTS, Hz=OUT),
    ],
)
def test_volts(load, rows):
    assert_reads(readings := load(rows, unit="V"), VOLTS)
    assert_reads(readings.resampled(60), VOLTS.reshape(-1, 2).mean(axis=1))
    assert readings.summary()["mean_volts"] == pytest.approx(VOLTS.mean())


def test_volts_and_energy_do_not_pass_for_each_other(load):
    assert_reads(load(columns("kWh;voltage", USE, VOLTS)), USE)
    for rows in (
        columns("value", VOLTS),
        columns("V", VOLTS),
        columns("a (V);b (V)", VOLTS, VOLTS),
        kinds("unit", V=VOLTS),
    ):
        with pytest.raises(InputError, match="unit=V"):
            load(rows)
    with pytest.raises(InputError, match="no column of volts"):
        load(columns("kWh", USE), unit="V")


def test_volts_may_rise_and_are_never_zero(load):
    volts = np.linspace(225, 235, 96)
    readings = load(columns("volts", [0, 6553.5, *volts[2:]]), unit="V")
    assert_reads(readings, [np.nan, np.nan, *volts[2:]])


def test_feeder_meters(load):
    rows = [
        ["Transformer", "time", "kWh"],
        *([n, t, v * 50] for n in (1, 2) for t, v in zip(TIMES, USE, strict=True)),
    ]
    assert load(rows).ids.tolist() == ["1", "2"]


def nem12(*days):
    rows = [[100, "NEM12", 202405170100, "A", "B"]]
    for suffix, minutes, values in days:
        rows += [[200, 61020, "E1B1", 1, suffix, "N1", "M", "WH", minutes, ""]]
        rows += [[300, 20240514, *(values * 1000), "A", "", "", 20240517010000, ""]]
    return [*rows, [900]]


def test_nem12(load):
    rows = nem12(("B1", 30, OUT[:48]), ("E1", 30, USE[:48]), ("E2", 30, MORE[:48]))
    assert_reads(load(rows), (USE + MORE)[:48])
    rows.insert(5, [400, 1, 2, "N", "", ""])
    assert_reads(load(rows, negative="keep"), [np.nan, np.nan, *(USE + MORE - OUT)[2:48]])


@pytest.mark.parametrize("values", [USE[:24], USE, np.array(["x"] * 48, object)])
def test_nem12_days_that_do_not_fit(load, values):
    with pytest.raises(InputError, match="line 3: this 300 record"):
        load(nem12(("E1", 30, values)))


def feed(*series):
    def entry(name, content, related=""):
        links = f'<link rel="self" href="{name}"/><link rel="related" href="{related}"/>'
        return f"<entry>{links}<content>{content}</content></entry>"

    types, blocks = (
        "",
        entry("z", "<LocalTimeParameters><tzOffset>-18000</tzOffset></LocalTimeParameters>"),
    )
    for n, (point, uom, flow, values) in enumerate(series):
        readings = "".join(
            "<IntervalReading><timePeriod><duration>1800</duration>"
            f"<start>{t.value // 10**9 + 18000}</start></timePeriod>"
            f"<value>{v * 1e6:.0f}</value></IntervalReading>"
            for t, v in zip(TIMES, values, strict=True)
        )
        blocks += entry(f"P/{point}", "<UsagePoint/>")
        blocks += entry(f"P/{point}/M/{n}/B", f"<IntervalBlock>{readings}</IntervalBlock>")
        types += entry(f"P/{point}/M/{n}", "<MeterReading/>", f"T/{n}")
        about = f"<uom>{uom}</uom><flowDirection>{flow}</flowDirection>"
        about += "<powerOfTenMultiplier>-3</powerOfTenMultiplier>"
        types = entry(f"T/{n}", f"<ReadingType>{about}</ReadingType>") + types
    return f'<feed xmlns="http://www.w3.org/2005/Atom">{blocks}{types}</feed>'


def test_green_button(load):
    text = feed((1, 72, 19, OUT), (1, 72, 1, USE), (2, 169, 1, MORE))
    assert_reads(load(text, "usage.xml"), USE)
    assert_reads(load(text, "usage.xml", negative="keep"), USE - OUT)


def test_xml_is_guarded(load, monkeypatch):
    text = feed((1, 72, 1, USE))
    with pytest.raises(InputError, match=r"usage\.xml.*DOCTYPE"):
        load('<!DOCTYPE feed [<!ENTITY a "aa">]>' + text, "usage.xml")
    with pytest.raises(InputError, match=r"Cannot read .*usage\.xml.*line 1"):
        load(text[:-9], "usage.xml")
    monkeypatch.setattr(green_button, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="over the limit"):
        load(text, "usage.xml")


@pytest.mark.skipif(not EXPORTS.exists(), reason="the sample files are not beside this checkout")
def test_sample_exports():
    for name, expected in json.loads((EXPORTS / "expected.json").read_text()).items():
        if "meters" in expected:
            readings = read_meters(EXPORTS / name)
            found = readings.summary() | {"first_kwh": readings.kwh[0, 0], "may_ask": True}
            assert {key: found[key] for key in expected} == pytest.approx(expected, abs=1e-3), name
