"""Every private name of Ray's that we touch. Check these first when Ray is upgraded."""

from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import ray
from ray._private import ray_constants


@contextmanager
def loopback_only() -> Iterator[None]:
    """Keep Ray from looking for this machine's network address. It reads the switch on import."""
    with patch.multiple(
        ray_constants, ENABLE_RAY_CLUSTER=False, RAY_ENABLE_UV_RUN_RUNTIME_ENV=False
    ):
        yield


def init_in(scratch: str, **options: Any) -> None:
    ray.init(_temp_dir=scratch, **options)


def runners_of(group: Any) -> list[Any]:
    return list(group._worker_manager.actors().values())


def learners_of(group: Any) -> list[Any]:
    """The local learner, or the actors of the remote ones."""
    return [group._learner] if group.is_local else list(group._workers or ())


def when_ready(actor: Any) -> Any:
    return actor.__ray_ready__.remote()


def kill_learners(group: Any) -> None:
    """Not gracefully: a learner may be waiting for a peer that is gone."""
    for actor in group._workers or ():
        ray.kill(actor)
    group._is_shut_down = True


class AlgorithmHooks:
    """Goes before RLlib's `Algorithm` among a class's bases."""

    def _setup_logdir(self) -> None:
        # The stock one leaves a folder in the user's home.
        self.scratch = TemporaryDirectory(prefix="marl-grid-")
        self._logdir = self.scratch.name

    def set_up_metrics(self: Any) -> None:
        self._set_up_metrics()


class LearnerHooks:
    """Goes before RLlib's `TorchLearner` among a class's bases."""

    def _make_modules_ddp_if_necessary(self) -> None:
        """Our learners sum their gradients themselves."""
