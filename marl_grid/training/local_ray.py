"""A Ray on this machine that listens on loopback, sends nothing out and leaves nothing behind."""

import logging
import os
import secrets
import signal
import site
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import ray

from marl_grid.core.imports import user_modules
from marl_grid.training.ray_internals import init_in, loopback_only

# Ray reads its token once per process.
_TOKEN = secrets.token_hex(32)


@contextmanager
def local_ray(cpus: int, gpus: int = 0) -> Iterator[None]:
    """Run Ray for the length of the block, unless the caller already has one."""
    if ray.is_initialized():
        yield
        return
    with ExitStack() as stack:
        # The name is short because Ray's socket paths may have 107 bytes.
        scratch = stack.enter_context(TemporaryDirectory(prefix="mg", ignore_cleanup_errors=True))
        # Without this file in its home, Ray asks cloud metadata addresses where it is running.
        Path(scratch, "ray_bootstrap_config.yaml").write_text("{}")
        # Workers must find the user's modules too.
        folders = [str(Path(path).parent) for path in user_modules()]
        search = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), *folders]))
        inherited = {"HOME": str(Path.home()), "PYTHONPATH": search}
        lasting = {
            "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN", _TOKEN),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "PYTHONUSERBASE": site.getuserbase(),  # `pip install --user` lives in the real home
        }
        stack.enter_context(patch.dict(os.environ, lasting))
        stack.enter_context(loopback_only())
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        stack.callback(ray.shutdown)
        with patch.dict(os.environ, HOME=scratch, USERPROFILE=scratch), _signals_held():
            init_in(
                scratch,
                address="local",
                num_cpus=cpus,
                num_gpus=gpus,
                include_dashboard=False,
                logging_level=logging.ERROR,
                runtime_env={"env_vars": inherited},
            )
        yield


@contextmanager
def _signals_held() -> Iterator[None]:
    """Processes that start meanwhile never get these. So they outlive a signal to the whole group,
    as SLURM and `timeout` send it, for as long as the run takes to save."""
    with ExitStack() as stack:
        if hasattr(signal, "pthread_sigmask"):
            before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGHUP])
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
        yield
