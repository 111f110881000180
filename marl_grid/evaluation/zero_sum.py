"""Zero-sum games."""

from typing import NamedTuple

import numpy as np

from marl_grid.core.arrays import Floats


class Equilibrium(NamedTuple):
    rows: Floats  # the mixture of the player who wants a high payoff
    columns: Floats
    value: float


def solve_zero_sum(payoffs: Floats) -> Equilibrium:
    """One linear program gives the rows' mixture, and its duals the columns'."""
    from scipy.optimize import linprog  # slow to import, and only a league needs it

    rows, columns = payoffs.shape
    scaled = (payoffs - payoffs.min()) / (np.ptp(payoffs) or 1)  # the solver's tolerances are fixed
    solution = linprog(
        c=[0] * rows + [-1],
        A_ub=np.hstack([-scaled.T, np.ones((columns, 1))]),
        b_ub=np.zeros(columns),
        A_eq=[[1] * rows + [0]],
        b_eq=[1],
        bounds=[(0, None)] * rows + [(None, None)],
    )
    found = (
        np.maximum(part, 0).round(9) for part in (solution.x[:-1], -solution.ineqlin.marginals)
    )
    defender, attacker = (part / part.sum() for part in found)
    return Equilibrium(defender, attacker, float(defender @ payoffs @ attacker))
