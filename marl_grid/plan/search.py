"""A direct search over scripts' parameters, one parameter at a time."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from marl_grid.core.errors import InputError
from marl_grid.core.keys import key_of
from marl_grid.core.player import Script
from marl_grid.core.settings import parse
from marl_grid.core.simulation import Simulation
from marl_grid.plan.config import Span
from marl_grid.policies.catalog import script_for

_PASSES, _POINTS = 3, 5  # over all parameters; tried of a range in each pass

type Place = tuple[str | int, ...]  # in a script's settings


class Family:
    """A script, some of whose settings are spans."""

    def __init__(self, spec: dict[str, Any], simulation: Simulation, where: str) -> None:
        if not simulation.threat.attacker:
            raise InputError(f"{where}: with these env settings no role is the attacker")
        self.spec, self.simulation, self.where = spec, simulation, where
        self.spans = dict(_spans(spec, (), where))
        self.first = {place: _options(span, None, 0)[0] for place, span in self.spans.items()}
        for place, span in self.spans.items():  # so that a wrong one shows before any work
            for value in _options(span, None, 0):
                self.script(self.first | {place: value})

    def script(self, values: dict[Place, Any]) -> Script:
        spec = deepcopy(self.spec)
        for (*path, last), value in values.items():
            node: Any = spec
            for part in path:
                node = node[part]
            node[last] = value
        return script_for(spec, self.simulation, str(self.simulation.threat.attacker), self.where)

    def best(self, score: Callable[[Script], float]) -> Script:
        """Each pass narrows the ranges around the best value so far."""
        values = self.first
        for number in range(_PASSES):
            for place, span in self.spans.items():
                options = [values[place], *_options(span, values[place], number)]
                trials = [values | {place: value} for value in options]
                values = max(trials, key=lambda trial: score(self.script(trial)))
        return self.script(values)


def best_script(families: Sequence[Family], score: Callable[[Script], float]) -> Script:
    scores: dict[str, float] = {}

    def once(script: Script) -> float:
        if (key := key_of(script.model_dump())) not in scores:
            scores[key] = score(script)
        return scores[key]

    return max((family.best(once) for family in families), key=once)


def _spans(node: Any, place: Place, where: str) -> Iterator[tuple[Place, Span]]:
    if isinstance(node, dict) and place and node.keys() & Span.model_fields.keys():
        yield place, parse(Span, node, ".".join(map(str, (where, *place))))
    elif isinstance(node, dict | list):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _spans(child, (*place, key), where)


def _options(span: Span, best: Any, number: int) -> list[Any]:
    """The first pass begins in the middle of a range."""
    if span.choice:
        return span.choice
    forth, back = (np.log, np.exp) if span.log_uniform else (np.asarray, np.asarray)
    low, high = forth(span.integers or span.uniform or span.log_uniform or ())
    centre, reach = forth(best) if number else (low + high) / 2, (high - low) / 2 / 3**number
    offsets = sorted(np.linspace(-reach, reach, _POINTS), key=abs)
    values = back(np.clip(centre + np.array(offsets), low, high))
    return list(dict.fromkeys(round(v) if span.integers else float(f"{v:.4g}") for v in values))
