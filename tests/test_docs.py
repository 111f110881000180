"""The manual's code and the notebooks run as written."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from marl_grid.experiment.loading import load_config
from marl_grid.experiment.plan import Plan

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    pattern = re.compile(rf"```{language}\n(.*?)```", re.DOTALL)
    found = [(page, code) for page in PAGES for code in pattern.findall(page.read_text("utf-8"))]
    return [pytest.param(code, id=page.name) for page, code in found]


@pytest.mark.parametrize("code", blocks("python"))
def test_python(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code, {"__name__": "example"})


@pytest.mark.parametrize("text", blocks("yaml"))
def test_configs(text, tmp_path):
    (tmp_path / "example.yaml").write_text(text)
    assert Plan(load_config(tmp_path / "example.yaml")).steps


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_notebooks(path, tmp_path, monkeypatch):
    for name in ("TMPDIR", "IPYTHONDIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    notebook = NotebookClient(nbformat.read(path, as_version=4), timeout=300).execute()
    assert all(cell.outputs for cell in notebook.cells if cell.cell_type == "code")
