"""Who meets whom in an evaluation."""

from dataclasses import dataclass, field

from marl_grid.core.chain import Match
from marl_grid.core.perturbation import Perturbation
from marl_grid.core.simulation import Simulation
from marl_grid.networks.player import NetworkPlayer
from marl_grid.policies.catalog import default_script
from marl_grid.policies.lineup import Attack, Lineup
from marl_grid.policies.storage import fingerprint

NONE, WORST = "none", "worst"


@dataclass(frozen=True)
class Entrant:
    attack: Attack
    adapted_to: str | None = None  # the defense that it was trained against
    substitute: NetworkPlayer | None = None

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
    simulation: Simulation
    defenses: dict[str, Lineup] = field(default_factory=dict)
    attacks: dict[str, Entrant] = field(default_factory=dict)
    baselines: dict[str, Lineup] = field(default_factory=dict)  # scripted defenders
    stages: dict[str, str] = field(default_factory=dict)  # the first that has each defense

    def enter(self, stages: dict[str, Lineup]) -> None:
        """Add each distinct defense under its first stage's name, and each learned attacker.

        The first lineup that has nothing to defend it is the undefended system, `none`.
        """
        names: dict[str, str] = {}
        substitutes: dict[str, NetworkPlayer] = {}
        simulation, attacker = self.simulation, self.simulation.threat.attacker
        for stage, lineup in stages.items():
            defense = lineup.without_attacker(simulation)
            key = fingerprint(defense)
            # A league's result keeps its name even with one member, as other seeds' may differ.
            if lineup.interim and key not in names:
                key = fingerprint(defense.unmixed())
            if lineup.substitute and isinstance(
                model := lineup.players[simulation.threat.victim], NetworkPlayer
            ):
                substitutes[key] = model
            if key not in names and key not in substitutes and not lineup.interim:
                names[key] = stage if self._guarded(defense) or NONE in self.defenses else NONE
                self.defenses[names[key]], self.stages[names[key]] = defense, stage
            if attacker in lineup.learned:
                seat = lineup.players[attacker]
                assert isinstance(seat, NetworkPlayer)
                self.attacks[stage] = Entrant(seat, names.get(key), substitutes.get(key))

    def _guarded(self, defense: Lineup) -> bool:
        simulation = self.simulation
        idle = (seat == default_script(simulation, role) for role, seat in defense.players.items())
        return bool(defense.filters) or (simulation.threat.players_defend and not all(idle))

    def match(self, attack: str, defense: str) -> Match:
        lineup = (self.defenses | self.baselines)[defense]
        if attack == NONE:
            return lineup.match(self.simulation)
        return self.attacks[attack].match(lineup, self.simulation)

    def meets(self, attack: str, defense: str) -> bool:
        return self.defenses[defense].exposed_to(self.simulation, self.attacks[attack].attack)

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
