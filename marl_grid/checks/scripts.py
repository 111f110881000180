"""A defending script's check: its actions must follow from one episode alone."""

from dataclasses import replace

from marl_grid.checks.comparing import Trace, difference
from marl_grid.checks.simulations import some_episodes
from marl_grid.core.chain import Episodes, Match, Rollout
from marl_grid.core.errors import InputError
from marl_grid.core.player import Script, Scripted
from marl_grid.core.simulation import Simulation

_LONGEST = 60  # steps that are played of an episode


def examine_script(script: Script, role: str, simulation: Simulation) -> None:
    match = Match(simulation, {role: Scripted(script, simulation, role)})
    first = _actions(match, role, episodes := some_episodes(simulation))
    _actions(match, role, replace(episodes, seed=1))
    if found := difference(first, _actions(match, role, episodes)):
        raise InputError(
            f"{script.name}: the same episodes came out differently the second time ({found}). A "
            "script may keep nothing between calls, and takes random numbers only from `draws`"
        )


def _actions(match: Match, role: str, episodes: Episodes) -> Trace:
    rollout, trace = Rollout(match, episodes), []
    while not rollout.done and rollout.step < _LONGEST:
        decisions = rollout.decide()
        trace.append({"actions": decisions[role].actions} if role in decisions else {})
        rollout.play_step(decisions)
    return trace
