"""What each kind of node does. It touches no file, so it can run anywhere."""

import time
from collections.abc import Callable, Generator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from marl_grid.core.arrays import Floats, tagged
from marl_grid.core.chain import Episodes, play
from marl_grid.evaluation.contest import NONE, Entrant
from marl_grid.evaluation.games import Game
from marl_grid.evaluation.league import summary
from marl_grid.plan.experiment import Ticket
from marl_grid.plan.graph import BorrowedNode, Node, PayoffNode, StageNode, SummaryNode
from marl_grid.plan.setup import Setup, Stages, set_up
from marl_grid.policies.lineup import Lineup
from marl_grid.policies.packing import Packed, pack
from marl_grid.policies.provenance import Environment
from marl_grid.runs.checkpoints import Checkpoint
from marl_grid.runs.progress import Progress
from marl_grid.training.fitting import fit_filters, threshold_for
from marl_grid.training.job import Job

VALIDATIONS = 10  # in a stage, after the first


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
    lineup = task.checkpoint.lineup.unpack() if task.checkpoint else _fitted(setup, stages)
    if setup.method:
        job = setup.job(lineup)
        job = replace(job, learners=0, gpus=0) if task.learns_here else job
        if not (yield from _learn(node, lineup, job, task.checkpoint, stopping)):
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

    def checkpoint() -> Checkpoint:
        nonlocal due
        due = time.perf_counter() + node.recipe.config.checkpoint_seconds
        packed, state = pack(lineup)._replace(head=head), algorithm.state_dict()
        return Checkpoint(packed, state, algorithm.agent_steps, iteration, seconds)

    def pause() -> bool:
        return time.perf_counter() >= due or stopping()

    try:
        if saved:
            algorithm.load_state_dict(saved.state)
        yield checkpoint()
        yield Learning(algorithm.agent_steps)
        start = time.perf_counter() - seconds
        while (before := algorithm.agent_steps) < job.steps and not stopping():
            scalars, notes = algorithm.iterate(pause)
            steps, iteration = algorithm.agent_steps, iteration + 1
            tenths = {count * VALIDATIONS // job.steps for count in (before, steps)}
            if iteration == 1 or len(tenths) > 1:
                scalars |= _validate(job)
            seconds = time.perf_counter() - start
            yield Progress(iteration, steps, seconds, scalars)
            yield from notes
            if steps < job.steps and pause():
                yield checkpoint()
        yield checkpoint()
        return algorithm.agent_steps >= job.steps
    finally:
        algorithm.stop()


def _validate(job: Job) -> dict[str, float]:
    """The same few episodes each time, since the luck of training episodes hides progress."""
    count = job.steps // (job.steps_per_episode * VALIDATIONS * 20)  # a twentieth of the sampling
    episodes = Episodes(
        job.seed, "validation", np.arange(min(max(count, len(job.matches)), 1000)), job.budgets
    )
    scalars = tagged(play(job.matches, episodes, job.shares))
    return {f"validation/{tag}": value for tag, value in scalars.items()}
