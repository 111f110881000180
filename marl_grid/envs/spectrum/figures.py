"""Who held each channel, for the report."""

from typing import TYPE_CHECKING

import numpy as np

from marl_grid.core.presentation import Plays
from marl_grid.envs.spectrum.settings import SpectrumSettings

if TYPE_CHECKING:  # matplotlib is slow to import
    from matplotlib.figure import Figure


def draw_timeline(settings: SpectrumSettings, figure: Figure, plays: Plays) -> None:
    from matplotlib import colormaps
    from matplotlib.colors import ListedColormap, NoNorm
    from matplotlib.patches import Patch

    shades = colormaps["Blues_r"](np.linspace(0.1, 0.7, len(settings.classes)))
    colours = {"idle": "white", "primary user": "0.7", "false primary user": "black"}
    colours |= {
        "attacker's SGU": "C3",
        **{f"class {n}": shade for n, shade in enumerate(shades, 1)},
    }
    palette = ListedColormap(list(colours.values()))
    ranks = np.unique(-np.array(settings.weights), return_inverse=True)[1]
    holders = np.tile(4 + ranks, (settings.neighbourhoods, 1))
    if settings.attacker:
        holders[0, -1] = 3
    figure.set_size_inches(10, 0.6 + len(plays) * min(1 + 0.15 * settings.channels, 4))
    panels = figure.subplots(len(plays), squeeze=False, sharex=True)[:, 0]
    for axes, (label, states) in zip(panels, plays.items(), strict=True):
        grid = np.zeros((settings.channels, len(states)), int)
        for stage, state in enumerate(states):
            grid[state["was_posed"][0], stage], grid[state["was_primary"][0], stage] = 2, 1
            channel = state["channel"][0]
            grid[channel[channel >= 0], stage] = holders[channel >= 0]
        edges = 0, grid.shape[1], len(grid) + 0.5, 0.5
        axes.imshow(grid, palette, NoNorm(), aspect="auto", interpolation="none", extent=edges)
        axes.set(title=label, ylabel="channel")
        axes.locator_params("y", nbins=4, integer=True, min_n_ticks=1)
    panels[-1].set_xlabel("stage")
    handles = [
        Patch(facecolor=colour, edgecolor="0.5", label=name) for name, colour in colours.items()
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=6)
