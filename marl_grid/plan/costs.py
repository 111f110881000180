"""Rough costs, in simulated agent steps. They order the work and predict the time left."""

from marl_grid.core.simulation import Simulation
from marl_grid.plan.config import Stage
from marl_grid.plan.graph import Node, PayoffNode, StageNode
from marl_grid.plan.plan import Plan

_LEARNING = 20  # learning from a decision, against simulating one
_FITTING = 2_000_000  # for a filter that is fitted on examples
_PATIENCES, _TRIES = 3, 8  # that a stage usually takes; of each parameter in a search


def episodes_cost(simulation: Simulation, episodes: float) -> float:
    return max(1, episodes * simulation.horizon * simulation.footprint)


def expected_steps(stage: Stage) -> int:
    return min(stage.steps or 0, _PATIENCES * (stage.patience or stage.steps or 0))


def node_cost(plan: Plan, node: Node) -> float:
    if isinstance(node, PayoffNode):
        return episodes_cost(node.simulation, len(node.episodes.numbers))
    if not isinstance(node, StageNode):
        return 1
    setup, steps = plan.setups[node.name], expected_steps(node.recipe.stage)
    episodes = steps and steps / setup.job(setup.lineup()).steps_per_episode
    tries = _TRIES * sum(len(family.spans) + 0.1 for family in setup.families)
    episodes += tries * len(node.recipe.validation().numbers)
    fitting = _FITTING * sum(screen.needs_attack for screen in setup.filters)
    return episodes_cost(node.recipe.simulation, episodes) + _LEARNING * steps + fitting


def evaluation_cost(plan: Plan) -> float:
    """Before training, when it can only be guessed which stages will be distinct defenses."""
    role = plan.simulation.threat.attacker
    attackers = sum(role in s.learners and s.recipe.stage.ranked for s in plan.setups.values())
    defenses = sum(
        d.ranked and not (role in d.learned or d.interim or d.substitute)
        for d in plan.drafts.values()
    )
    cells = defenses * (1 + (attackers + len(plan.attacks)) * (len(plan.budgets) + 0.5))
    return episodes_cost(plan.simulation, cells * plan.config.evaluation.episodes)
