"""What a stage leaves behind: who played each role, and behind which filters."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from marl_grid.attacks.objective import find_network
from marl_grid.core.arrays import Arrays, Ints
from marl_grid.core.chain import Match
from marl_grid.core.errors import InputError, located
from marl_grid.core.filter import Filter
from marl_grid.core.keys import edited, file_digests
from marl_grid.core.perturbation import Perturbation
from marl_grid.core.player import Player, Script, Scripted
from marl_grid.core.settings import Component
from marl_grid.core.simulation import Simulation
from marl_grid.networks.player import NetworkPlayer
from marl_grid.networks.users_policy import UsersPolicy
from marl_grid.policies.catalog import default_script, script_for
from marl_grid.policies.mixture import MixedFilters, MixedPlayer, Mixture
from marl_grid.policies.provenance import Origin

Seat = NetworkPlayer | Script | Mixture
Attack = NetworkPlayer | Script | Perturbation


@dataclass(frozen=True)
class Lineup:
    env: dict[str, Any]  # the environment that its stage really ran in, without paths
    players: dict[str, Seat]
    filters: list[Filter] = field(default_factory=list)
    learned: tuple[str, ...] = ()  # the roles that the stage itself trained
    substitute: bool = False  # whether this is the attacker's model of its victims, and no defense
    record: Arrays = field(
        default_factory=dict
    )  # facts of its data, and all that it is `fitted_on`
    interim: bool = False  # a league's, on the way to its defense
    ranked: bool = True  # whether it plays in evaluations at all
    operator: dict[str, Any] = field(default_factory=dict)  # its own settings, by dotted key
    origin: Origin = field(default_factory=Origin)

    @classmethod
    def mixed(cls, mixture: Mixture, env: dict[str, Any]) -> Lineup:
        roles = mixture.members[0].players
        return cls(env, dict.fromkeys(roles, mixture), [MixedFilters.of(mixture)])

    def unmixed(self) -> Lineup:
        """A mixture of one member is that member."""
        only = self.filters[0] if len(self.filters) == 1 else None
        if isinstance(only, MixedFilters) and only.mixture.shares.max() == 1:
            return replace(only.mixture.members[only.mixture.heaviest], operator=self.operator)
        return self

    def without_attacker(self, simulation: Simulation) -> Lineup:
        players = {
            role: seat for role, seat in self.players.items() if role != simulation.threat.attacker
        }
        return replace(self, players=players, learned=())

    def guarded(self, simulation: Simulation) -> bool:
        """Whether anything defends these defenders."""
        idle = (seat == default_script(simulation, role) for role, seat in self.players.items())
        own = bool(self.filters or self.operator)
        return own or (simulation.threat.players_defend and not all(idle))

    def match(
        self, simulation: Simulation, attack: Attack | None = None, substitute: Player | None = None
    ) -> Match:
        """The lineup in play. A role that has no player behaves as its default script does."""
        seats = dict(self.players)
        if simulation.threat.attacker and isinstance(attack, Seat):
            seats[simulation.threat.attacker] = attack
        perturbation = attack if isinstance(attack, Perturbation) else None
        if perturbation and (script := simulation.threat.surfaces[perturbation.surface].script):
            role = str(simulation.threat.attacker)
            seats[role] = script_for({"name": script}, simulation, role, role)
        players = {role: _seated(seats.get(role), simulation, role) for role in simulation.roles}
        return Match(simulation, players, self.filters, perturbation, substitute)

    def exposed_to(self, simulation: Simulation, attack: Attack | None) -> bool:
        """False where the attack needs gradients that its victim's player doesn't have."""
        if not (isinstance(attack, Perturbation) and attack.needs_network) or attack.substitute:
            return True
        role = simulation.threat.surfaces[attack.surface].role
        return bool(find_network(_seated(self.players.get(role), simulation, role), self.filters))

    def edited(self) -> list[str]:
        """In words, what has changed of the code and the files that its components rest on."""
        found = edited(self.origin.code)
        if set(self.origin.files) - set(file_digests(self.components()).values()):
            found.append("A file that a filter or script reads")
        return found

    def components(self) -> list[dict[str, Any]]:
        """The settings of its filters, scripts and networks."""
        seats = [getattr(seat, "architecture", seat) for seat in self.players.values()]
        parts = [
            part.model_dump(mode="json")
            for part in (*seats, *self.filters)
            if isinstance(part, Component)
        ]
        mixed = (screen.mixture for screen in self.filters if isinstance(screen, MixedFilters))
        return parts + [
            own for one in mixed for member in one.members for own in member.components()
        ]

    @property
    def fitted_on(self) -> Ints:
        """Hashes of the homes or charges that it and all its inputs learned from."""
        return self.record.get("fitted_on", np.empty(0, np.int64))

    def check_unseen(self, simulation: Simulation, where: str) -> None:
        held_out = simulation.data.held_out
        if seen := np.isin(held_out, self.fitted_on).sum():
            raise InputError(
                f"{where}: can't be tested on its own training data: it learns from {seen:,} of "
                f"the {len(held_out):,} homes or charges that are held out for testing. Split the "
                "data alike in every stage and evaluation."
            )

    def check_fit(self, simulation: Simulation, env: str, where: str) -> None:
        """Refuse a saved lineup whose networks would misread this simulation."""
        if self.env["name"] != env:
            raise InputError(f"{where}: was trained in '{self.env['name']}', not in '{env}'")
        for role, seat in self.players.items():
            if isinstance(seat, Mixture):
                for member in seat.members:
                    member.check_fit(simulation, env, where)
                continue
            if not isinstance(seat, NetworkPlayer):
                with located(where):
                    seat.plays(simulation, role)  # a script may refuse these settings
                continue
            if role not in simulation.roles:
                raise InputError(
                    f"{where}: has a policy for '{role}', but there is no such role here"
                )
            with located(where):
                seat.architecture.check(simulation.settings)
            spec, seat = simulation.roles[role], seat.sized_for(simulation)
            if seat.actions != spec.actions or (
                seat.menu and not np.array_equal(seat.table, spec.menus.get(seat.menu))  # type: ignore[arg-type]
            ):
                raise InputError(
                    f"{where}: '{role}' was trained with other actions than it has here"
                )
            for name, read in seat.layout.fields.items():
                if (
                    name not in simulation.readable(role)
                    or simulation.fields[name].shape != read.shape
                ):
                    raise InputError(
                        f"{where}: '{role}' reads '{name}', which is missing or differs"
                    )


def _seated(seat: Seat | None, simulation: Simulation, role: str) -> Player:
    seat = seat or default_script(simulation, role)
    if isinstance(seat, Mixture):
        members = [_seated(member.players.get(role), simulation, role) for member in seat.members]
        return MixedPlayer(seat, members)
    if isinstance(seat, UsersPolicy):
        return seat.player(simulation, role)
    return (
        Scripted(seat, simulation, role) if isinstance(seat, Script) else seat.sized_for(simulation)
    )
