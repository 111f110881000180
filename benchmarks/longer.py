"""Had an attacker really stopped improving? Train it on for four times its patience.

python benchmarks/longer.py TASK DEFENSE [RUN]

RUN is that defense's folder from `leaderboard.py --keep`. Without one, it is attacked anew.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import marl_grid
from marl_grid.benchmarking.tasks import YOURS, Task
from marl_grid.evaluation.crossplay import Cell
from marl_grid.evaluation.statistics import percent
from marl_grid.plan.stored import StoredRun


def main(name, defense, run=None):
    task = Task(name)
    with TemporaryDirectory() as scratch:
        if not run:
            config = task.tree(task.defenses[defense], shipped=True, ranked=False)
            run = marl_grid.train(config, out=Path(scratch, "first"), quiet=True)
        stored = StoredRun(run)
        recipe = stored.config.adversaries[-1]
        steps, discount = 4 * recipe["patience"], recipe["learn"]["attacker"]["discount"]
        longer = {key: recipe[key] for key in recipe.keys() - {"search", "starts"}}
        longer |= {"name": "longer", "base": YOURS, "steps": steps, "patience": steps}
        longer["learn"] = {"attacker": {"start": "stopped", "discount": discount}}
        stages = [
            {"name": YOURS, "run": run},
            {"name": "stopped", "run": run, "run_stage": stored.stages(0)[-1]},
            longer,
        ]
        config = task.config | {"stages": stages, "adversaries": []}
        results = marl_grid.run(config, out=Path(scratch, "longer"), quiet=True).crossplay
    own = results.contest.names[YOURS]
    before, after = (
        results.utility[Cell(n, results.budgets[-1], own)] for n in ("stopped", "longer")
    )
    gain = percent(before - after, results.calm(own))
    print(f"{task.name}, {defense}: {steps:,} more steps add {gain.show(unit=' points')} of damage")


if __name__ == "__main__":
    main(*sys.argv[1:])
