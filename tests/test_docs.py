"""The manual's code and commands, and the notebooks, run as written."""

import re
import shlex
import sys
from contextlib import nullcontext
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
from nbclient import NotebookClient
from typer.testing import CliRunner

from marl_grid.cli import app
from marl_grid.data.synthetic import SyntheticHomes, synthetic_fleet
from marl_grid.plan import loading
from marl_grid.plan.plan import Plan
from marl_grid.plan.presets import presets
from marl_grid.reproduction import PAPERS
from marl_grid.training.local_ray import local_ray

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# A block whose first line is a comment with a file's name is that file.
NAMED = re.compile(r"# (\w+\.\w+)\n")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def all_blocks(language):
    return [pytest.param(p, code, id=p.name) for p in PAGES for code in blocks(p, language)]


def commands(page):
    lines = [line for code in blocks(page, "sh") for line in code.splitlines()]
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("marl-grid")]


@pytest.fixture
def desk(page, tmp_path, monkeypatch):
    """A working folder with the files that the page shows."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    for code in blocks(page, "(?:python|yaml)"):
        if named := NAMED.match(code):
            with Path(named[1]).open("a") as file:
                file.write(code)
    yield tmp_path
    for module in tmp_path.glob("*.py"):
        sys.modules.pop(module.stem, None)


@pytest.fixture
def exports(desk, charges):
    """Invented data under the names that the commands use."""
    fleet = synthetic_fleet(SyntheticHomes(homes=30, days=20)).readings
    times = fleet.day[:, None] + np.arange(48) * np.timedelta64(30, "m")
    table = pd.DataFrame(
        {
            "meter": fleet.ids[fleet.meter].repeat(48),
            "time": times.ravel(),
            "kwh": fleet.kwh.ravel(),
        }
    )
    for name in ("readings.csv", "export.csv"):
        table.to_csv(name, index=False)
    table[: len(table) // 2].to_csv("2023.csv.gz", index=False)
    table[len(table) // 2 :].to_parquet("2024.parquet")
    Path("charges.csv").write_bytes(charges.read_bytes())


@pytest.mark.slow
@pytest.mark.parametrize(("page", "code"), all_blocks("python"))
def test_python(code, desk, monkeypatch):
    stock = "ray.rllib" in code  # left alone, it would start a Ray that reaches out
    if stock:
        monkeypatch.setattr("ray.tune.trainable.trainable.DEFAULT_STORAGE_PATH", str(desk))
    with local_ray(1) if stock else nullcontext():
        exec(code, {"__name__": "example"})


@pytest.mark.parametrize(("page", "text"), all_blocks("yaml"))
def test_configs(text, desk):
    (desk / "example.yaml").write_text(text)
    assert Plan(loading.load_config(desk / "example.yaml")).nodes


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if commands(p)], ids=lambda page: page.name)
def test_commands(page, exports, monkeypatch):
    """A preset that takes minutes is stood in for by its smoke preset."""
    known = presets()
    quick = {name: known.get(f"{name}-smoke", path) for name, path in known.items()}
    monkeypatch.setattr(loading, "presets", lambda: quick)
    for words in commands(page):
        if words[0] == "reproduce":  # tests/reproduction runs each paper
            assert words[1] in PAPERS
            continue
        if words[0] == "benchmark":  # one round of training, where a task takes hundreds
            words += [f"adversaries.standard.{limit}" for limit in ("starts=1", "steps=1")]
            words += ["adversaries.standard.validation_episodes=4", "evaluation.episodes=4"]
        result = CliRunner().invoke(app, words, catch_exceptions=False)
        assert result.exit_code == 0, (words, result.stderr)


def test_a_filter_takes_under_twenty_lines():
    first = blocks(ROOT / "docs/extending.md", "python")[0]
    assert "(Filter)" in first and len(first.splitlines()) < 20


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / (target or page.name)
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
            assert anchor in slugs, (target, anchor)


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_notebooks(path, tmp_path, monkeypatch):
    for name in ("TMPDIR", "IPYTHONDIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    notebook = NotebookClient(nbformat.read(path, as_version=4), timeout=300).execute()
    assert all(cell.outputs for cell in notebook.cells if cell.cell_type == "code")
