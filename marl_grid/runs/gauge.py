"""How far a run has come: the bars that it shows, and the timings that it keeps."""

from collections import Counter
from collections.abc import Hashable, Sequence
from pathlib import Path
from time import perf_counter

import pandas as pd

from marl_grid.core.files import write_whole
from marl_grid.runs.display import Display

TIMINGS = "timings.csv"


class Gauge:
    """Work is in the units of `plan.costs`. Each task adds to one bar, and to that of all."""

    def __init__(self, display: Display) -> None:
        self.display, self.start = display, perf_counter()
        self.tasks: dict[Hashable, tuple[str, float]] = {}  # its bar and its cost
        self._shares: dict[Hashable, float] = {}
        self._done, self._total, self._expected = (Counter[str]() for _ in range(3))
        self._began: dict[Hashable, float] = {}
        self._rows: list[tuple[int, str, float, float, str]] = []

    def expect(self, bar: str, cost: float) -> None:
        """Work whose tasks are yet to be known."""
        self._expected[bar] += int(cost)
        self.display.announce(bar)

    def add(self, task: Hashable, bar: str, cost: float) -> None:
        self.tasks[task] = bar, cost
        self._total[bar] += int(cost)
        self.display.announce(bar)

    def begin(self, task: Hashable) -> None:
        self._began[task] = perf_counter() - self.start

    def advance(self, task: Hashable, share: float) -> None:
        bar, cost = self.tasks[task]
        self._done[bar] += int(share * cost) - int(self._shares.get(task, 0) * cost)
        self._shares[task], totals = share, self._total | self._expected
        self.display.advance(bar, self._done[bar], totals[bar])
        self.display.overall(self._done.total(), totals.total())

    def end(self, task: Hashable, trial: int, name: str, needs: Sequence[str]) -> None:
        self.advance(task, 1)
        self._rows.append(
            (trial, name, self._began[task], perf_counter() - self.start, ";".join(needs))
        )

    def close(self, folder: Path) -> None:
        for bar in self._expected.keys() & self._total.keys():
            self.display.advance(bar, self._done[bar], self._total[bar])
        self.display.overall(self._done.total(), self._total.total())
        rows = pd.DataFrame(self._rows, columns=["trial", "task", "began", "ended", "needs"])
        write_whole(folder / TIMINGS, rows.to_csv(index=False, float_format="%.3f"))
