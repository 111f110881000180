"""A finished run's total work and longest path, and the time that they predict on more cores.

    marl-grid run market --out DIR
    python benchmarks/graph.py DIR SECONDS

SECONDS is how long the command took. What its tasks don't account for, such as imports and the
report, counts as work that no second core can share. The run must have one trial.
"""

import heapq
import sys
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


def main(folder, seconds):
    rows = pd.read_csv(Path(folder, "timings.csv"), keep_default_na=False).sort_values("ended")
    rows["seconds"] = rows.ended - rows.began
    rows["needs"] = [set(filter(None, names.split(";"))) for names in rows.needs]
    tasks, serial = list(rows.itertuples()), float(seconds) - (rows.ended.max() - rows.began.min())
    longest = makespan(tasks, len(tasks))
    print(f"Work {rows.seconds.sum():.0f} s, longest path {longest:.0f} s, serial {serial:.0f} s")
    for cores in (1, 2, 16, 256):
        print(f"Predicted on {cores} cores: {serial + makespan(tasks, cores):.0f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
