"""A classifier that tells attacked observations from real ones (Li et al., section 5.3)."""

from collections.abc import Mapping
from functools import partial
from typing import Literal

import numpy as np
from pydantic import Field, PrivateAttr
from torch import nn

from marl_grid.core.arrays import Array, Arrays, Floats, group, prefixed
from marl_grid.core.draws import Draws, derive
from marl_grid.core.errors import TrainingError
from marl_grid.core.features import Layout
from marl_grid.core.filter import Examples, Filter, Filtered
from marl_grid.core.knowledge import DEFENDERS
from marl_grid.core.simulation import Simulation
from marl_grid.defenses.usual import usual_values
from marl_grid.networks.architectures import MLP, load_weights, margins, weights_of
from marl_grid.networks.repeats import once_each
from marl_grid.networks.supervised import fit_classifier


class Discriminator(Filter):
    """One network per defending role screens each agent's observation."""

    owner, needs_attack = DEFENDERS, True

    # repair: what others reported is replaced by its honest mean for that step.
    # refuse: the agent sits the step out, as in the paper.
    flagged: Literal["repair", "refuse"] = "repair"
    # The threshold is set for this rate on validation episodes. With null it is 0.5.
    false_alarms: float | None = Field(0.05, gt=0, lt=1)
    network: MLP = MLP(hidden=[32, 32, 32, 32])
    real: int = Field(20_000, ge=10, le=10_000_000)
    attacked: int = Field(20_000, ge=10, le=10_000_000)
    updates: int = Field(1000, ge=1)
    lr: float = Field(0.001, gt=0)

    _screens: dict[str, tuple[Layout, nn.Module]] = PrivateAttr(default_factory=dict)

    def fit(self, simulation: Simulation, examples: Examples, seed: int) -> Arrays:
        # Agents in one step share most of what they see, so take a few rows from many steps.
        episodes = -(-max(self.real, self.attacked) // (2 * simulation.horizon))
        agents = sum(role.count for role in simulation.roles.values())
        episodes = min(episodes, max(8, 2_000_000 // (agents * simulation.horizon)))
        honest = examples(episodes, attacked=False)
        attacked = examples(episodes, attacked=True)
        held_out = examples(episodes, attacked=False, split="validation")
        weights: Arrays = {}
        for role in simulation.defenders:
            layout = simulation.layout(role)
            rng = np.random.default_rng(derive(seed, role))
            real, fake = _rows(honest, layout, role, False), _rows(attacked, layout, role, True)
            if not len(fake):  # the attack leaves this role alone
                continue
            real, fake = rng.choice(real, self.real), rng.choice(fake, self.attacked)
            network = self.network.seeded(layout, 2, derive(seed, role, "weights"))
            labels = np.arange(len(real) + len(fake)) >= len(real)
            fit_classifier(
                network, np.concatenate([real, fake]), labels, self.updates, self.lr, rng
            )
            threshold = 0.0
            if self.false_alarms:
                scores = margins(network, _rows(held_out, layout, role, False))
                threshold = float(np.quantile(scores, 1 - self.false_alarms, method="higher"))
            fitted = {
                "threshold": np.array(threshold),
                **prefixed("layout", layout.to_arrays()),
                **prefixed("network", weights_of(network)),
                **prefixed("usual", usual_values(honest, layout, role)),
            }
            weights |= prefixed(role, fitted)
        if not weights:
            raise TrainingError(
                "the discriminator's attack never changed an observation. Its victims may have "
                "collapsed, so that they have no gradient: try a lower algorithm.lr for them"
            )
        return weights

    def load(self, weights: Arrays) -> None:
        super().load(weights)
        for role in sorted({key.split("/")[0] for key in weights}):
            layout = Layout.from_arrays(group(f"{role}/layout", weights))
            network = self.network.seeded(layout, 2, seed=0).eval()
            load_weights(network, group(f"{role}/network", weights))
            self._screens[role] = layout, network

    def __call__(self, observations: Arrays, state: Mapping[str, Array], draws: Draws) -> Filtered:
        changes, flags = {}, {}
        for role, (layout, network) in self._screens.items():
            acting = observations[f"{role}.acts"]
            flags[role] = flagged = np.zeros_like(acting)
            scores = once_each(partial(margins, network), layout.rows(observations, acting))
            flagged[acting] = scores > self.weights[f"{role}/threshold"]
            if self.flagged == "refuse":
                changes[f"{role}.acts"] = acting & ~flagged
                continue
            episode, agent = np.nonzero(flagged)
            for name, usual in group(f"{role}/usual", self.weights).items():
                step = np.minimum(observations["step"][episode], len(usual) - 1)
                changes[name] = observations[name].copy()
                changes[name][episode, agent] = usual[step]
        return Filtered(changes, flags)


def _rows(seen: Arrays, layout: Layout, role: str, tampered: bool) -> Floats:
    return layout.rows(seen, seen[f"{role}.acts"] & (seen[f"{role}.tampered"] == tampered))
