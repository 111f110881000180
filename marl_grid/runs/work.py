"""What each kind of node does. It touches no file, so it can run anywhere."""

import time
from collections.abc import Callable, Generator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from marl_grid.checks.automatic import check_fitted
from marl_grid.core.arrays import Floats, group, prefixed
from marl_grid.core.chain import Episodes, play
from marl_grid.evaluation.contest import NONE, Entrant
from marl_grid.evaluation.games import Game
from marl_grid.evaluation.league import summary
from marl_grid.plan.experiment import Ticket
from marl_grid.plan.graph import BorrowedNode, Node, PayoffNode, StageNode, SummaryNode
from marl_grid.plan.setup import Recipe, Setup, Stages, set_up
from marl_grid.policies.lineup import Lineup
from marl_grid.policies.packing import Packed, pack
from marl_grid.policies.provenance import Environment
from marl_grid.runs.checkpoints import Checkpoint
from marl_grid.runs.progress import Progress
from marl_grid.runs.starts import searched, started
from marl_grid.training.fitting import fit_filters, threshold_for
from marl_grid.training.job import IN_PATIENCE, Job
from marl_grid.training.validation import Plateau, validate_job

VALIDATIONS = 10  # in a stage without patience, after the first


class Task(NamedTuple):
    ticket: Ticket
    inputs: dict[str, Packed | Floats]  # a stage's lineup, or a league's payoff
    checkpoint: Checkpoint | None = None  # to go on from
    learns_here: bool = False  # since its remote learners were lost


class Learning(NamedTuple):
    """From now on the task has something to save."""

    agent_steps: int


type News = Learning | Progress | Checkpoint | str  # text is a warning


def perform(
    nodes: Mapping[Ticket, Node],
    known: dict[str, Environment],
    task: Task | Game,
    stopping: Callable[[], bool],
) -> Generator[News, None, Any]:
    """The node's result, or None if it was stopped early."""
    if isinstance(task, Game):
        return task.play(known)
    node = nodes[task.ticket]
    stages = {name: one.unpack() for name, one in task.inputs.items() if isinstance(one, Packed)}
    payoffs = {name: one for name, one in task.inputs.items() if not isinstance(one, Packed)}
    match node:
        case BorrowedNode():
            return node.lineup
        case PayoffNode():
            return _payoff(node, stages)
        case SummaryNode():
            return summary(node.responses, payoffs)
    assert isinstance(node, StageNode)
    setup = set_up(node.recipe, stages, payoffs)
    saved = task.checkpoint
    lineup = saved.lineup.unpack() if saved else started(setup, _fitted(setup, stages))
    if setup.families:
        lineup = searched(setup, lineup)
    if setup.method:
        job = setup.job(lineup)
        job = replace(job, learners=0, gpus=0) if task.learns_here else job
        if not (yield from _learn(node, lineup, job, saved, stopping)):
            return None
        _set_thresholds(setup, lineup)
    return pack(lineup)._replace(head=node.head)


def _payoff(node: PayoffNode, stages: Stages) -> Floats:
    simulation = node.simulation
    lineup = stages[node.defender].without_attacker(simulation)
    match = lineup.match(simulation)
    if node.attack != NONE:
        match = Entrant.named(node.attack, node.attacks, simulation, stages).match(
            lineup, simulation
        )
    return play(match, node.episodes)[simulation.threat.stake.metric].total


def _fitted(setup: Setup, stages: Stages) -> Lineup:
    recipe = setup.recipe
    filters = fit_filters(
        setup.filters,
        setup.before.match(recipe.simulation),
        setup.matches(setup.before) if setup.attacks else [],
        setup.shares,
        recipe.budgets,
        recipe.seed(),
        {name: lineup.players for name, lineup in stages.items()},
    )
    check_fitted(setup.filters, filters, setup.before, recipe.simulation, recipe.where)
    return setup.lineup(filters)


def _set_thresholds(setup: Setup, lineup: Lineup) -> None:
    recipe = setup.recipe
    for role, learning in recipe.stage.learn.items():
        if learning.false_alarms:
            player: Any = lineup.players[role]
            calm = lineup.match(recipe.simulation)
            player.threshold = threshold_for(role, learning.false_alarms, calm, recipe.seed())


def _learn(
    node: StageNode,
    lineup: Lineup,
    job: Job,
    saved: Checkpoint | None,
    stopping: Callable[[], bool],
) -> Generator[News, None, bool]:
    """Train the lineup's own new players. Returns whether it got to the end."""
    from marl_grid.training.algorithm import build_algorithm  # importing RLlib takes seconds

    head = replace(node.head, origin=replace(node.head.origin, key=node.course))
    algorithm, due = build_algorithm(job), 0.0
    iteration, seconds = (saved.iteration, saved.seconds) if saved else (0, 0.0)
    span, parts = (job.patience, IN_PATIENCE) if job.patience else (job.steps, VALIDATIONS)
    plateau: Plateau | None = None

    def checkpoint() -> Checkpoint:
        nonlocal due
        due = time.perf_counter() + node.recipe.config.checkpoint_seconds
        packed, state = pack(lineup)._replace(head=head), algorithm.state_dict()
        state |= prefixed("plateau", plateau.state if plateau else {})
        return Checkpoint(packed, state, algorithm.agent_steps, iteration, seconds)

    def pause() -> bool:
        return time.perf_counter() >= due or stopping()

    def finished() -> bool:
        steps = algorithm.agent_steps
        return steps >= job.steps or bool(plateau and plateau.reached)

    try:
        if saved:
            algorithm.load_state_dict(saved.state)
        episodes = _validation_episodes(node.recipe, job)
        if job.patience:
            plateau = Plateau(job, episodes, group("plateau", saved.state if saved else {}))
        yield checkpoint()
        yield Learning(algorithm.agent_steps)
        start = time.perf_counter() - seconds
        while not (finished() or stopping()):
            before, algorithm.last_gain = algorithm.agent_steps, plateau.last_gain if plateau else 0
            scalars, notes = algorithm.iterate(pause)
            steps, iteration = algorithm.agent_steps, iteration + 1
            due_now = before * parts // span != steps * parts // span or steps >= job.steps
            if plateau and due_now:
                scalars |= plateau.judge(steps)
            elif not plateau and (iteration == 1 or due_now):
                scalars |= validate_job(job, episodes).scalars()
            seconds = time.perf_counter() - start
            yield Progress(iteration, steps, seconds, scalars)
            yield from notes
            if not finished() and pause():
                yield checkpoint()
        yield checkpoint()
        if plateau:
            plateau.restore_best()
        return finished()
    finally:
        algorithm.stop()


def _validation_episodes(recipe: Recipe, job: Job) -> Episodes:
    """The same ones each time, since the luck of training episodes hides progress."""
    if job.patience or recipe.stage.validation_episodes:
        return recipe.validation()
    count = job.steps // (job.steps_per_episode * VALIDATIONS * 20)  # a twentieth of the sampling
    numbers = np.arange(min(max(count, len(job.matches)), 1000))
    return Episodes(job.seed, "validation", numbers, job.budgets)
