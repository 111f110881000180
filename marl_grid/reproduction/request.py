"""What a reproduction's folder was begun with."""

import shlex

from marl_grid.core.files import Saved

REQUEST = "reproduction.json"


class Request(Saved):
    paper: str
    quick: bool
    overrides: list[str]  # without those that change no figure
    runs: list[str]

    def __str__(self) -> str:
        return shlex.join([self.paper, *self.overrides, *["--quick"] * self.quick])
