"""HTML pages that hold their own charts."""

import os
import re
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from marl_grid.core.files import write_whole

if TYPE_CHECKING:
    from matplotlib.figure import Figure

REPORT = "report.html"
_STYLE = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.hspace": 0.08,
    "legend.frameon": False,
    "text.parse_math": False,  # a dollar sign in a user's name is a dollar sign
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.hashsalt": "marl_grid",  # else each rendering gets new ids
}


@contextmanager
def drawing() -> Iterator[None]:
    """Import chart modules, and make and embed figures, within this block."""
    import_matplotlib()
    from matplotlib import style

    with style.context(_STYLE, after_reset=True):
        yield


def embed(figure: Figure, name: str, out: Path, chart_format: str | None) -> str:
    """The source of an image. With a `chart_format`, it is also saved in `out`/charts."""
    if chart_format:
        (out / "charts").mkdir(exist_ok=True)
        stem = re.sub(r"\W+", "_", name.lower())
        figure.savefig(out / "charts" / f"{stem}.{chart_format}", dpi=150)
    svg = BytesIO()
    figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return f"data:image/svg+xml;base64,{b64encode(svg.getvalue()).decode()}"


def write_page(path: Path, package: str, **content: Any) -> None:
    """From the package's own report.html, which extends page.html."""
    loader = ChoiceLoader([PackageLoader(name, ".") for name in (package, __package__)])
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    write_whole(path, pages.get_template(REPORT).render(content))


@cache
def import_matplotlib() -> TemporaryDirectory[str]:
    """On import it writes a font list into the user's home, unless it's given another place."""
    scratch = TemporaryDirectory(prefix="marl-grid-")
    with patch.dict(os.environ, MPLCONFIGDIR=os.environ.get("MPLCONFIGDIR", scratch.name)):
        import_module("matplotlib.style")
        import_module("matplotlib.figure")
        import_module("matplotlib.backends.backend_svg")
    return scratch
