"""A run's learning curves: progress.csv and TensorBoard."""

import csv
import io
import math
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from marl_grid.core.files import write_whole
from marl_grid.policies.storage import stage_folder

PROGRESS = "progress.csv"
_COUNTS = ["stage", "iteration", "agent_steps", "seconds", "trial"]
Row = dict[str, Any]


class ProgressLog:
    """One trial's. With others beside it, its rows wait among its checkpoints for `gather`."""

    def __init__(self, out: Path, trial: int, alone: bool) -> None:
        self.trial = trial
        self.file = out / PROGRESS if alone else _own_file(out, trial)
        self.boards = out / "tensorboard" / ("" if alone else f"trial-{trial}")
        self.file.parent.mkdir(parents=True, exist_ok=True)
        self.rows = _read(self.file)
        self.columns = _write(self.file, self.rows)

    def begin(self, stage: str, agent_steps: int) -> None:
        """Forget what was logged of this stage after the point that it goes on from."""
        self.rows = [
            row
            for row in self.rows
            if row["stage"] != stage or int(row["agent_steps"]) <= agent_steps
        ]
        self.columns = _write(self.file, self.rows)
        (self.boards / stage).mkdir(parents=True, exist_ok=True)
        self.board = self.boards / stage / f"events.out.tfevents.{time.time_ns()}"
        self._event(file_version="brain.Event:2")
        self._event(step=agent_steps + 1, session_log=SessionLog(status=SessionLog.START))

    def write(
        self,
        stage: str,
        iteration: int,
        agent_steps: int,
        scalars: dict[str, float],
        seconds: float,
    ) -> None:
        scalars = {tag: value for tag, value in scalars.items() if math.isfinite(value)}
        scalars["speed/agent_steps_per_second"] = agent_steps / seconds
        counts = (stage, iteration, agent_steps, round(seconds, 3), self.trial)
        row: Row = dict(zip(_COUNTS, counts, strict=True))
        self.rows.append(row | {tag: f"{value:.6g}" for tag, value in scalars.items()})
        if scalars.keys() - set(self.columns):
            self.columns = _write(self.file, self.rows)
        else:
            with self.file.open("a", newline="", encoding="utf-8") as file:
                csv.DictWriter(file, self.columns).writerow(self.rows[-1])
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self._event(step=agent_steps, summary=Summary(value=values))

    def _event(self, **content: Any) -> None:
        # TensorBoard's own writer has a thread, which would swallow a full disk and then hang.
        with self.board.open("ab") as file:
            RecordWriter(file).write(Event(wall_time=time.time(), **content).SerializeToString())


def gather(out: Path, trials: Iterable[int]) -> None:
    _write(out / PROGRESS, [row for trial in trials for row in _read(_own_file(out, trial))])


def _own_file(out: Path, trial: int) -> Path:
    return stage_folder(out, "", "checkpoints", trial) / PROGRESS


def _read(file: Path) -> list[Row]:
    text = file.read_text("utf-8") if file.exists() else ""
    rows = csv.DictReader(text.split("\n")[:-1])  # a crash may have cut the last line short
    return [{name: value for name, value in row.items() if value} for row in rows]


def _write(file: Path, rows: list[Row]) -> list[str]:
    columns = list(dict.fromkeys([*_COUNTS, *(name for row in rows for name in row)]))
    writer = csv.DictWriter(text := io.StringIO(), columns)
    writer.writeheader()
    writer.writerows(rows)
    write_whole(file, text.getvalue())
    return columns
