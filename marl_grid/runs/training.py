"""Training an experiment into its folder. Only this process writes there."""

import traceback
from collections import Counter
from contextlib import closing
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from marl_grid.core.errors import InputError, LearnerLost, TrainingError, short_of_memory
from marl_grid.core.files import write_json, write_whole
from marl_grid.evaluation.league import PAYOFFS, ROUNDS
from marl_grid.plan.experiment import Experiment, Ticket
from marl_grid.plan.graph import PayoffNode, StageNode, SummaryNode
from marl_grid.plan.stored import StoredRun
from marl_grid.policies.storage import is_saved, stage_folder, write_packed
from marl_grid.runs.checkpoints import Checkpoint, Checkpoints
from marl_grid.runs.display import Display
from marl_grid.runs.folder import Check
from marl_grid.runs.interrupts import Stop
from marl_grid.runs.progress import Progress, ProgressLog
from marl_grid.runs.resources import Workplace, needs_of
from marl_grid.runs.scheduler import Retrying, schedule
from marl_grid.runs.work import Learning, Task, perform
from marl_grid.training.pools import Done, Failed, Needs


class Training:
    """All that the folder doesn't hold yet."""

    def __init__(
        self, experiment: Experiment, run: StoredRun, display: Display, stop: Stop
    ) -> None:
        self.experiment, self.run, self.display, self.stop = experiment, run, display, stop
        self.nodes, self.alone = experiment.nodes, len(experiment.trials) == 1
        self.log = ProgressLog(run.folder, self.nodes, self.alone)
        self.todo = self._missing()
        self.costs = {ticket: self._steps(ticket) or 1 for ticket in self.todo}
        self.failures: dict[int, str] = {}  # by trial
        self._results: dict[Ticket, Any] = {}
        self._without_learners: set[Ticket] = set()
        self._done, self._totals = dict[int, dict[Ticket, int]](), Counter[int]()
        for (trial, _), cost in self.costs.items():
            self._totals[trial] += cost

    def finish(self, place: Workplace, check_folder: Check) -> None:
        """Among several trials, one that fails is noted in `failures`, and the others go on."""
        if not self.todo:
            return
        if any(map(self._steps, self.todo)):  # once, and not in each worker
            import_module("marl_grid.training.algorithm")
        pool = place.training(partial(perform, self.nodes), self._needs)
        events = schedule(pool, self.todo, self._task, self.costs, self.stop.requested)
        with closing(events):
            for ticket, news in events:
                check_folder()
                self._hear(ticket, news)
                if self.stop.requested() and not self.stop.unsaved:
                    break
        self.log.rewrite()
        if self.stop.requested():
            raise KeyboardInterrupt

    def _missing(self) -> dict[Ticket, list[Ticket]]:
        """Each node that is left, with those of its inputs that are left too."""
        wanted = set[Ticket]()
        for ticket, node in reversed(self.nodes.items()):
            if isinstance(node, PayoffNode):  # it isn't stored, and only others need it
                missing = ticket in wanted
            elif isinstance(node, SummaryNode):
                missing = not (self.run.stage_folder(ticket[0], node.league) / ROUNDS).exists()
            else:
                missing = not is_saved(self.run.stage_folder(*ticket))
            wanted.discard(ticket)
            if missing:
                wanted |= {ticket, *self._inputs(ticket)}
        return {t: [i for i in self._inputs(t) if i in wanted] for t in self.nodes if t in wanted}

    def _inputs(self, ticket: Ticket) -> list[Ticket]:
        return [(ticket[0], name) for name in self.nodes[ticket].inputs]

    def _steps(self, ticket: Ticket) -> int:
        node = self.nodes[ticket]
        return (node.recipe.stage.steps or 0) if isinstance(node, StageNode) else 0

    def _needs(self, ticket: Ticket) -> Needs:
        return needs_of(self.experiment.plans[ticket[0]].config, bool(self._steps(ticket)))

    def _checkpoints(self, ticket: Ticket) -> Checkpoints:
        return Checkpoints(stage_folder(self.run.folder, ticket[1], "checkpoints", ticket[0]))

    def _task(self, ticket: Ticket) -> Task:
        inputs = {
            one[1]: self._results[one] if one in self._results else self.run.read(*one)
            for one in self._inputs(ticket)
        }
        saved = self._checkpoints(ticket).newest(self.nodes[ticket].course, self.display.warn)
        self._show(ticket, saved.agent_steps if saved else 0)
        return Task(ticket, inputs, saved, ticket in self._without_learners)

    def _hear(self, ticket: Ticket, news: Any) -> None:
        where = ticket[1] if self.alone else f"trial {ticket[0]}, {ticket[1]}"
        match news:
            case Learning(agent_steps):
                self.log.begin(ticket, agent_steps)
                self.stop.unsaved.add(ticket)
            case Progress():
                self.log.write(ticket, news)
                self._show(ticket, news.agent_steps)
            case Checkpoint():
                self._checkpoints(ticket).save(news)
            case str():
                self.display.warn(f"{where}: {news}")
            case Retrying(LearnerLost() as error):
                self._without_learners.add(ticket)
                self.display.warn(f"{where}: {error}. Learning goes on in the stage's own process.")
            case Retrying(error):
                self.display.warn(f"{where}: {error}. It goes on from its last checkpoint.")
            case Failed(error):
                self._fail(ticket, error)
            case Done(result):
                if result is not None:
                    self._store(ticket, result)
                self.stop.unsaved.discard(ticket)

    def _store(self, ticket: Ticket, result: Any) -> None:
        node = self.nodes[ticket]
        if isinstance(node, SummaryNode):
            folder = self.run.stage_folder(ticket[0], node.league)
            write_whole(folder / PAYOFFS, result[1].to_csv())
            write_json(folder / ROUNDS, result[0])
        elif isinstance(node, PayoffNode):
            self._results[ticket] = result
        else:
            write_packed(result, self.run.stage_folder(*ticket))
            self._checkpoints(ticket).prune(keep=1)
        self._show(ticket, None)

    def _fail(self, ticket: Ticket, error: Exception) -> None:
        if self.stop.requested():  # a scheduler's signal may end the workers too
            return
        self.stop.unsaved.discard(ticket)
        try:
            with short_of_memory():
                raise error
        except TrainingError as stopped:
            newest: list[Path] = self._checkpoints(ticket).saved()[:1]
            kept = "".join(f". The last good checkpoint is in {path}" for path in newest)
            error = TrainingError(f"stage '{ticket[1]}' stopped: {stopped}{kept}")
        except Exception:
            pass
        if self.alone:
            raise error
        text = str(error)
        if not isinstance(error, InputError | TrainingError):
            notes = getattr(error, "__notes__", None)
            text = notes[-1] if notes else "".join(traceback.format_exception(error, limit=-3))
        self.failures.setdefault(
            ticket[0], f"{self.experiment.trials[ticket[0]]} failed: {text.strip()}"
        )

    def _show(self, ticket: Ticket, agent_steps: int | None) -> None:
        """A bar for each stage, or among several trials for each trial. None is all its steps."""
        (trial, name), total = ticket, self.costs[ticket]
        done = total if agent_steps is None else min(agent_steps, total - 1)
        if not self.alone:
            (own := self._done.setdefault(trial, {}))[ticket] = done
            self.display.advance(f"trial {trial}", sum(own.values()), self._totals[trial])
        elif not isinstance(self.nodes[ticket], PayoffNode | SummaryNode):
            self.display.advance(name, done, total)
