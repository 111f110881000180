"""What the benchmarks share."""

import tempfile
import time
from pathlib import Path
from statistics import median

import marl_grid
from marl_grid.plan.loading import dump_config, load_config


def run_part(preset, stages, attacks, overrides=(), out=None, attacked=None):
    """The rows of results.csv for these of its stages and attacks."""
    config = load_config(preset, overrides)
    config.stages = [stage for stage in config.stages if stage.name in stages]
    config.adversaries = [own | {"against": [attacked]} for own in config.adversaries if attacked]
    config.attacks = {name: config.attacks[name] for name in attacks}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "part.yaml")
        path.write_text(dump_config(config))
        return marl_grid.run(path, out=out or Path(folder, "run"), quiet=True).table


def figure(table, **keys):
    """The one row with these values."""
    (row,) = table.loc[(table[list(keys)] == list(keys.values())).all(axis=1)].itertuples()
    return row


def show(row, digits=1):
    return f"{row.value:.{digits}f} ({row.low:.{digits}f} to {row.high:.{digits}f})"


def timed(work):
    work()
    times = []
    for _ in range(5):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return median(times)
