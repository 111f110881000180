"""A filter's check: its results must follow from one episode's inputs, and from nothing else."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import replace
from itertools import zip_longest
from types import FrameType

from marl_grid.attacks.noise import Noise
from marl_grid.checks.comparing import Trace, difference, rows_of
from marl_grid.checks.keepsakes import Keepsakes
from marl_grid.checks.replaying import Replayer, Tape
from marl_grid.checks.simulations import some_episodes
from marl_grid.core.chain import Match
from marl_grid.core.errors import InputError, TrainingError
from marl_grid.core.faults import Crash
from marl_grid.core.filter import Filter, NotANumber
from marl_grid.core.knowledge import Knowledge
from marl_grid.core.player import Random
from marl_grid.core.simulation import Simulation
from marl_grid.policies.lineup import Lineup
from marl_grid.training.fitting import Stages, fit_filters

FEW_EPISODES = 16  # of examples, for a trial fit
FIT_SECONDS = 2.0  # after which a trial fit is given up
_SLIPS = NameError, AttributeError, ImportError, TypeError  # that no other data would cure


def examine_unfitted(screen: Filter, simulation: Simulation, earlier: Stages) -> None:
    """The whole check, on a trial fit if a few episodes are enough, and else on a full one."""
    if not examine_quickly(screen, simulation, earlier, seconds=None):
        try:
            fitted = _trial_fit(screen, simulation, earlier, None)
        except TrainingError as error:
            raise InputError(f"{screen.name}: {error}") from None
        examine_fitted(screen, fitted, Lineup({}, {}), simulation)


def examine_quickly(
    screen: Filter, simulation: Simulation, earlier: Stages, seconds: float | None
) -> bool:
    """Whether it could be checked. A trial fit may be too slow, or too poor to work."""
    screen.check_owner(simulation.knowledge)
    try:
        with _time_limit(screen, seconds if screen.fits else None):
            fitted = _trial_fit(screen, simulation, earlier, FEW_EPISODES)
        examine_fitted(screen, fitted, Lineup({}, {}), simulation)
    except (Crash, NotANumber, TrainingError, _OutOfTime) as error:
        if not screen.fits or isinstance(error.__cause__, _SLIPS):
            raise
        return False
    return True


def examine_fitted(blank: Filter, screen: Filter, before: Lineup, simulation: Simulation) -> None:
    """`blank` is the filter as it was before `fit`. It stands behind the lineup's filters."""
    episodes, knowledge = some_episodes(simulation), simulation.knowledge
    matches = _attacked(before, simulation)
    other = Tape.record(matches[0], replace(episodes, seed=1))
    for match in matches:
        tape = Tape.record(match, episodes)
        keepsakes = Keepsakes((replayer := Replayer(screen, knowledge)).screen)
        first = list(replayer.play(tape))
        # Attacks probe a filter between its steps, and it may have seen other episodes before.
        for used in (replayer, Replayer(screen, knowledge)):
            again = [own for _, own in zip_longest(used.play(other), used.play(tape)) if own]
            if found := difference(first, again):
                raise InputError(
                    f"{screen.name}: the same episodes came out differently the second time "
                    f"({found}). {keepsakes.cause()}"
                )
        _check_gathering(replayer, tape)
        _check_isolation(replayer, tape, first)
        _check_draws(replayer, tape, first)
    if screen.fits and not screen.learns_as:
        _check_saving(blank, screen, knowledge, tape, first)


def _check_gathering(replayer: Replayer, tape: Tape) -> None:
    """Data may change its results only after a long warm-up. A cache is full after one play."""
    list(replayer.play(tape))
    keepsakes = Keepsakes(replayer.screen)
    list(replayer.play(tape))
    for name in keepsakes.gathered():
        raise InputError(
            f"{replayer.screen.name}: gathers {name} from one episode to the next. Keep an "
            "episode's own in `state`, and learn from many episodes in `fit`"
        )


def _check_isolation(replayer: Replayer, tape: Tape, first: Trace) -> None:
    name, size = replayer.screen.name, len(tape.draws.episodes)
    found: str | None = "an error"
    with suppress(Crash, NotANumber):
        found = difference(first, list(replayer.play(tape.rows(range(size)))))
    if found:
        raise InputError(
            f"{name}: gives other results for copies of its inputs ({found}), so it reads the "
            "memory around them, as `array.base` does. That holds what its owner doesn't know. "
            "Use only the observations' own values"
        )
    # In a batch of the same size, matrix products round the same, and so flags stay the same.
    for rows in ([0] * size, [size - 1] * size):
        if found := difference(rows_of(first, rows), list(replayer.play(tape.rows(rows)))):
            raise InputError(
                f"{name}: an episode's result depends on the others in its batch ({found}). Axis "
                "0 is the episode: take no sum, mean or `any` over it, keep nothing of one outside "
                "`state`, and take random numbers only from `draws`"
            )
    list(replayer.play(tape.rows([0])))  # a batch of one trips up `squeeze`


def _check_draws(replayer: Replayer, tape: Tape, first: Trace) -> None:
    screen, redrawn = replayer.screen, tape._replace(draws=tape.draws.stream("again"))
    # A filter that learns draws its player's choices, as every role does.
    if not (screen.random or screen.learns_as) and difference(first, [*replayer.play(redrawn)]):
        raise InputError(
            f"{screen.name}: uses `draws` without saying so. Attacks would take one draw for the "
            "truth, and make it look stronger than it is. Set `random = True` in its class"
        )


def _check_saving(
    blank: Filter, screen: Filter, knowledge: Knowledge, tape: Tape, first: Trace
) -> None:
    (loaded := deepcopy(blank)).load(screen.weights)
    found: str | None = "an error"
    with suppress(Crash, NotANumber):
        found = difference(first, list(Replayer(loaded, knowledge).play(tape)))
    if found:
        raise InputError(
            f"{screen.name}: gives other results once it is saved and loaded ({found}), since only "
            "what `fit` returns is saved. Return all that it learns, and read `self.weights`"
        )


def _attacked(lineup: Lineup, simulation: Simulation) -> list[Match]:
    """A random attacker, and noise on each surface. At budget 0 neither does anything."""
    noisy = [lineup.match(simulation, Noise(surface=name)) for name in simulation.threat.surfaces]
    return [lineup.match(simulation, Random()), *noisy]


def _trial_fit(
    screen: Filter, simulation: Simulation, earlier: Stages, episodes: int | None
) -> Filter:
    scripts, budgets = Lineup({}, {}), simulation.threat.budgets
    calm, attacked = scripts.match(simulation), _attacked(scripts, simulation)
    return fit_filters([screen], calm, attacked, None, budgets, 0, earlier, episodes)[0]


class _OutOfTime(BaseException):
    """No `except Exception` in the user's code swallows it."""


@contextmanager
def _time_limit(screen: Filter, seconds: float | None) -> Iterator[None]:
    """Stop `fit` at a call from its own file, where no library is halfway through something."""
    if seconds is None or sys.getprofile():
        yield
        return
    code, deadline = getattr(screen.fit, "__code__", None), None

    def watch(frame: FrameType, event: str, argument: object) -> None:
        nonlocal deadline
        caller = frame.f_back if event == "call" else frame if event == "c_call" else None
        if caller and code and caller.f_code.co_filename == code.co_filename:
            deadline = deadline or time.monotonic() + seconds
            if time.monotonic() > deadline:
                raise _OutOfTime

    sys.setprofile(watch)
    try:
        yield
    finally:
        sys.setprofile(None)
