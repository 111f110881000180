"""Who meets whom in an evaluation."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from marl_grid.core.chain import Match
from marl_grid.core.errors import InputError, suggest
from marl_grid.core.perturbation import Perturbation
from marl_grid.core.player import Script
from marl_grid.core.simulation import Simulation
from marl_grid.networks.player import NetworkPlayer
from marl_grid.policies.lineup import Attack, Lineup
from marl_grid.policies.packing import fingerprint
from marl_grid.policies.provenance import Environment

NONE, WORST = "none", "worst"
_LEARNED_ELSEWHERE = "These defenses were made with another env.{} than they are played with here"
_NOT_ADAPTED = "These attackers were made with another env.{}, so they don't count as adapted"


@dataclass(frozen=True)
class Entrant:
    attack: Attack
    adapted_to: str | None = None  # the defense that it was trained against
    substitute: NetworkPlayer | None = None

    @classmethod
    def named(
        cls,
        name: str,
        attacks: Mapping[str, Attack],
        simulation: Simulation,
        stages: Mapping[str, Lineup],
    ) -> Entrant:
        """A stage's attacker, or an untrained attack with the substitute that it names."""
        if name not in attacks:
            trained = stages[name].players[str(simulation.threat.attacker)]
            assert isinstance(trained, NetworkPlayer | Script)
            return cls(trained)
        attack = attacks[name]
        if not (isinstance(attack, Perturbation) and attack.substitute):
            return cls(attack)
        role = simulation.threat.surfaces[attack.surface].role
        models = {
            stage: seat
            for stage, lineup in stages.items()
            if isinstance(seat := lineup.players.get(role), NetworkPlayer)
        }
        if attack.substitute not in models:
            raise InputError(
                f"attacks.{name}.substitute: no earlier stage '{attack.substitute}' has a network "
                f"for '{role}'. {suggest(attack.substitute, models)}"
            )
        return cls(attack, substitute=models[attack.substitute])

    def match(self, lineup: Lineup, simulation: Simulation) -> Match:
        return lineup.match(simulation, self.attack, self.substitute)

    @property
    def learned(self) -> bool:
        return isinstance(self.attack, NetworkPlayer)

    @property
    def means(self) -> str | None:
        """The menu or surface that it keeps to. None is all of the attacker's actions."""
        return self.attack.surface if isinstance(self.attack, Perturbation) else self.attack.menu


