"""Running an experiment's graph into its folder. Only this process writes there."""

import re
import traceback
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from importlib import import_module
from typing import Any

from marl_grid.core.errors import InputError, LearnerLost, TrainingError, short_of_memory
from marl_grid.core.files import write_json, write_whole
from marl_grid.evaluation.games import Game
from marl_grid.evaluation.league import PAYOFFS, ROUNDS
from marl_grid.plan.costs import episodes_cost, evaluation_cost, expected_steps, node_cost
from marl_grid.plan.experiment import Experiment, Ticket
from marl_grid.plan.graph import PayoffNode, StageNode, SummaryNode
from marl_grid.plan.stored import StoredRun
from marl_grid.policies.storage import is_saved, stage_folder, write_packed
from marl_grid.report.pages import import_matplotlib
from marl_grid.runs.checkpoints import Checkpoint, Checkpoints
from marl_grid.runs.display import Display
from marl_grid.runs.early_games import EarlyGames
from marl_grid.runs.folder import Check
from marl_grid.runs.gauge import Gauge
from marl_grid.runs.interrupts import Stop
from marl_grid.runs.progress import Progress, ProgressLog
from marl_grid.runs.resources import Workplace, needs_of
from marl_grid.runs.scheduler import Retrying, schedule
from marl_grid.runs.scores import ScoreFiles
from marl_grid.runs.work import Learning, Task, perform
from marl_grid.training.pools import Done, Failed, Needs

_GAMES = "evaluation"


