"""What a filter can put in place of an observation that it doubts."""

import numpy as np

from marl_grid.core.arrays import Arrays
from marl_grid.core.features import Layout


def usual_values(honest: Arrays, layout: Layout, role: str) -> Arrays:
    """The honest mean, step by step, of each field that rests on others' reports."""
    episode, agent = np.nonzero(honest[f"{role}.acts"])
    step, usual = honest["step"][episode], {}
    counts = np.bincount(step)
    for name, field in layout.fields.items():
        if field.exposed and field.per_agent:
            values = honest[name][episode, agent].reshape(len(step), -1)
            sums = np.stack([np.bincount(step, column) for column in values.T], axis=1)
            means = sums / np.maximum(counts, 1)[:, None]
            means[counts == 0] = values.mean(axis=0)
            usual[name] = means.reshape(len(counts), *field.shape)
    return usual