@dataclass
class Contest:
    environment: Environment
    defenses: dict[str, Lineup] = field(default_factory=dict)
    attacks: dict[str, Entrant] = field(default_factory=dict)
    baselines: dict[str, Lineup] = field(default_factory=dict)  # scripted defenders
    stages: dict[str, str] = field(default_factory=dict)  # the first that has each defense
    names: dict[str, str] = field(default_factory=dict)  # the defense that each stage has
    trained_with: dict[str, str] = field(default_factory=dict)  # by defense, where that isn't here
    caveats: dict[str, list[str]] = field(default_factory=dict)  # a sentence, and whom it is about

    @property
    def simulation(self) -> Simulation:
        return self.environment.simulation

    def enter(self, stages: Mapping[str, Lineup], budget: float) -> None:
        """Add each distinct defense under its first stage's name, and each learned attacker.

        The first lineup that has nothing to defend it is the undefended system, `none`.
        """
        names: dict[str, str] = {}
        substitutes: dict[str, NetworkPlayer] = {}
        simulation, threat = self.simulation, self.simulation.threat
        for stage, lineup in stages.items():
            if not lineup.ranked:
                continue
            defense = lineup.without_attacker(simulation)
            key = fingerprint(defense)
            # A league's result keeps its name even with one member, as other seeds' may differ.
            if lineup.interim and key not in names:
                key = fingerprint(defense.unmixed())
            model = lineup.players.get(threat.victim)
            if lineup.substitute and isinstance(model, NetworkPlayer):
                substitutes[key] = model
            if key not in names and key not in substitutes and not lineup.interim:
                names[key] = stage if defense.guarded(simulation) or NONE in self.defenses else NONE
                self.defenses[names[key]], self.stages[names[key]] = defense, stage
                envs = lineup.origin.trained_in.values()
                if other := self._elsewhere(_LEARNED_ELSEWHERE, stage, lineup, *envs):
                    self.trained_with[names[key]] = other
            self.names |= {stage: names[key]} if key in names else {}
            if threat.attacker in lineup.learned:
                seat = lineup.players[threat.attacker]
                assert isinstance(seat, NetworkPlayer | Script)
                adapted = key in names and self._has_adapted(stage, lineup, budget)
                target = names[key] if adapted else None
                self.attacks[stage] = Entrant(seat, target, substitutes.get(key))

    def _has_adapted(self, stage: str, lineup: Lineup, budget: float) -> bool:
        """Whether an attacker trained on the very system that it now meets. If not, note why."""
        reasons = [
            f"{part} has changed since these attackers trained, so they haven't adapted to it"
            for part in lineup.edited()
        ]
        if not lineup.origin.budgets[0] <= budget <= lineup.origin.budgets[1]:
            reasons.append(
                f"These attackers never trained with a budget of {budget:g}, and haven't adapted "
                "to it"
            )
        for reason in reasons:
            self.caveats.setdefault(reason, []).append(stage)
        return not (self._elsewhere(_NOT_ADAPTED, stage, lineup, lineup.env) or reasons)

    def _elsewhere(self, sentence: str, stage: str, lineup: Lineup, *envs: dict[str, Any]) -> str:
        """What differs in these settings from those that the lineup is played under, noted."""
        found = self.environment.operated(lineup.operator).differences(*envs)
        if found:
            self.caveats.setdefault(sentence.format(", env.".join(sorted(found))), []).append(stage)
        return ", ".join(f"{key}={value}" for key, value in sorted(found.items()))

    def match(self, attack: str, defense: str) -> Match:
        lineup = (self.defenses | self.baselines)[defense]
        simulation = self.environment.operated(lineup.operator).simulation
        if attack == NONE:
            return lineup.match(simulation)
        return self.attacks[attack].match(lineup, simulation)

    def meets(self, attack: str, defense: str) -> bool:
        """A script that was searched for against one defense is a control for that one only."""
        entrant = self.attacks[attack]
        if not entrant.learned and entrant.adapted_to not in (None, defense):
            return False
        return self.defenses[defense].exposed_to(self.simulation, entrant.attack)

    def real(self) -> list[str]:
        """All attacks but those on a surface that no attacker controls."""
        surfaces = self.simulation.threat.surfaces
        return [
            name
            for name, entrant in self.attacks.items()
            if not isinstance(entrant.attack, Perturbation) or surfaces[entrant.attack.surface].real
        ]

    def adapted(self, defense: str) -> list[str]:
        return [name for name, entrant in self.attacks.items() if entrant.adapted_to == defense]

    def trained(self, defense: str) -> list[str]:
        """Those that adapted by learning, or if there are none, by a search."""
        adapted = self.adapted(defense)
        return [name for name in adapted if self.attacks[name].learned] or adapted

    def first_attacked(self) -> str:
        """The defense that the findings and the sample episode are about."""
        order = sorted(self.defenses, key=lambda name: (not self.adapted(name), name != NONE))
        return order[0]

    def rivals(self, attack: str) -> list[str]:
        """The attacks, itself included, that use no means beyond this learned attacker's."""
        assert self.simulation.threat.attacker
        role = self.simulation.roles[self.simulation.threat.attacker]
        own = self.attacks[attack].means

        def within(entrant: Entrant) -> bool:
            if entrant.means and entrant.means in role.menus:
                return own is None or role.within(entrant.means, own)
            return own is None and entrant.means is None

        return [name for name, entrant in self.attacks.items() if within(entrant)]
