"""Trials in parallel, on Ray Tune."""

import logging
import os
import shutil
import traceback
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from ray import cloudpickle, tune

from marl_grid.core.errors import InputError, TrainingError
from marl_grid.training.cluster import Bundles

Report = Callable[[dict[str, Any]], None]
_SWITCHES = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the new one prints even when told not to
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "0",
    "TUNE_WARN_THRESHOLD_S": "3600",
}
_RESTARTS = 3  # of a trial whose process is lost. It goes on from its own checkpoints.


def run_trials(
    work: Callable[[int, Report], None],
    needs: dict[int, Bundles],
    parallel: int | None,
    storage: Path,
    listen: Callable[[int, dict[str, Any]], None],
) -> dict[int, str]:
    """Call `work` for each trial in `needs`, and return the errors of those that failed.

    A trial's first bundle is its own. What it reports reaches `listen`.
    """

    class Listener(tune.Callback):
        def on_trial_result(self, *, trial: Any, result: dict[str, Any], **_: Any) -> None:
            if "news" in result:
                listen(trial.config["trial"], dict(result["news"]))

        def __reduce__(self) -> tuple[type, tuple[()]]:
            return tune.Callback, ()  # Tune saves its callbacks, and a terminal can't be saved

    for left in storage.glob(".tune*"):  # by a run that was killed
        shutil.rmtree(left, ignore_errors=True)
    trainable = tune.with_resources(
        tune.with_parameters(_trial, packed=cloudpickle.dumps(work), folder=Path.cwd()),
        lambda config: tune.PlacementGroupFactory(needs[config["trial"]]),
    )
    with (
        patch.dict(os.environ, _SWITCHES),
        patch.object(logging.getLogger("ray.tune.tune"), "disabled", True),
        TemporaryDirectory(dir=storage.absolute(), prefix=".tune") as scratch,
    ):
        results = tune.Tuner(
            trainable,
            param_space={"trial": tune.grid_search(list(needs))},
            tune_config=tune.TuneConfig(max_concurrent_trials=parallel, reuse_actors=True),
            run_config=tune.RunConfig(
                name="trials",
                storage_path=scratch,
                verbose=0,
                callbacks=[Listener()],
                failure_config=tune.FailureConfig(max_failures=_RESTARTS),
            ),
        ).fit()
        # Tune returns normally whatever happened, so only a trial's own word counts.
        outcomes = {r.config["trial"]: r.metrics.get("outcome") for r in results if r.config}
    return {
        trial: outcomes.get(trial) or "its process was lost"
        for trial in needs
        if outcomes.get(trial) != "done"
    }


def _trial(config: dict[str, int], packed: bytes, folder: Path) -> dict[str, str]:
    if folder.is_dir():  # Tune has left it, but users' code may open relative paths
        os.chdir(folder)
    try:
        work = cloudpickle.loads(packed)
        work(config["trial"], lambda news: tune.report({"news": list(news.items())}))
    except (InputError, TrainingError) as error:
        return {"outcome": str(error)}
    except Exception:  # trying again would only meet the same bug
        return {"outcome": traceback.format_exc(-3).strip()}
    return {"outcome": "done"}
