"""What a stage chooses on validation episodes before it trains: a script, or where to start."""

from dataclasses import replace

from marl_grid.core.player import Script
from marl_grid.networks.player import NetworkPlayer
from marl_grid.plan.search import best_script
from marl_grid.plan.setup import Setup
from marl_grid.policies.lineup import Lineup, Seat
from marl_grid.training.imitation import imitate
from marl_grid.training.validation import validate


def searched(setup: Setup, lineup: Lineup) -> Lineup:
    """With the script that earns the attacker most."""
    role = str(setup.recipe.simulation.threat.attacker)
    best = best_script(setup.families, lambda script: _score(setup, lineup, role, script))
    return _with(lineup, role, best)


def started(setup: Setup, lineup: Lineup) -> Lineup:
    """With each learner at the best of its starts. A script is learned by imitation."""
    for role, starts in setup.starts.items():
        scores = [_score(setup, lineup, role, start) for start in starts] if starts[1:] else [0.0]
        if isinstance(best := starts[scores.index(max(scores))], Script):
            player, episodes = lineup.players[role], setup.recipe.validation()
            assert isinstance(player, NetworkPlayer)
            scripted = setup.matches(_with(lineup, role, best))
            imitate(player, scripted, replace(episodes, split="train"))
        else:
            lineup = _with(lineup, role, best)
    return lineup


def _with(lineup: Lineup, role: str, seat: Seat) -> Lineup:
    return replace(lineup, players=lineup.players | {role: seat})


def _score(setup: Setup, lineup: Lineup, role: str, seat: Seat) -> float:
    matches = setup.matches(_with(lineup, role, seat))
    return float(validate(matches, [role], setup.recipe.validation(), setup.shares).returns.mean())
