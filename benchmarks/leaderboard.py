"""Rebuild what the benchmark ships, and write docs/leaderboard.md from the result files.

python benchmarks/leaderboard.py                        the page alone
python benchmarks/leaderboard.py --rebuild              also all victims and results
python benchmarks/leaderboard.py --rebuild market       also those of one task
python benchmarks/leaderboard.py --missing              also the results that aren't there yet
"""

import argparse
import shutil
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import marl_grid
from marl_grid.benchmarking.entries import entry_of, shipped_entries
from marl_grid.benchmarking.leaderboard import Leaderboard
from marl_grid.benchmarking.tasks import YOURS, Task, task_names

PAGE = Path(__file__).parent.parent / "docs/leaderboard.md"
HEAD = """# Leaderboard

Each defense met the [standard suite](arena.md#the-standard-suite), trained against it on three
seeds. Ranges are 95% intervals. [Benchmark](benchmark.md) explains the columns, and how to join.
`python benchmarks/leaderboard.py` writes this page from the result files.
"""


def build(task, scratch):
    if task.trains_victims and not task.victims.exists():
        run = marl_grid.train(task.config | {"adversaries": []}, out=scratch / "victims")
        shutil.copytree(run / "policies", task.victims / "policies")
        shutil.copy(run / "run.json", task.victims)
    task.results.mkdir(exist_ok=True)
    for name, stages in task.defenses.items():
        if not (file := task.results / f"{name}.json").exists():
            start = time.perf_counter()
            config = task.tree(stages, shipped=True, ranked=False)
            result = marl_grid.run(config, out=scratch / name, quiet=True)
            entry_of(task, result, YOURS, name, unofficial=[]).write(file)
            print(f"{task.name} {name}: {time.perf_counter() - start:.0f} s", flush=True)


def page():
    parts = [HEAD]
    for task in map(Task, task_names()):
        entries = shipped_entries(task)
        title, header, rows = Leaderboard(entries, task.simulation.threat).table()
        lines = [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)]
        parts.append(f"## {task.name}\n\n{task.about}\n\n{title}.\n\n" + "\n".join(lines) + "\n")
        parts += [f"- `{entry.name}`: {line}\n" for entry in entries for line in entry.warnings]
    return "\n".join(parts)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("tasks", nargs="*", default=task_names())
    parser.add_argument("--rebuild", action="store_true")
    parser.add_argument("--missing", action="store_true")
    parser.add_argument("--keep", type=Path, help="a folder to keep the runs in")
    arguments = parser.parse_args()
    for task in map(Task, arguments.tasks if arguments.rebuild or arguments.missing else []):
        if arguments.rebuild:
            shutil.rmtree(task.victims, ignore_errors=True)
            for name in task.defenses:  # other people's entries stay
                (task.results / f"{name}.json").unlink(missing_ok=True)
        with TemporaryDirectory() as scratch:
            build(task, (arguments.keep or Path(scratch)) / task.name)
    PAGE.write_text(page(), encoding="utf-8")


if __name__ == "__main__":
    main()
