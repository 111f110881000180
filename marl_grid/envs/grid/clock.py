"""The grid's time: radio stages within a market slot, and slots within the detector's day."""

from typing import NamedTuple

from marl_grid.envs.grid.settings import GridSettings


class Moment(NamedTuple):
    """A day is its slots' stages, and then one step for the verdicts."""

    day: int
    slot: int
    stage: int
    verdict: bool
    over: bool

    @classmethod
    def at(cls, step: int, settings: GridSettings) -> Moment:
        day, within = divmod(step, settings.slots * settings.stages + 1)
        slot, stage = divmod(within, settings.stages)
        return cls(day, slot, stage, slot == settings.slots, day == settings.days)

    @property
    def opens_slot(self) -> bool:
        return not (self.stage or self.verdict or self.over)

    @property
    def opens_day(self) -> bool:
        return self.opens_slot and not self.slot

    def layer_steps(self, settings: GridSettings) -> dict[str, int]:
        """Each layer's own step, or -1 where it has nothing new to show."""
        stage = (self.day * settings.slots + self.slot) * settings.stages + self.stage
        return {
            "market": self.slot if self.opens_slot else -1,
            "meters": 2 * self.day + self.verdict if self.opens_day or self.verdict else -1,
            "spectrum": -1 if self.verdict or self.over else stage,
        }
