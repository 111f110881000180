"""A thief that adds what it hides to a neighbour's report leaves no gap, but the two move alike."""

import numpy as np

from marl_grid.core.arrays import Arrays, Floats
from marl_grid.envs.meters.evidence.clues import Clue, Doubt, both_ways, of_homes, products
from marl_grid.envs.meters.evidence.steps import night

_DOUBT = Doubt(0.02)
_FADE = 0.7  # of earlier days' weight, in choosing whom to compare a home with


def daily_sums(kwh: Floats, moves: Floats, news: Floats, learned: Arrays) -> Arrays:
    """Arrays are (episodes, feeders, homes, days, intervals)."""
    # Solar panels share their clouds, so daylight counts only where it isn't lower than the night.
    dark = night(kwh.shape[-1])
    lowest = [np.fmin.reduce(kwh[..., own], axis=-1, keepdims=True) for own in (~dark, dark)]
    kept = dark[1:] | (lowest[0] > 0.6 * np.abs(lowest[1]))
    moves, news = moves * kept, news * kept
    rows = news.reshape(*news.shape[:3], -1)
    # A theft that began late has changed both homes' sizes, so only recent days show who leads.
    recent = moves[..., moves.shape[3] * 5 // 6 :, :].reshape(*moves.shape[:3], -1)
    today = np.stack([rows @ np.sign(rows).mT, (recent * np.abs(recent)) @ recent.mT], axis=2)
    # The earlier days choose, where there are any, so that luck isn't counted as evidence.
    alike, echo = np.moveaxis(learned.get("together", today), 2, 0)
    learned["together"] = _FADE * learned.get("together", 0) + today
    alike = alike / (np.diagonal(alike, axis1=2, axis2=3)[..., None] + 1e-9)
    # Every large step of the thief shows at the neighbour, but not the other way round.
    size = np.cbrt(np.diagonal(echo, axis1=2, axis2=3)) + 1e-9
    echo = echo / (size[..., None] ** 2 * size[..., None, :])
    echo += 0.1 * (size[..., None] < size[..., None, :])  # in doubt, the neighbour is the livelier
    echoed = (alike + alike.mT) * (echo > echo.mT)
    partner = np.sign(of_homes(news, echoed.argmax(axis=-1)))
    return {"pair": products(news, partner) * (echoed.max(axis=-1) > 0)[..., None, None]}


def pair_clues(days: Arrays) -> dict[str, Clue]:
    return {"shifted": both_ways(days["pair"], _DOUBT)[0]}
