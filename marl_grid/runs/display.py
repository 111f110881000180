"""What a run shows in the terminal."""

from contextlib import suppress
from datetime import timedelta
from time import monotonic
from typing import Any, Self

from rich import box
from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskID,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
)
from rich.table import Table as RichTable

from marl_grid.report.tables import Table


class Display:
    """A progress bar per stage, on standard error, and the results on standard output."""

    def __init__(self, quiet: bool, results: bool = True) -> None:
        self.console = Console(
            quiet=quiet or not results, markup=False, highlight=False, emoji=False
        )
        if not self.console.is_terminal:
            self.console.width = 130
        self.quiet = quiet
        self._new_bars()

    def _new_bars(self) -> None:
        self.tasks: dict[str, TaskID] = {}
        self.started: set[str] = set()
        self.drawn, self.began = 0.0, monotonic()
        self.bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.fields[left]}"),
            console=Console(stderr=True),
            # A worker that is a copy of this process must find no thread in the midst of printing.
            auto_refresh=False,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=self.quiet,
        )
        self.all = self.bars.add_task("all", visible=False, left="")

    def __enter__(self) -> Self:
        self._new_bars()
        self.bars.start()
        return self

    def __exit__(self, *_: Any) -> None:
        if not self.bars.disable:
            self.bars.stop()

    def announce(self, name: str) -> None:
        if name not in self.tasks:
            self.tasks[name] = self.bars.add_task(name, start=False, left="")

    def advance(self, name: str, done: int, total: int) -> None:
        self.announce(name)
        if name not in self.started:
            self.started.add(name)
            self.bars.start_task(self.tasks[name])
            if not (self.quiet or self.bars.console.is_interactive):
                self.bars.console.print(f"{name}...", markup=False)  # a log file shows no live bars
        self.bars.update(self.tasks[name], completed=done, total=total)
        if monotonic() > self.drawn + 0.2:
            with suppress(OSError):  # the terminal may be closed before the run has saved
                self.bars.refresh()
            self.drawn = monotonic()

    def overall(self, done: int, total: int) -> None:
        left = (monotonic() - self.began) * (total - done) / max(done, 1)
        # The first moments go on starting up, and say little.
        text = f"about {timedelta(seconds=round(left))} left" if total > done > total / 50 else ""
        self.bars.update(self.all, completed=done, total=total, visible=True, left=text)

    def say(self, *lines: str) -> None:
        for line in lines:
            self.console.print(line, soft_wrap=True)

    def warn(self, *lines: str) -> None:
        for line in lines * (not self.bars.disable):
            self.bars.console.print(f"Warning: {line}", markup=False, soft_wrap=True)

    def table(self, table: Table) -> None:
        shown = RichTable(
            title=table.title, box=box.SIMPLE_HEAD, title_justify="left", pad_edge=False
        )
        for heading in table.header:
            shown.add_column(heading, overflow="fold")
        for row in table.rows:
            shown.add_row(*row)
        self.console.print(shown)
