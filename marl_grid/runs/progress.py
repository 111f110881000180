"""A run's learning curves: progress.csv and TensorBoard."""

import csv
import io
import math
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from marl_grid.core.files import Damaged, write_whole
from marl_grid.plan.experiment import Ticket

PROGRESS = "progress.csv"
_COUNTS = {"stage": str, "iteration": int, "agent_steps": int, "seconds": float, "trial": int}


class Progress(NamedTuple):
    iteration: int
    agent_steps: int
    seconds: float
    scalars: dict[str, float]


def read_progress(file: Path) -> pd.DataFrame:
    content = file.read_bytes() if file.exists() else ",".join(_COUNTS).encode() + b"\n"
    whole = io.BytesIO(content[: content.rfind(b"\n") + 1])  # a crash may have cut a line short
    try:
        # A stage may be named None or NA.
        rows = pd.read_csv(
            whole, dtype={"stage": str}, keep_default_na=False, na_values="", index_col=False
        )
        return rows.astype(dict.fromkeys(rows, float) | _COUNTS)
    except ValueError, KeyError:
        raise Damaged(
            f"{file}: is damaged. Move it away: nothing but the learning curves needs it."
        ) from None


class ProgressLog:
    def __init__(self, out: Path, tickets: Iterable[Ticket], alone: bool) -> None:
        self.out, self.file, self.alone = out, out / PROGRESS, alone
        self.rows: dict[Ticket, list[dict[str, Any]]] = {ticket: [] for ticket in tickets}
        self.boards: dict[Ticket, Path] = {}
        apart = sorted(out.glob(f"checkpoints/*/{PROGRESS}"))  # format 1 had one for each trial
        for file in [self.file, *apart]:
            for (trial, stage), rows in read_progress(file).groupby(["trial", "stage"]):
                self.rows[trial, stage] = [
                    {name: value for name, value in row.items() if value == value}
                    for row in rows.to_dict("records")
                ]
        self.rewrite()
        for file in apart:
            file.unlink()

    def begin(self, twins: list[Ticket], agent_steps: int) -> None:
        """Forget what was logged of this stage after the point that it goes on from."""
        for ticket in twins:
            self._begin(ticket, agent_steps)

    def write(self, twins: list[Ticket], progress: Progress) -> None:
        for ticket in twins:
            self._write(ticket, progress)

    def _begin(self, ticket: Ticket, agent_steps: int) -> None:
        kept = [row for row in self.rows[ticket] if row["agent_steps"] <= agent_steps]
        if len(kept) < len(self.rows[ticket]):
            self.rows[ticket] = kept
            self.rewrite()
        trial, stage = ticket
        folder = self.out / "tensorboard" / ("" if self.alone else f"trial-{trial}") / stage
        folder.mkdir(parents=True, exist_ok=True)
        self.boards[ticket] = folder / f"events.out.tfevents.{time.time_ns()}"
        self._event(ticket, file_version="brain.Event:2")
        self._event(ticket, step=agent_steps + 1, session_log=SessionLog(status=SessionLog.START))

    def _write(self, ticket: Ticket, progress: Progress) -> None:
        iteration, steps, seconds, scalars = progress
        scalars = {tag: value for tag, value in scalars.items() if math.isfinite(value)}
        scalars["speed/agent_steps_per_second"] = steps / seconds
        counts = ticket[1], iteration, steps, round(seconds, 3), ticket[0]
        row = dict(zip(_COUNTS, counts, strict=True))
        self.rows[ticket].append(row := row | {tag: f"{v:.6g}" for tag, v in scalars.items()})
        if scalars.keys() - set(self.columns):
            self.rewrite()
        else:
            with self.file.open("a", newline="", encoding="utf-8") as file:
                csv.DictWriter(file, self.columns).writerow(row)
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self._event(ticket, step=steps, summary=Summary(value=values))

    def rewrite(self) -> None:
        """In the config's order, however the stages took turns."""
        rows = [row for own in self.rows.values() for row in own]
        self.columns = list(dict.fromkeys([*_COUNTS, *(name for row in rows for name in row)]))
        writer = csv.DictWriter(text := io.StringIO(), self.columns)
        writer.writeheader()
        writer.writerows(rows)
        write_whole(self.file, text.getvalue())

    def _event(self, ticket: Ticket, **content: Any) -> None:
        # TensorBoard's own writer has a thread, which would swallow a full disk and then hang.
        with self.boards[ticket].open("ab") as file:
            RecordWriter(file).write(Event(wall_time=time.time(), **content).SerializeToString())
