import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import marl_grid
from marl_grid.report import pages, run_report

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("quick")

ROOT = Path(__file__).parent.parent
# Ray's workers would otherwise yield to the other half of the tests, and starve.
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112


@pytest.fixture(scope="session", autouse=True)
def small_runs_stay_in_this_process():
    """The tests fill the cores already, and each forked worker would load the compiled loops
    again. Runs through `command` and `launch` still fork, as users' do."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("marl_grid.runs.resources.can_fork", bool)
        yield


@pytest.fixture(scope="session", autouse=True)
def charts_are_made_but_not_rendered():
    """Rendering takes most of a small run's time. `rendered` and the real command still do it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run_report, "embed", lambda *_: "data:,")
        yield


@pytest.fixture(scope="session", autouse=True)
def commands_share_a_list_of_fonts(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MPLCONFIGDIR", str(tmp_path_factory.mktemp("matplotlib")))
        yield


@pytest.fixture
def rendered(monkeypatch):
    monkeypatch.setattr(run_report, "embed", pages.embed)


@pytest.fixture(scope="session")
def smoke(tmp_path_factory):
    """A finished run of the smoke preset. Tests must not change its folder."""
    return marl_grid.run("market-smoke", out=tmp_path_factory.mktemp("runs") / "smoke", quiet=True)


@pytest.fixture(scope="session")
def charges(tmp_path_factory):
    """Invented overnight charges on 30 days. The whole kWh of each gives its day away."""
    rng = np.random.default_rng(0)
    rows = ["plugin_time,plugout_time,energy_session"]
    for day in range(1, 31):
        for _ in range(8):
            came = np.datetime64(f"2024-01-{day:02}T15:00") + rng.integers(8 * 60)
            left = came + rng.integers(8 * 60, 12 * 60)
            rows.append(f"{came},{left},{day + rng.integers(100) / 100}")
    path = tmp_path_factory.mktemp("data") / "charges.csv"
    path.write_text("\n".join(rows))
    return path


@pytest.fixture
def norway():
    path = ROOT.parent / "shared/data/ev/norway_charging.csv"
    if not path.exists():
        pytest.skip("the real charging records are not beside this checkout")
    return path


@pytest.fixture
def launch(tmp_path):
    """The installed command, left running. It finds `toys` as a user's own module."""
    started = []

    def start(*words):
        started.append(
            subprocess.Popen(
                [Path(sys.executable).with_name("marl-grid"), *map(str, words)],
                cwd=tmp_path,
                env=os.environ | {"PYTHONPATH": str(ROOT / "tests")},
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                text=True,
            )
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def command(tmp_path):
    """The installed command, run in an empty folder."""

    def run(*words, **options):
        program = Path(sys.executable).with_name("marl-grid")
        return subprocess.run(
            [program, *map(str, words)], cwd=tmp_path, capture_output=True, text=True, **options
        )

    return run


@pytest.fixture
def label_faults(monkeypatch, rendered):
    """For each chart that goes into a report meanwhile, its clipped or overlapping labels."""
    from labels import faults
    from matplotlib.figure import Figure

    found, save = [], Figure.savefig

    def checked(figure, *arguments, **options):
        save(figure, *arguments, **options)
        if options.get("format") == "svg":
            found.append(faults(figure))

    monkeypatch.setattr(Figure, "savefig", checked)
    return found
