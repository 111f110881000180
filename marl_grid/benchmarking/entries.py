"""An entry's result file: what was attacked, under which keys, and how each episode went."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, BaseModel, model_validator

from marl_grid.benchmarking.tasks import VICTIMS, Task
from marl_grid.core.arrays import Floats
from marl_grid.core.errors import InputError
from marl_grid.core.files import Damaged, Saved
from marl_grid.core.keys import file_digests, key_of, without_paths
from marl_grid.evaluation.contest import NONE, WORST
from marl_grid.evaluation.crossplay import Cell
from marl_grid.evaluation.ranking import payer
from marl_grid.evaluation.statistics import Estimate
from marl_grid.plan.stored import StoredRun
from marl_grid.runs.evaluate import Result

RESULT = "result.json"
# A number for each test episode, with spaces between, so that a file keeps to a few lines.
type Numbers = Annotated[str, AfterValidator(lambda text: _numbers(text) is not None and text)]


class Seed(BaseModel):
    seed: int
    worst_attack: str
    calm: Numbers  # what is at stake, when nobody attacks
    attacked: Numbers  # likewise, under the worst attack
    utility: Numbers  # of whoever pays for the defense, when nobody attacks
    attackers_loss: Numbers


class AttackRow(BaseModel):
    name: str
    kind: Literal["learned", "searched", "untrained"]
    damage_percent: Estimate
    attackers_loss: Estimate
    lead_percent: Estimate | None  # of a learned one, over the best untrained one with its means


class Entry(Saved):
    name: str
    task: str
    task_key: str
    unofficial: list[str]  # the reasons. An official entry has none.
    stages: list[dict[str, Any]]  # the defense, as in a config
    keys: dict[str, str]  # TRIAL/STAGE -> its key
    code: dict[str, str]  # import path -> digest
    versions: dict[str, str]
    attacks: list[AttackRow]
    warnings: list[str]
    seeds: list[Seed]
    digest: str = ""  # of all the rest

    @model_validator(mode="after")
    def _whole(self) -> Self:
        parts = ("calm", "attacked", "utility", "attackers_loss")
        if len({len(getattr(seed, part).split()) for seed in self.seeds for part in parts}) != 1:
            raise ValueError("needs seeds that all have the same episodes")
        return self

    @classmethod
    def read(cls, path: Path) -> Self:
        if (entry := super().read(path)).digest != entry.sealed().digest:
            raise Damaged(f"{path}: isn't as the benchmark wrote it. Only its name may be edited.")
        return entry

    def sealed(self) -> Self:
        content = self.model_dump(mode="json", exclude={"digest", "name"})
        return self.model_copy(update={"digest": key_of(content)})

    def episodes(self, part: str) -> Floats:
        """(seeds, episodes)"""
        return np.array([_numbers(getattr(seed, part)) for seed in self.seeds])

    def on_seeds(self, seeds: list[int]) -> Self:
        return self.model_copy(update={"seeds": [own for own in self.seeds if own.seed in seeds]})


def shipped_entries(task: Task) -> list[Entry]:
    entries = {file: Entry.read(file) for file in sorted(task.results.glob("*.json"))}
    for file, entry in entries.items():
        if entry.task_key != task.key or entry.unofficial:
            raise Damaged(f"{file}: is no official result of {task.name} as it is now")
    if NONE not in (entry.name for entry in entries.values()):
        raise Damaged(f"{task.results}: has no result for the undefended system")
    return list(entries.values())


def entry_of(task: Task, result: Result, stage: str, name: str, unofficial: list[str]) -> Entry:
    """How the defense of one of a run's stages fared."""
    run, results = StoredRun(result.folder), result.crossplay
    contest, budget, threat = results.contest, results.budgets[-1], results.simulation.threat
    defense = contest.names[stage]
    if not contest.adapted(defense):
        raise InputError(f"no attacker was trained against {name}, so it can't be ranked")
    worst, utility = Cell(WORST, budget, defense), results.calm_metrics[defense]
    parts = {
        "calm": results.calm(defense),
        "attacked": results.utility[worst],
        "utility": utility[payer(results), "utility"].total,
        "attackers_loss": results.attack_cost[worst],
    }

    def plain(attack: str) -> str:
        if contest.attacks[attack].adapted_to not in (None, defense):
            return f"{attack} (trained against another defense)"
        return attack.replace(f"_vs_{contest.stages[defense]}", "")

    seeds = [
        Seed(
            seed=trial.seed,
            worst_attack=plain(attack),
            **{n: _text(p[place]) for n, p in parts.items()},
        )
        for place, (trial, attack) in enumerate(
            zip(run.trials, results.worst_by_seed[defense], strict=True)
        )
    ]
    rows = [
        AttackRow(
            name=plain(attack),
            kind="learned"
            if entrant.learned
            else "searched"
            if entrant.adapted_to
            else "untrained",
            damage_percent=results.damage(cell),
            attackers_loss=results.figures[cell][str(threat.attacker), "damage"],
            lead_percent=results.figures[cell].get((threat.victim, "lead_percent")),
        )
        for attack, entrant in contest.attacks.items()
        if (cell := Cell(attack, budget, defense)) in results.utility
    ]
    own = [s for s in run.config.stages if s.name != VICTIMS and stage != VICTIMS]
    stages = [s.model_dump(mode="json", exclude_defaults=True) for s in own]
    return Entry(
        name=name,
        task=task.name,
        task_key=task.key,
        unofficial=unofficial,
        stages=without_paths(stages, file_digests(stages)),
        keys={node: keys[0] for node, keys in run.record.keys.items()},
        code=run.record.code,
        versions=run.record.versions,
        attacks=rows,
        warnings=[line for line in result.findings if line.startswith("Warning: ")],
        seeds=seeds,
    ).sealed()


def _text(values: Floats) -> str:
    return " ".join(f"{value:.6g}" for value in values)


def _numbers(text: str) -> Floats:
    return np.array(text.split(), float)
