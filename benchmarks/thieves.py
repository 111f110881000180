"""`detect` on real homes with injected theft and honest changes, behind simulated feeders.

    python benchmarks/thieves.py quality LONDON_CSV FEEDER_JSON [--days N] [--noise 3]
    python benchmarks/thieves.py speed LONDON_CSV FEEDER_JSON HOMES

Ids split the homes: 110 for tuning the clues, and 150 others that the figures are taken on.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from scipy.stats import t

import marl_grid
from marl_grid.core.draws import derive
from marl_grid.envs.meters.changes import CHANGES

FEEDER_SIZE, TUNING = 50, 110
CHANGED, WRONG_FEEDER, THIEVES = 0.05, 0.02, 0.05  # shares of homes; the first for each change
FORGERS = 1 / 3  # of thieves, who also forge their voltage
KINDS = "scale", "offset", "cap", "window", "jitter", "replay", "zero", "bypass", "neighbour"


def london(path):
    readings = marl_grid.read_meters(path)
    days = np.unique(readings.day)
    kwh = np.full((len(readings.ids), len(days), 48), np.nan, np.float32)
    kwh[readings.meter, np.searchsorted(days, readings.day)] = readings.kwh
    return kwh[np.argsort([derive("thieves", name) for name in readings.ids])], days


def forged(kind, own, other, rng):
    """The true use and the report."""
    keep = rng.uniform(0.2, 0.7)
    match kind:
        case "scale" | "neighbour":
            return own, keep * own
        case "offset":
            return own, np.maximum(own - (1 - keep) * own.mean(), 0)
        case "cap":
            return own, np.minimum(own, np.quantile(own, keep))
        case "window":
            return own, own * ((np.arange(48) - rng.integers(48)) % 48 < 48 * keep)
        case "jitter":
            return own, own * rng.uniform(0.1, 0.8, own.shape)
        case "replay":
            low = np.argsort(own.sum(axis=1))[: max(3, len(own) // 5)]
            return own, own[rng.choice(low, len(own))]
        case "zero":
            return own, 0 * own
        case "bypass":  # another home's whole load, on top of an honest report
            return own + np.roll(other, 7, axis=0), own


def world(homes, days, feeder, rng, thieves, noise=1):
    count = len(homes) // FEEDER_SIZE * FEEDER_SIZE
    homes = homes[rng.permutation(len(homes))[:count]]
    gaps = np.isnan(homes)
    true = np.where(gaps, np.nanmean(homes, axis=(1, 2), keepdims=True), homes)
    truth = pd.DataFrame({"kind": "", "start": 0, "kwh": 0.0, "change": ""}, range(count))
    for name, change in CHANGES.items():
        for home in rng.choice(count, round(CHANGED * count), replace=False):
            true[home] = change(true[home], days, rng)
            truth.loc[home, "change"] += f"{name} "
    told, on = true.copy(), np.arange(count) // FEEDER_SIZE
    # A thief needs something to steal.
    able = np.flatnonzero((true.sum(axis=2).mean(axis=1) > 2) & ~truth.change.str.contains("moved"))
    chosen, kinds = rng.choice(able, round(thieves * count), replace=False), rng.permutation(KINDS)
    for n, home in enumerate(chosen):
        kind, since = kinds[n % len(kinds)], n % 2 * int(len(days) * rng.uniform(0.25, 0.8))
        pair = forged(kind, true[home].copy(), true[rng.choice(able)], rng)
        true[home, since:], told[home, since:] = (part[since:] for part in pair)
        hidden = true[home] - told[home]
        truth.loc[home, ["kind", "start", "kwh"]] = kind, since, hidden.sum()
        if kind == "neighbour":
            told[rng.choice(np.setdiff1d(np.flatnonzero(on == on[home]), chosen))] += hidden
    supplied, volts = [], []
    forges = np.isin(np.arange(count), chosen) & (rng.random(count) < FORGERS)
    for own in np.split(np.arange(count), count // FEEDER_SIZE):
        street = true[own]
        kw = np.zeros((street[0].size, feeder.homes))
        places = rng.permutation(feeder.homes)[:FEEDER_SIZE]
        kw[:, places] = 2 * street.reshape(FEEDER_SIZE, -1).T
        reactive = rng.uniform(0.1, 0.45, feeder.homes) + rng.normal(0, 0.1, kw.shape)
        level, source = feeder.voltages(kw, kw * reactive), feeder.voltages(0 * kw[0])
        # Losses in the cables, and 3% more in the meters and the transformer.
        supply = (kw * source / level).sum(axis=1) / 2 * 1.03
        supplied.append(supply * rng.normal(1, 0.01 * noise, supply.shape))
        if len(liars := places[forges[own]]):  # they show what they would see if reports were true
            kw[:, places] = 2 * told[own].reshape(FEEDER_SIZE, -1).T
            level[:, liars] = feeder.voltages(kw, kw * reactive)[:, liars]
        level = 230 * level[:, places] * rng.normal(1, 0.005, (len(kw), 1))
        level *= rng.normal(1, 0.002, FEEDER_SIZE)
        volts.append((level + rng.normal(0, 0.1 * noise, level.shape)).T.astype(np.float32))
    listed, streets = on.copy(), count // FEEDER_SIZE
    for home in rng.choice(count, round(WRONG_FEEDER * count) * (streets > 1), replace=False):
        listed[home] = (on[home] + rng.integers(1, streets)) % streets
        truth.loc[home, "change"] += "wrong_feeder"
    told[gaps] = np.nan
    return truth, told, np.array(supplied), np.concatenate(volts), listed


def write(folder, days, told, supplied, volts, listed, first=0):
    """A row a day, appended to the folder's files. Returns `detect`'s arguments."""
    hours = [f"{n // 2:02}:{n % 2 * 30:02}" for n in range(48)]
    tables = {"map": pa.table({"meter": first + np.arange(len(listed)), "feeder": first + listed})}
    parts = ("meters", told, 3), ("feeders", supplied, 3), ("volts", volts, 1)
    for name, values, digits in parts:
        ids = {"meter": first + np.arange(len(values)).repeat(len(days))}
        columns = values.reshape(-1, 48).astype(float).round(digits).T
        cells = {h: pa.array(c, from_pandas=True) for h, c in zip(hours, columns, strict=True)}
        tables[name] = pa.table(ids | {"date": np.tile(days, len(values))} | cells)
    for name, table in tables.items():
        with Path(folder, f"{name}.csv").open("ab") as file:
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=not first))
    feeders = {"feeders": Path(folder, "map.csv"), "feeder_readings": Path(folder, "feeders.csv")}
    return {
        "readings": {},
        "feeders": feeders,
        "voltages": feeders | {"voltages": Path(folder, "volts.csv")},
    }


def fall_against_peers(told):
    """The control: each home's largest lasting fall, as a share of the median home's use."""
    daily = pd.DataFrame(told.mean(axis=2).T)
    share = daily.div(daily.median(axis=1), axis=0)
    before, after = share.expanding(7).mean().shift(), share[::-1].expanding(7).mean()[::-1]
    return (1 - after / (before + 1e-9)).max().fillna(0).to_numpy()


def quality(homes, days, feeder, options):
    homes, rows, details = homes[:TUNING] if options.homes == "tuning" else homes[TUNING:], [], []
    for draw in range(options.draws):
        rng = np.random.default_rng([draw, options.homes == "tuning"])
        start = rng.integers(len(days) - options.days + 1)
        period = slice(start, start + options.days)
        usable = homes[np.isfinite(homes[:, period]).any(axis=(1, 2)), period]
        for share in (0, THIEVES):
            truth, *parts = world(usable, days[period], feeder, rng, share, options.noise)
            thief = (truth.kind != "").to_numpy()
            if share:
                top = np.argsort(-fall_against_peers(parts[0]))[: thief.sum()]
                rows.append((draw, "fall against peers", "precision", thief[top].mean()))
            with tempfile.TemporaryDirectory() as folder:
                for evidence, more in write(folder, days[period], *parts).items():
                    table = marl_grid.detect(Path(folder, "meters.csv"), **more).table
                    table = table.set_index(table.meter.astype(int)).join(truth)
                    table["top"] = np.arange(len(table)) < thief.sum()
                    details.append(table.assign(draw=draw, evidence=evidence, theft=share))
                    rows += [(draw, evidence, *pair) for pair in figures(table, share).items()]
    found = pd.DataFrame(rows, columns=["draw", "evidence", "figure", "value"])
    found = found.groupby(["figure", "evidence"], sort=False).value.agg(["mean", "sem", "count"])
    found["95% interval, ±"] = found.pop("sem") * t.ppf(0.975, found.pop("count") - 1)
    print(found.sort_index(level=0, sort_remaining=False).round(3))
    details = pd.concat(details, ignore_index=True)
    own = details[details.kind != ""]
    error, marked = (own.missing_kwh.fillna(0) / own.kwh - 1).abs(), own.inspect
    within = own.kwh.between(own.missing_kwh_low, own.missing_kwh_high)
    energy = {
        "median error, thieves marked": error[marked].groupby(own.evidence[marked].values).median(),
        "median error, all thieves": error.groupby(own.evidence.values).median(),
        "within the range, thieves marked": within[marked]
        .groupby(own.evidence[marked].values)
        .mean(),
    }
    print(f"\nMissing energy, over all draws\n{pd.DataFrame(energy).round(2).to_string()}")
    print("\nShare of each kind of thief among the first visits")
    print(own.pivot_table("top", "kind", "evidence", sort=False).round(2))
    if options.details:
        details.to_csv(options.details)


def figures(table, theft):
    thief = table.kind != ""
    if not theft:
        return {"marked, with no theft": table.inspect.mean()}
    own = table[thief]
    return {
        "precision": thief[table.top].mean(),
        "thieves marked": own.inspect.mean(),
        "honest homes marked": table.inspect[~thief].mean(),
    }


def speed(homes, days, feeder, count):
    """Homes are used again where there are too few, a week later each time."""
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        for first in range(0, count, 250):
            own = np.roll(homes[: min(250, count - first)], first // 250 * 7, axis=1)
            kinds = write(folder, days, *world(own, days, feeder, rng, THIEVES)[1:], first)
        for evidence, more in kinds.items():
            words = [Path(sys.executable).with_name("marl-grid"), "detect", "meters.csv"]
            words += [f"--{name.replace('_', '-')}={path}" for name, path in more.items()]
            start = time.perf_counter()
            subprocess.run(
                [*words, f"--out={evidence}-out.csv"],
                cwd=folder,
                check=True,
                stdout=subprocess.DEVNULL,
            )
            peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
            print(
                f"{count:,} homes, {evidence}: {time.perf_counter() - start:.1f} s, {peak:.1f} GB",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["quality", "speed"])
    parser.add_argument("london")
    parser.add_argument("feeder")
    parser.add_argument("count", nargs="?", type=int, default=200)
    parser.add_argument("--homes", choices=["tuning", "test"], default="test")
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--noise", type=float, default=1, help="times 1%% and 0.1 V")
    parser.add_argument("--details", help="a CSV file for every meter's row")
    options = parser.parse_args()
    given = *london(options.london), marl_grid.read_feeder(options.feeder)
    if options.what == "quality":
        quality(*given, options)
    else:
        speed(*given, options.count)