class Training:
    """All that the folder doesn't hold yet. Nodes with equal keys are run once, as twins."""

    def __init__(
        self, experiment: Experiment, run: StoredRun, display: Display, stop: Stop
    ) -> None:
        self.experiment, self.run, self.display, self.stop = experiment, run, display, stop
        self.nodes, self.alone = experiment.nodes, len(experiment.trials) == 1
        self.log, self.gauge = ProgressLog(run.folder, self.nodes, self.alone), Gauge(display)
        self.failures: dict[int, str] = {}  # by trial
        self.twins: dict[Ticket, list[Ticket]] = {}  # by the first of them, which is the one to run
        self.scores = ScoreFiles(run.folder)
        self.early = EarlyGames(experiment, run, self.scores)
        self._games: dict[Ticket, Game] = {}  # by their trial and key, until they are played
        self._payoffs: dict[Ticket, Any] = {}
        self._without_learners: set[Ticket] = set()

    def finish(self, place: Workplace, check_folder: Check) -> None:
        """Among several trials, one that fails is noted in `failures`, and the others go on."""
        if not (graph := self._graph()):
            return
        if any(map(self._steps, graph)):  # once, and not in each worker
            import_module("marl_grid.training.algorithm")
        costs = {t: node_cost(self.experiment.plans[t[0]], self.nodes[t]) for t in graph}
        for ticket, cost in costs.items():
            bar = (
                re.split(r":|-script$|-start-\d+$", ticket[1])[0]
                if self.alone
                else f"trial {ticket[0]}"
            )
            self.gauge.add(ticket, bar, cost)
        pool = place.training(
            partial(perform, self.nodes, self.experiment.environments), self._needs
        )
        if plays := self.run.record.evaluates and place.shared:
            self.gauge.expect(_GAMES, sum(map(evaluation_cost, self.experiment.plans)))
        spare = self._more_games if plays else tuple
        with closing(
            schedule(pool, graph, self._task, costs, self.stop.requested, spare)
        ) as events:
            for ticket, news in events:
                check_folder()
                (self._hear_of_game if ticket in self._games else self._hear)(ticket, news)
                if self.stop.requested() and not self.stop.unsaved:
                    break
                if plays and isinstance(news, Learning):  # this process has time to spare now
                    import_matplotlib()
        self.log.rewrite()
        if self.stop.requested():
            raise KeyboardInterrupt
        self.gauge.close(self.run.folder)

    def _graph(self) -> dict[Ticket, list[Ticket]]:
        """Each node that is left to run, with those of its inputs that are left too."""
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
        firsts, first_of = dict[tuple[str, str], Ticket](), dict[Ticket, Ticket]()
        for ticket in (ticket for ticket in self.nodes if ticket in wanted):
            first_of[ticket] = firsts.setdefault((ticket[1], self.nodes[ticket].key), ticket)
            self.twins.setdefault(first_of[ticket], []).append(ticket)
        return {t: [first_of[i] for i in self._inputs(t) if i in wanted] for t in self.twins}

    def _more_games(self) -> Iterator[Ticket]:
        trial, games = self.early.more()
        for game in games:
            self._games[trial, game.key] = game
            cost = episodes_cost(self.experiment.plans[trial].simulation, game.size)
            self.gauge.add((trial, game.key), _GAMES, cost)
            yield trial, game.key

    def _inputs(self, ticket: Ticket) -> list[Ticket]:
        return [(ticket[0], name) for name in self.nodes[ticket].inputs]

    def _steps(self, ticket: Ticket) -> int:
        node = self.nodes.get(ticket)
        return (node.recipe.stage.steps or 0) if isinstance(node, StageNode) else 0

    def _needs(self, ticket: Ticket) -> Needs:
        config = self.experiment.plans[ticket[0]].config
        if ticket in self._without_learners:
            config = config.model_copy(update={"learners": 0, "gpus": 0})
        return needs_of(config, bool(self._steps(ticket)))

    def _checkpoints(self, ticket: Ticket) -> Checkpoints:
        return Checkpoints(stage_folder(self.run.folder, ticket[1], "checkpoints", ticket[0]))

    def _task(self, ticket: Ticket) -> Task | Game:
        self.gauge.begin(ticket)
        if ticket in self._games:
            return self._games[ticket]
        inputs = {
            one[1]: self._payoffs[one] if one in self._payoffs else self.run.read(*one)
            for one in self._inputs(ticket)
        }
        saved = self._checkpoints(ticket).newest(self.nodes[ticket].course, self.display.warn)
        self._show(ticket, saved.agent_steps if saved else 0)
        return Task(ticket, inputs, saved, ticket in self._without_learners)

    def _hear_of_game(self, ticket: Ticket, news: Any) -> None:
        """One that fails is left to the evaluation, so that it costs no training."""
        if isinstance(news, Done):
            game = self._games.pop(ticket)
            self.scores.write(game.key, news.result)
            self.gauge.end(ticket, ticket[0], f"{game.attack} against {game.defense}", game.stages)

    def _hear(self, ticket: Ticket, news: Any) -> None:
        where = ticket[1] if self.alone else f"trial {ticket[0]}, {ticket[1]}"
        twins = self.twins[ticket]
        match news:
            case Learning(agent_steps):
                self.log.begin(twins, agent_steps)
                self.stop.unsaved.add(ticket)
            case Progress():
                self.log.write(twins, news)
                self._show(ticket, news.agent_steps)
            case Checkpoint():  # any twin's last one lets it train longer by itself
                for twin in twins[: None if news.agent_steps >= self._steps(ticket) else 1]:
                    self._checkpoints(twin).save(news)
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
                    for twin in twins:
                        self._store(twin, result)
                    self.gauge.end(ticket, *ticket, self.nodes[ticket].inputs)
                self.stop.unsaved.discard(ticket)

    def _store(self, ticket: Ticket, result: Any) -> None:
        node = self.nodes[ticket]
        if isinstance(node, SummaryNode):
            folder = self.run.stage_folder(ticket[0], node.league)
            write_whole(folder / PAYOFFS, result[1].to_csv())
            write_json(folder / ROUNDS, result[0])
        elif isinstance(node, PayoffNode):
            self._payoffs[ticket] = result
        else:
            write_packed(result, self.run.stage_folder(*ticket))
            self._checkpoints(ticket).prune(keep=1)
            self.early.changed.add(ticket[0])

    def _fail(self, ticket: Ticket, error: Exception) -> None:
        if self.stop.requested():  # a scheduler's signal may end the workers too
            return
        self.stop.unsaved.discard(ticket)
        if isinstance(error := short_of_memory(error), TrainingError):
            newest = self._checkpoints(ticket).saved()[:1]
            kept = "".join(f". The last good checkpoint is in {path}" for path in newest)
            error = TrainingError(f"stage '{ticket[1]}' stopped: {error}{kept}")
        if self.alone:
            raise error
        text = str(error)
        if not isinstance(error, InputError | TrainingError):
            notes = getattr(error, "__notes__", None)
            text = notes[-1] if notes else "".join(traceback.format_exception(error, limit=-3))
        for trial, _ in self.twins[ticket]:
            self.failures.setdefault(
                trial, f"{self.experiment.trials[trial]} failed: {text.strip()}"
            )

    def _show(self, ticket: Ticket, agent_steps: int) -> None:
        node = self.nodes[ticket]
        steps = expected_steps(node.recipe.stage) if isinstance(node, StageNode) else 0
        self.gauge.advance(ticket, min(agent_steps / (steps or 1), 0.99))
