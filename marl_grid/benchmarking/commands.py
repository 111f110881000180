"""`benchmark`: attack one defense as a task says, and rank it beside ours."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from marl_grid.benchmarking import REQUEST
from marl_grid.benchmarking.checking import compared, read_claim
from marl_grid.benchmarking.entries import RESULT, Entry, entry_of, shipped_entries
from marl_grid.benchmarking.leaderboard import Leaderboard
from marl_grid.benchmarking.page import write_report
from marl_grid.benchmarking.tasks import VICTIMS, YOURS, Task
from marl_grid.core.errors import InputError
from marl_grid.core.files import Saved, write_whole
from marl_grid.core.imports import opening, trusting
from marl_grid.core.keys import steady_digests
from marl_grid.core.settings import user_path
from marl_grid.evaluation.contest import NONE
from marl_grid.plan.experiment import Experiment
from marl_grid.plan.loading import configure, override_keys
from marl_grid.plan.stored import is_run
from marl_grid.report.pages import REPORT
from marl_grid.runs import commands
from marl_grid.runs.commands import Location
from marl_grid.runs.display import Display
from marl_grid.runs.evaluate import Result
from marl_grid.runs.folder import VERDICT, dated_folder, empty_folder, locked
from marl_grid.runs.interrupts import advising
from marl_grid.runs.resources import check_machine, cluster_address
from marl_grid.runs.resuming import FREE

_RUN = "run"  # in a benchmark's folder


class Request(Saved):
    task: str
    task_key: str
    quick: bool
    overridden: list[str]  # keys of the task. Their values may be paths, which aren't passed on.
    oracle: bool
    operator: list[str]  # its settings that the task doesn't leave to a defense
    claim: Entry | None  # an entry that is being checked

    @property
    def unofficial(self) -> list[str]:
        reasons = ["it is a quick one, on the first seed only"] * self.quick
        reasons += [f"it overrides {', '.join(self.overridden)}"] * bool(self.overridden)
        reasons += [f"the task fixes {key}" for key in self.operator]
        return reasons + ["an oracle plays, which sees what no defender can"] * self.oracle


@dataclass(frozen=True)
class Benchmark:
    folder: Path
    verdict: pd.DataFrame  # the rows of verdict.csv
    findings: list[str]
    official: bool


def benchmark(
    task: str | Path,
    overrides: Sequence[str] = (),
    *,
    filters: Sequence[Any] = (),
    policies: Mapping[str, Any] = {},
    stages: Sequence[dict[str, Any]] = (),
    quick: bool = False,
    out: Location | None = None,
    address: str | None = None,
    quiet: bool = False,
    trust: bool = False,
) -> Benchmark:
    """Rank these filters, and these policies by role, as the defense `yours`.

    A defense that needs training is given as `stages`, the last named `yours`. `task` may be a
    result file, whose entry is then made again and compared.
    """
    keys, claim = override_keys(overrides), None
    if str(task).endswith(".json"):
        if filters or policies or stages or set(keys) - set(FREE):
            raise InputError(f"{task}: is checked as it is, so it takes no defense or setting")
        claim = read_claim(user_path(task))
        stages = claim.stages
    elif stages and (filters or policies):
        raise InputError(f"with stages, put filters and players into the stage {YOURS}")
    chosen, display = Task(claim.task if claim else str(task)), Display(quiet)
    ours = shipped_entries(chosen)
    folder = empty_folder(out or dated_folder(f"benchmark-{chosen.name}"), make=False)
    if not (filters or policies or stages or keys):
        return _publish(empty_folder(folder), chosen, ours, None, [], display)
    overridden = [k for k in keys if k not in FREE and not f"{k}.".startswith(f"stages.{YOURS}.")]
    # Victims that were trained in another environment would flatter any defense that retrains.
    retrained = any(key.startswith(("env", "seed", "stages")) for key in overridden)
    tree = chosen.tree(
        stages or [_yours(chosen, filters, policies)], not retrained, bool(overridden)
    )
    tree["seed"] = tree["seed"][: 1 if quick else None]
    config = configure(tree, overrides, chosen.name)
    if config.sweep or YOURS not in (s.name for s in config.stages):
        raise InputError(f"a benchmark needs one defense, in a stage named {YOURS}, and no sweep")
    with (
        trusting(trust, *([] if claim else [config.model_dump_json()])),
        opening(user_path(task)) if claim else nullcontext(),
        steady_digests(),
    ):
        check_machine([config], cluster_address(address))
        experiment = Experiment(config)
        plan, attacker = experiment.plans[0], chosen.simulation.threat.attacker
        if not any(setup.recipe.seeded_as for setup in plan.setups.values()):
            raise InputError(f"a benchmark needs adversaries, and a ranked defense named {YOURS}")
        oracle = any(
            getattr(seat, "oracle", False)
            for draft in plan.drafts.values()
            for role, seat in draft.players.items()
            if role != attacker
        )
        set_too = sorted(plan.drafts[YOURS].operator.keys() - set(chosen.operator))
        request = Request(
            task=chosen.name,
            task_key=chosen.key,
            quick=quick,
            overridden=overridden,
            oracle=oracle,
            operator=set_too,
            claim=claim,
        )
        with locked(empty_folder(folder)):
            request.write(folder / REQUEST)
        return _finish(
            folder,
            display,
            lambda bars: commands.begin(experiment, folder / _RUN, address, bars, True),
        )


def go_on(
    folder: Path,
    overrides: Sequence[str] = (),
    *,
    address: str | None = None,
    quiet: bool = False,
    trust: bool = False,
) -> Benchmark:
    """Finish a benchmark that was stopped."""
    for key in set(override_keys(overrides)) - set(FREE):
        raise InputError(f"{key}: a benchmark that has begun can change only {', '.join(FREE)}")
    if not is_run(folder / _RUN):
        raise InputError(f"{folder}: was stopped before it began. Start again, in a new folder.")
    return _finish(
        folder,
        Display(quiet),
        lambda bars: commands.go_on(folder / _RUN, overrides, address, bars, trust),
    )


def _yours(task: Task, filters: Sequence[Any], policies: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(filters, list | tuple) or not isinstance(policies, Mapping):
        raise InputError("filters should be a list, and policies a dict from roles to policies")
    stage = {"name": YOURS, "base": VICTIMS, "filters": list(filters), "players": dict(policies)}
    return stage | ({"attack": task.examples} if filters else {})


def _finish(
    folder: Path, display: Display, attack: Callable[[Display], Result | None]
) -> Benchmark:
    request, bars = Request.read(folder / REQUEST), Display(display.quiet, results=False)
    if (task := Task(request.task)).key != request.task_key:
        raise InputError(f"{folder}: began with another {task.name} than this installation has")
    advice = f"Go on with: marl-grid resume {shlex.quote(str(folder))} --trust"
    with locked(folder, lambda: advice):
        with advising(advice):
            result = attack(bars)
        assert result
        own = entry_of(task, result, YOURS, YOURS, request.unofficial)
        own.write(folder / RESULT)
        notes = [f"This result is unofficial: {reason}." for reason in own.unofficial]
        if request.overridden:
            ours = [entry_of(task, result, VICTIMS, NONE, request.unofficial)]
            notes.append(
                "Our defenses were measured without these overrides, so yours is ranked only "
                "beside no defense, which was attacked again."
            )
        else:
            ours = [
                one.on_seeds([seed.seed for seed in own.seeds]) for one in shipped_entries(task)
            ]
        found = _publish(folder, task, ours, own, [*notes, *own.warnings], display)
    if request.claim:
        display.say(compared(request.claim, own, request.quick))
    return found


def _publish(
    folder: Path,
    task: Task,
    ours: list[Entry],
    own: Entry | None,
    notes: list[str],
    display: Display,
) -> Benchmark:
    board = Leaderboard([*ours, *filter(None, [own])], task.simulation.threat)
    findings = [*(board.summary(own) if own else ["These are our own defenses."]), *notes]
    verdict = board.verdict()
    write_whole(folder / VERDICT, verdict.to_csv(index=False))
    write_report(folder, task, board, own, findings)
    display.say("", f"Benchmark {task.name}", "", *(f"- {line}" for line in findings), "")
    display.table(board.table())
    display.say(f"Report: {folder / REPORT}", *[f"Result file: {folder / RESULT}"] * bool(own))
    return Benchmark(folder, verdict, findings, not (own and own.unofficial))
