"""A thief that adds what it hides to a neighbour's report leaves no gap, but the two move as one."""

import numpy as np

from marl_grid.core.arrays import Arrays, Floats
from marl_grid.envs.meters.evidence.clues import Clue, Doubt, log_odds, products, standard_errors

_DOUBT = Doubt(0.04)
_FADE = 0.7  # of earlier days' weight, in choosing whom to compare a home with


def daily_sums(news: Floats, learned: Arrays) -> Arrays:
    """`news` is (episodes, feeders, homes, days, steps)."""
    # Solar panels share their clouds, so daylight says nothing.
    dark = np.abs((np.arange(news.shape[-1]) + 1) / (news.shape[-1] + 1) - 0.52) > 0.22
    news = news[..., dark]
    rows = news.reshape(*news.shape[:3], -1)
    today = rows @ rows.mT
    # The earlier days choose, where there are any, so that luck isn't counted as evidence.
    together = learned.get("together", today)
    learned["together"] = _FADE * learned.get("together", 0) + today
    size = np.sqrt(np.diagonal(together, axis1=2, axis2=3)) + 1e-9
    # The neighbour has the thief's steps as well as its own, so it is the livelier one.
    alike = together / size[..., None, :] * (size[..., None, :] > size[..., None])
    episode, feeder, _ = np.indices(size.shape, sparse=True)
    partner = news[episode, feeder, alike.argmax(axis=-1)]
    return {"pair": products(news, partner) * (alike.max(axis=-1) > 0)[..., None, None]}


def pair_clues(days: Arrays) -> dict[str, Clue]:
    errors, since = standard_errors(days["pair"], _DOUBT)
    return {"shifted": Clue(log_odds(errors[0]), since[0])}
