"""A run's learning curves: progress.csv and TensorBoard."""

import csv
import math
import time
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter

PROGRESS = "progress.csv"


class ProgressLog:
    def __init__(self, out: Path) -> None:
        self.out = out
        self.columns = ["stage", "iteration", "agent_steps", "seconds"]
        self.rows: list[dict[str, object]] = []
        self.boards: dict[str, EventFileWriter] = {}
        self._rewrite()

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
        counts = (stage, iteration, agent_steps, round(seconds, 3))
        row: dict[str, object] = dict(zip(self.columns[:4], counts, strict=True))
        self.rows.append(row | {tag: f"{value:.6g}" for tag, value in scalars.items()})
        if new := [tag for tag in scalars if tag not in self.columns]:
            self.columns += new
            self._rewrite()
        else:
            with (self.out / PROGRESS).open("a", newline="", encoding="utf-8") as file:
                csv.DictWriter(file, self.columns).writerow(self.rows[-1])

        if stage not in self.boards:
            self.boards[stage] = EventFileWriter(
                str(self.out / "tensorboard" / stage), flush_secs=5
            )
        summary = Summary(value=[Summary.Value(tag=t, simple_value=v) for t, v in scalars.items()])
        self.boards[stage].add_event(
            Event(wall_time=time.time(), step=agent_steps, summary=summary)
        )

    def close(self) -> None:
        for board in self.boards.values():
            board.close()

    def _rewrite(self) -> None:
        with (self.out / PROGRESS).open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, self.columns)
            writer.writeheader()
            writer.writerows(self.rows)
