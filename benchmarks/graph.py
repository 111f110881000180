"""A config's total work and longest path, and the time that they predict on more cores.

    python benchmarks/graph.py CONFIG [KEY=VALUE]...

With parallel=1 its tasks are timed on one core. What they don't account for, such as imports and
the report, counts as work that no second core can share.
"""

import heapq
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd


def makespan(tasks, cores):
    """As the scheduler would run them: stages by their longest remaining path, and then games."""
    path = {}
    for task in reversed(tasks):
        later = (path[other.Index] for other in tasks if task.task in other.needs)
        path[task.Index] = task.seconds + max(later, default=0)
    needed = {name for task in tasks for name in task.needs}
    waiting = sorted(tasks, key=lambda task: -path[task.Index] if task.task in needed else 0)
    now, running, done = 0.0, [], set()
    while waiting or running:
        for task in [task for task in waiting if task.needs <= done][: cores - len(running)]:
            waiting.remove(task)
            heapq.heappush(running, (now + task.seconds, task.task))
        now, name = heapq.heappop(running)
        done.add(name)
    return now


def run(*words, python=sys.executable):
    """Seconds from the command to the report, and the tasks' timings if it keeps any."""
    with tempfile.TemporaryDirectory() as out:
        command = [Path(python).with_name("marl-grid"), "run", *words, "--out", out]
        start = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        seconds, file = time.perf_counter() - start, Path(out, "timings.csv")
        return seconds, pd.read_csv(file, keep_default_na=False) if file.exists() else None


def prediction(seconds, rows):
    rows = rows.sort_values("ended").assign(seconds=lambda own: own.ended - own.began)
    # A stage that several trials share is listed under the first of them.
    listed, first = set(zip(rows.trial, rows.task, strict=True)), rows.groupby("task").trial.min()
    rows["needs"] = [
        {
            (trial if (trial, name) in listed else first[name], name)
            for name in names.split(";")
            if name
        }
        for trial, names in zip(rows.trial, rows.needs, strict=True)
    ]
    rows["task"] = list(zip(rows.trial, rows.task, strict=True))
    tasks, serial = list(rows.itertuples()), seconds - (rows.ended.max() - rows.began.min())
    times = (f"{serial + makespan(tasks, cores):.0f} s on {cores}" for cores in (2, 16, 256))
    return (
        f"work {rows.seconds.sum():.0f} s, longest path {makespan(tasks, len(tasks)):.0f} s, "
        f"serial {serial:.0f} s. Predicted: {', '.join(times)} cores"
    )


if __name__ == "__main__":
    seconds, rows = run(*sys.argv[1:])
    print(f"{' '.join(sys.argv[1:])}: took {seconds:.1f} s; {prediction(seconds, rows)}")
