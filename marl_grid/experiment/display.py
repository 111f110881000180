"""What a run shows in the terminal."""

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

from marl_grid.evaluation.tables import Table


class Display:
    """A progress bar per stage, on standard error, and the results on standard output."""

    def __init__(self, quiet: bool) -> None:
        self.console = Console(quiet=quiet, markup=False, highlight=False, emoji=False)
        if not self.console.is_terminal:
            self.console.width = 130
        self.quiet = quiet
        self._new_bars()

    def _new_bars(self) -> None:
        self.trials: dict[int, TaskID] = {}
        self.bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            console=Console(stderr=True),
            refresh_per_second=2,
            disable=self.quiet,
        )

    def __enter__(self) -> Self:
        self.bars.start()
        return self

    def __exit__(self, *_: Any) -> None:
        if not self.bars.disable:
            self.bars.stop()
        self._new_bars()

    def begin(self, name: str) -> None:
        self.task = self.bars.add_task(name, total=None)
        if not (self.bars.disable or self.bars.console.is_interactive):
            self.bars.console.print(f"{name}...", markup=False)  # a log file shows no live bars

    def advance(self, done: int, total: int) -> None:
        self.bars.update(self.task, completed=done, total=total)

    def trial_news(self, trial: int, news: dict[str, Any]) -> None:
        if trial not in self.trials:
            self.begin(f"trial {trial}")
            self.trials[trial] = self.task
        if "share" in news:
            self.bars.update(self.trials[trial], completed=news["share"], total=1)
        self.warn(*(f"trial {trial}: {line}" for line in news.get("warnings", ())))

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
