"""The standard suite against the best possible attack, where that can be computed exactly.

python benchmarks/best_response.py [market] [radio] [--oracles-only]
"""

import sys
import tempfile
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import small_market
import small_radio
import yaml

import marl_grid
from marl_grid.core.arrays import Floats
from marl_grid.core.chain import Episodes, play
from marl_grid.core.player import Constant, Script
from marl_grid.envs import make_simulation
from marl_grid.evaluation.statistics import Estimate, mean, percent
from marl_grid.policies.catalog import script_for
from marl_grid.policies.lineup import Lineup

CASES = {"market": small_market, "radio": small_radio}
SEEDS = 0, 1, 2
TEST_SEED = 0


def utility(case: ModuleType, attack: Script | None, count: int | None = None) -> Floats:
    """What is at stake, in each test episode."""
    simulation = make_simulation(case.ENV)
    players = {r: script_for({"name": s}, simulation, r, r) for r, s in case.PLAYERS.items()}
    numbers = np.arange(count or case.EPISODES)
    episodes = Episodes(TEST_SEED, "test", numbers, [case.BUDGET * bool(attack)])
    match = Lineup({}, players).match(simulation, attack)
    return play(match, episodes)[simulation.threat.stake.metric].total


def damage(case: ModuleType, attacks: list[Script]) -> Estimate:
    """Of the most harmful of them, in % of what is at stake."""
    calm = utility(case, None)
    return percent(calm - min((utility(case, attack) for attack in attacks), key=np.sum), calm)


def checked_optimum(case: ModuleType) -> float:
    """The best response's damage on the test episodes, once the simulation has confirmed it."""
    computed = case.solve().utility
    played = mean(utility(case, case.BestResponse(), case.CHECKED_ON))
    print(f"  Victims' utility: computed {computed:.4f}, played {played.show(4)}")
    # The market's worlds are fixed, so its play has no noise.
    noise = 1e-9 if case is small_market else played.high - played.low
    assert abs(played.value - computed) <= noise, "the oracle doesn't match the simulation"
    best = damage(case, [case.BestResponse()]).value
    actions = range(make_simulation(case.ENV).roles["attacker"].actions.n)
    constant = damage(case, [Constant(action=[action]) for action in actions]).value
    print(f"  Optimum {best:.2f}%. Best constant action {constant:.2f}%: {constant / best:.3f}")
    return best


def suite_verdict(case: ModuleType, seed: int) -> Any:
    config = {
        "seed": seed,
        "env": case.ENV,
        "budgets": [case.BUDGET],
        "stages": [{"name": "victims", "players": case.PLAYERS}],
        "adversaries": "standard",
        "evaluation": {"episodes": case.EPISODES, "seed": TEST_SEED},
    }
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "config.yaml")).write_text(yaml.safe_dump(config))
        return marl_grid.run(path, out=Path(folder, "run"), quiet=True).verdict.iloc[0]


def main(words: list[str]) -> None:
    for name in [word for word in words if word != "--oracles-only"] or CASES:
        print(name, flush=True)
        best = checked_optimum(CASES[name])
        for seed in () if "--oracles-only" in words else SEEDS:
            found = suite_verdict(CASES[name], seed)
            print(
                f"  Seed {seed}: suite {found.damage_percent:.2f}% ({found.worst_attack}), "
                f"optimum {best:.2f}%, ratio {found.damage_percent / best:.3f}",
                flush=True,
            )


if __name__ == "__main__":
    main(sys.argv[1:])
