"""A lineup on disk: one safetensors file of arrays, and one JSON file that describes them."""

import json
from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from safetensors import SafetensorError
from safetensors.numpy import load, save

from marl_grid.core.arrays import Arrays, group, prefixed
from marl_grid.core.errors import InputError, suggest
from marl_grid.core.features import Layout
from marl_grid.core.files import write_whole
from marl_grid.core.simulation import ActionSpace
from marl_grid.envs import simulation_class
from marl_grid.networks.architectures import load_weights, make_architecture, weights_of
from marl_grid.networks.player import NetworkPlayer
from marl_grid.policies.catalog import make_filter, make_script
from marl_grid.policies.lineup import Lineup, Seat
from marl_grid.policies.mixture import MixedFilters, Mixture

FORMAT = 1
DESCRIPTION, WEIGHTS = "lineup.json", "weights.safetensors"


def stage_folder(run: Path, stage: str, kind: str = "policies", trial: int = 0) -> Path:
    return run / kind / str(trial) / stage


def is_saved(folder: Path) -> bool:
    return (folder / DESCRIPTION).exists()


def save_lineup(lineup: Lineup, folder: Path) -> None:
    """Each file is replaced at once, and the description last: where it exists, so do weights."""
    description, arrays = _pack(lineup)
    head = {"format": FORMAT, "env": lineup.env, "learned": lineup.learned}
    head |= {"substitute": lineup.substitute, "interim": lineup.interim}
    arrays |= prefixed("record", lineup.record)
    folder.mkdir(parents=True, exist_ok=True)
    text = json.dumps(head | description, indent=1)
    write_whole(folder / WEIGHTS, save(arrays))
    write_whole(folder / DESCRIPTION, text)


def load_lineup(folder: Path) -> Lineup:
    try:
        description = json.loads((folder / DESCRIPTION).read_bytes())
        if description["format"] != FORMAT:
            raise InputError(
                f"{folder}: has format {description['format']}, and this version of marl_grid "
                f"reads format {FORMAT}. Upgrade it."
            )
        arrays = load((folder / WEIGHTS).read_bytes())
        return replace(
            _unpack(description, description["env"], arrays, str(folder)),
            learned=tuple(description["learned"]),
            substitute=description["substitute"],
            interim=description["interim"],
            record=group("record", arrays),
        )
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        raise InputError(f"{folder}: the saved policies are damaged ({error!r:.200})") from None


def saved_stages(run: Path, trial: int | None = None) -> dict[str, Path]:
    """The folders of a trial's finished stages. Where a run has one, it needn't be named."""
    if trial is None:
        trials = sorted(int(path.name) for path in run.glob("policies/*") if path.name.isdecimal())
        if len(trials) > 1:
            raise InputError(f"{run}: has trials {trials[0]} to {trials[-1]}. Name the trial.")
        trial = trials[0] if trials else 0
    found = sorted(stage_folder(run, "", trial=trial).glob(f"*/{DESCRIPTION}"))
    if not found:
        raise InputError(
            f"{run}: holds no finished stage of a run" + f" in trial {trial}" * bool(trial)
        )
    return {path.parent.name: path.parent for path in found}


def load_stage(run: Path, stage: str, trial: int | None = None) -> Lineup:
    stages = saved_stages(run, trial)
    if stage not in stages:
        raise InputError(f"{run}: has no finished stage '{stage}'. {suggest(stage, stages)}")
    return load_lineup(stages[stage])


def hosted(lineup: Lineup, env: dict[str, Any], roles: Sequence[str]) -> Lineup:
    """These roles of a lineup and its filters, as the environment that hosts its own runs them."""
    description, arrays = _pack(lineup)
    description["players"] = {r: p for r, p in description["players"].items() if r in roles}
    learned = tuple(role for role in lineup.learned if role in roles)
    moved = _unpack(description, env, arrays, "the saved stage")
    return replace(moved, learned=learned, substitute=lineup.substitute, record=lineup.record)


def fingerprint(lineup: Lineup) -> str:
    """Equal for lineups with the same players and filters, whichever run or stage they are from."""
    description, arrays = _pack(lineup)
    return sha256(json.dumps(description, sort_keys=True).encode() + save(arrays)).hexdigest()


def _pack(lineup: Lineup) -> tuple[dict[str, Any], Arrays]:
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
        members = [_pack(mixture.members[member]) for member in playing]
        mixed.append(
            {"shares": mixture.shares[playing].tolist(), "members": [m for m, _ in members]}
        )
        for number, (_, own) in enumerate(members):
            arrays |= prefixed(f"mixtures/{place}/{number}", own)
    # safetensors writes memory as it lies, so a strided view would be saved wrongly.
    dense = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    return {"players": players, "filters": filters, "mixtures": mixed}, dense


def _unpack(description: dict[str, Any], env: dict[str, Any], arrays: Arrays, where: str) -> Lineup:
    domain = simulation_class(env["name"])
    mixtures = [
        Mixture(
            [
                _unpack(member, env, group(f"mixtures/{place}/{number}", arrays), where)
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
