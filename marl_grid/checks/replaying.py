"""Recording what reaches a filter, and playing that to it while watching what it touches."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from marl_grid.checks.comparing import altered, snapshot
from marl_grid.core.arrays import Arrays
from marl_grid.core.chain import Episodes, Match, Rollout
from marl_grid.core.draws import Draws
from marl_grid.core.errors import InputError
from marl_grid.core.faults import blaming, place
from marl_grid.core.filter import Filter, Filtered
from marl_grid.core.knowledge import Knowledge

# An episode is cut off after this many steps, or later if a slow role has yet to decide twice.
_ENOUGH, _LONGEST = 60, 600
_UNCHANGED = "Copy it first, and return what changes in Filtered(changes, state=…)"


class Tape(NamedTuple):
    """A batch of episodes, as it reaches a filter."""

    steps: Sequence[Arrays]
    draws: Draws

    @classmethod
    def record(cls, match: Match, episodes: Episodes) -> Tape:
        rollout = Rollout(match, episodes)
        steps, turns = [rollout.observations], dict.fromkeys(match.simulation.defenders, 0)
        while not rollout.done and len(steps) < (_ENOUGH if min(turns.values()) > 1 else _LONGEST):
            turns = {role: n + int(rollout.acting(role).any()) for role, n in turns.items()}
            rollout.play_step()
            steps.append(rollout.observations)
        return cls(steps, rollout.draws)

    def rows(self, rows: Sequence[int]) -> Tape:
        """These episodes, in arrays that share no memory with the simulation's."""
        size = len(self.draws.episodes)
        steps = [
            {n: v[list(rows)] if np.shape(v)[:1] == (size,) else v for n, v in step.items()}
            for step in self.steps
        ]
        return Tape(steps, Draws(self.draws.key, self.draws.episodes[list(rows)]))


class _Watched(dict[str, Any]):
    """Notes which names were looked for, as a read that is guarded raises nothing."""

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        super().__init__(arrays)
        self.before, self.missed = snapshot(arrays), list[Any]()

    def __missing__(self, name: str) -> Any:
        self.missed.append(name)
        raise KeyError(name)

    def __contains__(self, name: object) -> bool:
        if not (found := super().__contains__(name)):
            self.missed.append(name)
        return found

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401


class Replayer:
    """Plays tapes to its own copy of a filter, and refuses one that peeks or writes."""

    def __init__(self, screen: Filter, knowledge: Knowledge) -> None:
        self.screen, self._knowledge = deepcopy(screen), knowledge
        self._handed: list[_Watched] = []

        def handed(arrays: Mapping[str, Any]) -> Arrays:
            self._handed.append(_Watched(screen.handed(arrays)))
            return self._handed[-1]

        # It goes through its own `apply`, as in a run. Pydantic would refuse a plain assignment.
        vars(self.screen)["handed"] = handed

    def play(self, tape: Tape) -> Iterator[Arrays]:
        """In each step, what the players would get, and the flags."""
        state: Mapping[str, Any] = {}
        for step, observations in enumerate(tape.steps):
            result = self._call(observations, state, tape.draws.stream("filter", step))
            seen, state = self._knowledge.view(self.screen.owner, observations), result.state
            acts = {r: observations[f"{r}.acts"] for r in self._knowledge.defenders}
            outputs = {
                f"'{name}'": np.broadcast_to(result.changes.get(name, values), values.shape)
                for name, values in seen.items()
            } | {
                f"the flags of '{role}'": acting & result.flags.get(role, False)
                for role, acting in acts.items()
            }
            # Where nobody decides, it makes no difference whether a filter does its work.
            heeded = np.hstack(list(acts.values())).any(axis=1)
            yield {name: np.where(heeded, values.T, 0).T for name, values in outputs.items()}

    def _call(self, observations: Arrays, state: Mapping[str, Any], draws: Draws) -> Filtered:
        screen, name = self.screen, self.screen.name
        self._handed.clear()
        with blaming(type(screen), name):
            try:
                result = screen.apply(observations, state, draws, self._knowledge)
            except ValueError as error:
                if "read-only" not in str(error):
                    raise
                where = place(error, type(screen))
                raise InputError(f"{name}: writes into its input{where}. {_UNCHANGED}") from None
        for what, watched in zip(("observations", "state"), self._handed, strict=False):
            for missed in watched.missed if what == "observations" else ():
                self._knowledge.explain(KeyError(missed), name, screen.owner, observations)
            if entry := altered(watched.before, dict(watched)):
                raise InputError(f"{name}: changes its input {what}['{entry}']. {_UNCHANGED}")
        if not isinstance(result.state, Mapping):
            raise InputError(f"{name}: its state must be a dict, not {type(result.state).__name__}")
        return result
