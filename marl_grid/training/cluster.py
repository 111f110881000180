"""A Ray to work on, and the checks that it is fit for a run."""

import logging
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import AuthenticationError, RayError, RayTaskError
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from marl_grid.core.errors import InputError, TrainingError
from marl_grid.core.imports import user_modules
from marl_grid.training.local_ray import local_ray
from marl_grid.training.pools import Bundles


@contextmanager
def ray_session(address: str | None, cpus: int, gpus: int) -> Iterator[None]:
    """The caller's own Ray, or the cluster at `address`, or else a new one with these resources."""
    with ExitStack() as stack:
        if not (address or ray.is_initialized()):
            stack.enter_context(local_ray(cpus, gpus))
        else:
            if not ray.is_initialized():
                stack.callback(ray.shutdown)
                _connect(str(address))
            _check_packages()
        try:
            yield
        except RayError as error:
            if isinstance(error, RayTaskError):  # a bug in what it ran
                raise
            raise TrainingError(f"Ray has failed: {str(error).splitlines()[0]}") from None


def _connect(address: str) -> None:
    if "://" in address:
        raise InputError(
            f"--address: {address} is a client's or a dashboard's. Run on a node of the cluster, "
            "with HOST:PORT or auto, or through ray job submit."
        )
    main = threading.current_thread() is threading.main_thread()
    handler = signal.getsignal(signal.SIGTERM)
    try:
        if address != "auto":  # Ray itself would try for minutes
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        modules = {"py_modules": user_modules()} if user_modules() else None
        ray.init(address, runtime_env=modules, logging_level=logging.ERROR)
    except (OSError, ValueError, OverflowError, AuthenticationError) as error:
        raise InputError(f"--address: can't join a Ray cluster at {address}: {error}") from None
    finally:
        if main:
            signal.signal(signal.SIGTERM, handler)


def _digester() -> Callable[[], str | None]:
    def digest() -> str | None:
        """Nested, so that Ray sends its code to nodes that may not have this package."""
        from hashlib import sha256
        from importlib.util import find_spec

        spec = find_spec("marl_grid")
        if not (spec and spec.origin):
            return None
        files = sorted(Path(spec.origin).parent.rglob("*.py"))
        return sha256("".join(file.read_text("utf-8") for file in files).encode()).hexdigest()[:8]

    return digest


code_digest = lru_cache(_digester())


def _on_each_node[R](function: Callable[[], R]) -> dict[str, R]:
    """By the name of each node that can take work."""
    task, calls = ray.remote(num_cpus=0)(function), {}
    for node in ray.nodes():
        if node["Alive"] and node["Resources"].get("CPU"):
            place = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            name = f"{node['NodeManagerHostname']} ({node['NodeID'][:8]})"
            calls[name] = task.options(scheduling_strategy=place).remote()
    return dict(zip(calls, ray.get(list(calls.values())), strict=True))


def _check_packages() -> None:
    for node, digest in _on_each_node(_digester()).items():
        if digest != code_digest():
            found = "another version of marl_grid" if digest else "no marl_grid"
            raise InputError(f"the node {node} has {found}. Install the same one on every node.")


def has_room(bundles: Bundles, seconds: float) -> bool:
    """Asking also makes a cluster that autoscales add nodes."""
    request = placement_group(bundles)
    try:
        return bool(request.wait(seconds))
    finally:
        remove_placement_group(request)


def await_room(bundles: Bundles, seconds: float, warn: Callable[[str], None]) -> None:
    """Wait a while, since a cluster may be busy, or grow when it is asked."""
    if not bundles:
        return
    needs = {kind: sum(bundle.get(kind, 0) for bundle in bundles) for kind in ("CPU", "GPU")}
    if has_room(bundles, 3):
        return
    wanted = " and ".join(f"{need:g} {kind}s" for kind, need in needs.items() if need)
    free, total = ray.available_resources(), ray.cluster_resources()
    state = f"{free.get('CPU', 0):g} of the cluster's {total.get('CPU', 0):g} CPUs are free"
    warn(f"Waiting up to {seconds:g} s for {wanted}: {state}.")
    if not has_room(bundles, seconds):
        raise InputError(f"wait: there was no room for {wanted} within {seconds:g} s: {state}")


def fetch(calls: Any) -> Any:
    """`ray.get`, with our own errors as their plain messages."""
    try:
        return ray.get(calls)
    except RayTaskError as error:
        if isinstance(error.cause, InputError | TrainingError):
            raise error.cause from None
        raise
