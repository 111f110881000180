"""Rough costs, in simulated agent steps. They order the work and predict the time left."""

from marl_grid.core.simulation import Simulation
from marl_grid.plan.graph import Node, PayoffNode, StageNode
from marl_grid.plan.plan import Plan

_LEARNING = 20  # learning from a decision, against simulating one
_FITTING = 2_000_000  # for a filter that is fitted on examples


def episodes_cost(simulation: Simulation, episodes: float) -> float:
    return max(1, episodes * simulation.horizon * simulation.footprint)


def node_cost(plan: Plan, node: Node) -> float:
    if isinstance(node, PayoffNode):
        return episodes_cost(node.simulation, len(node.episodes.numbers))
    if not isinstance(node, StageNode):
        return 1
    setup, steps = plan.setups[node.name], node.recipe.stage.steps or 0
    episodes = steps and steps / setup.job(setup.lineup()).steps_per_episode
    fitting = _FITTING * sum(screen.needs_attack for screen in setup.filters)
    return episodes_cost(node.recipe.simulation, episodes) + _LEARNING * steps + fitting


def evaluation_cost(plan: Plan) -> float:
    """Before training, when it can only be guessed which stages will be distinct defenses."""
    role = plan.simulation.threat.attacker
    attackers = sum(role in draft.learned for draft in plan.drafts.values())
    defenses = sum(
        not (role in d.learned or d.interim or d.substitute) for d in plan.drafts.values()
    )
    cells = defenses * (1 + (attackers + len(plan.attacks)) * (len(plan.budgets) + 0.5))
    return episodes_cost(plan.simulation, cells * plan.config.evaluation.episodes)
