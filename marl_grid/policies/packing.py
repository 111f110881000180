"""A lineup's players and filters as plain values, for files, digests and other processes."""

import json
from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from safetensors.numpy import save

from marl_grid.core.arrays import Arrays, group, prefixed
from marl_grid.core.features import Layout
from marl_grid.core.simulation import ActionSpace
from marl_grid.envs import simulation_class
from marl_grid.networks.architectures import load_weights, make_architecture, weights_of
from marl_grid.networks.player import NetworkPlayer
from marl_grid.policies.catalog import make_filter, make_script
from marl_grid.policies.lineup import Lineup, Seat
from marl_grid.policies.mixture import MixedFilters, Mixture


class Packed(NamedTuple):
    """Each `unpack` makes new objects, so no stage can change what another one has."""

    head: Lineup  # all but its players and filters
    description: dict[str, Any]
    arrays: Arrays

    def unpack(self, where: str = "") -> Lineup:
        built = _build(self.description, self.head.env, self.arrays, where)
        return replace(self.head, players=built.players, filters=built.filters)


def pack(lineup: Lineup) -> Packed:
    return Packed(replace(lineup, players={}, filters=[]), *_describe(lineup))


def fingerprint(lineup: Lineup) -> str:
    """Equal for the same players, filters and operator's settings, whichever stage has them."""
    description, arrays = _describe(lineup)
    text = json.dumps([description, lineup.operator], sort_keys=True)
    return sha256(text.encode() + save(arrays)).hexdigest()


def hosted(lineup: Lineup, env: dict[str, Any], roles: Sequence[str]) -> Lineup:
    """These roles of a lineup and its filters, as the environment that hosts its own runs them."""
    head, description, arrays = pack(lineup)
    description["players"] = {r: p for r, p in description["players"].items() if r in roles}
    head = replace(
        head,
        env=env,
        learned=tuple(role for role in lineup.learned if role in roles),
        operator={f"{lineup.env['name']}.{key}": value for key, value in lineup.operator.items()},
    )
    return Packed(head, description, arrays).unpack("the saved stage")


def _describe(lineup: Lineup) -> tuple[dict[str, Any], Arrays]:
    players: dict[str, Any] = {}
    arrays: Arrays = {}
    mixtures = [screen.mixture for screen in lineup.filters if isinstance(screen, MixedFilters)]
    for role, seat in lineup.players.items():
        if isinstance(seat, Mixture):
            players[role] = {"mixture": mixtures.index(seat)}
            continue
        if not isinstance(seat, NetworkPlayer):
            players[role] = {"script": seat.model_dump(mode="json")}
            continue
        players[role] = {
            "network": seat.architecture.model_dump(mode="json"),
            "actions": _describe_space(seat.actions),
            "menu": seat.menu,
            "threshold": seat.threshold,
        }
        arrays |= prefixed(f"players/{role}/network", weights_of(seat.network))
        arrays |= prefixed(f"players/{role}/layout", seat.layout.to_arrays())
        if seat.table is not None:
            arrays[f"players/{role}/menu"] = seat.table
    for place, screen in enumerate(lineup.filters):
        arrays |= prefixed(f"filters/{place}", screen.weights)
    filters = [screen.model_dump(mode="json") for screen in lineup.filters]
    mixed = []
    for place, mixture in enumerate(mixtures):
        playing = np.flatnonzero(mixture.shares)
        members = [_describe(mixture.members[member]) for member in playing]
        mixed.append(
            {"shares": mixture.shares[playing].tolist(), "members": [m for m, _ in members]}
        )
        for number, (_, own) in enumerate(members):
            arrays |= prefixed(f"mixtures/{place}/{number}", own)
    # safetensors writes memory as it lies, so a strided view would be saved wrongly.
    dense = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    return {"players": players, "filters": filters, "mixtures": mixed}, dense


def _build(description: dict[str, Any], env: dict[str, Any], arrays: Arrays, where: str) -> Lineup:
    domain = simulation_class(env["name"])
    mixtures = [
        Mixture(
            [
                _build(member, env, group(f"mixtures/{place}/{number}", arrays), where)
                for number, member in enumerate(entry["members"])
            ],
            np.array(entry["shares"]),
        )
        for place, entry in enumerate(description["mixtures"])
    ]
    players: dict[str, Seat] = {}
    for role, entry in description["players"].items():
        if "mixture" in entry:
            players[role] = mixtures[entry["mixture"]]
            continue
        if "script" in entry:
            players[role] = make_script(entry["script"], domain, where)
            continue
        own = group(f"players/{role}", arrays)
        players[role] = player = NetworkPlayer(
            role,
            Layout.from_arrays(group("layout", own)),
            _build_space(entry["actions"]),
            make_architecture(entry["network"], domain.catalog.networks, where),
            entry["menu"],
            own.get("menu"),
            threshold=entry["threshold"],
        )
        load_weights(player.network, group("network", own))
    filters = [
        MixedFilters.of(mixtures.pop(0))
        if spec["name"] == "mixture"
        else make_filter(spec, domain, where)
        for spec in description["filters"]
    ]
    for place, screen in enumerate(filters):
        screen.load(group(f"filters/{place}", arrays))
    return Lineup(env, players, filters)


def _describe_space(space: ActionSpace) -> dict[str, Any]:
    if isinstance(space, Box):
        return {"low": space.low.tolist(), "high": space.high.tolist()}
    return {"n": int(space.n)} if isinstance(space, Discrete) else {"nvec": space.nvec.tolist()}


def _build_space(entry: dict[str, Any]) -> ActionSpace:
    if "low" in entry:
        return Box(np.array(entry["low"], np.float32), np.array(entry["high"], np.float32))
    return Discrete(entry["n"]) if "n" in entry else MultiDiscrete(entry["nvec"])
