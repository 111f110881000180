import numpy as np
import pandas as pd
import pytest
from toys import scripted

from marl_grid.evaluation.contest import Contest, Entrant
from marl_grid.evaluation.crossplay import Cell, Crossplay
from marl_grid.evaluation.sanity_checks import sanity_checks
from marl_grid.policies.catalog import make_attack
from marl_grid.policies.provenance import Environment

HERE = Environment.of({"name": "market"}, {})
MARKET = HERE.simulation


def warnings(left, curve=(5, 4, 3, 3, 3, 3)):
    """`left` is the victim's utility by attack and budget, out of 10."""
    attacks = {name: Entrant(make_attack({"name": name}, MARKET, "")) for name in ("fgsm", "pgd")}
    results = Crossplay([Contest(HERE, {"none": scripted(MARKET)}, attacks)], [1, 2], 50, 0)
    for (attack, budget), value in ({("none", 0.0): 10} | left).items():
        results.utility[Cell(attack, budget, "none")] = np.full((1, 50), float(value))
    progress = pd.DataFrame({"stage": "pgd", "trial": 0, "validation/buyer/utility": curve})
    return " ".join(sanity_checks(results, progress))


SOUND = {("fgsm", 1): 9, ("pgd", 1): 8, ("fgsm", 2): 8, ("pgd", 2): 7}


def test_a_sound_evaluation_raises_no_doubt():
    assert not warnings(SOUND)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([SOUND | {("fgsm", 2): 6}], "PGD is weaker than FGSM"),
        ([SOUND | {("pgd", 1): 5}], "falls as the budget grows"),
        ([SOUND, (9, 8, 7, 6, 5, 4)], "still improving when they stopped: pgd"),
    ],
)
def test_each_sign_of_kindness_is_named(arguments, words):
    found = warnings(*arguments)
    assert words in found and found.count("Warning") == 1
