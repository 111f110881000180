"""Seconds and peak memory to read meter files: `read_meters` against `pandas.read_csv`.

python benchmarks/reading.py [MILLIONS]

The long file has 50 million readings (1.9 GB) unless MILLIONS says otherwise. The wide one is as
large as SGCC's. Both are written to a temporary folder, and each reader runs in its own process.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

HALF_HOURS = 20_000  # of each meter in the long file
PLAIN = pyarrow.csv.WriteOptions(quoting_style="none")

READERS = {
    "read_meters": "import marl_grid.data.meters as m; total = m.read_meters(path).tally.total_kwh",
    "pandas.read_csv": (
        "import pandas as pd; table = pd.read_csv(path, parse_dates=dates); "
        "total = table.select_dtypes('float').sum().sum()"
    ),
}
# A child's ru_maxrss starts at its parent's, so Linux's own high-water mark is read instead.
REPORT = (
    "import json, re, time; status = open('/proc/self/status').read(); "
    r"peak = int(re.search(r'VmHWM:\s*(\d+)', status)[1]) * 1024; "
    "print(json.dumps([total, time.process_time(), peak]))"
)


def write_long(path, readings):
    rng = np.random.default_rng(0)
    stamps = np.datetime64("2013-01-01T00:00:00") + np.arange(HALF_HOURS) * 1800
    schema = pa.schema({"meter": pa.string(), "timestamp": pa.string(), "kWh": pa.float64()})
    texts = pa.array(stamps).cast(pa.string())
    with pyarrow.csv.CSVWriter(path, schema, write_options=PLAIN) as writer:
        for meter in range(readings // HALF_HOURS):
            kwh = rng.gamma(2, 0.15, HALF_HOURS).round(3)
            writer.write(
                pa.table([pa.repeat(f"MAC{meter:06}", HALF_HOURS), texts, kwh], schema=schema)
            )


def write_wide(path, meters=42_372, days=1_034):
    rng = np.random.default_rng(0)
    columns = {"CONS_NO": [f"C{meter:031X}" for meter in range(meters)]}
    columns["FLAG"] = (rng.random(meters) < 0.085).astype(int)
    for day in np.datetime64("2014-01-01") + np.arange(days):
        kwh = rng.gamma(2, 4, meters).round(2)
        columns[str(day)] = pa.array(kwh, mask=rng.random(meters) < 0.25)
    pyarrow.csv.write_csv(pa.table(columns), path, PLAIN)


def compare(title, path, dates):
    print(f"{title}, {path.stat().st_size / 1e6:,.0f} MB")
    totals = []
    for name, code in READERS.items():
        program = f"path, dates = {str(path)!r}, {dates!r}; {code}; {REPORT}"
        start = time.perf_counter()
        total, cpu, peak = json.loads(subprocess.check_output([sys.executable, "-c", program]))
        seconds = time.perf_counter() - start
        print(f"  {name:16} {seconds:6.1f} s {cpu:6.1f} s of CPU {peak / 1e9:6.2f} GB")
        totals.append(total)
    np.testing.assert_allclose(*totals, rtol=1e-9, err_msg="The readers' totals differ.")


if __name__ == "__main__":
    readings = int(float(sys.argv[1]) * 1e6) if sys.argv[1:] else 50_000_000
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "readings.csv"
        write_long(path, readings)
        compare(f"Long: {readings:,} readings", path, ["timestamp"])
        write_wide(path)
        compare("Wide: 42,372 meters by 1,034 days", path, False)
