"""The configs that ship with the package."""

from pathlib import Path

_PACKAGE = Path(__file__).parent.parent


def presets() -> dict[str, Path]:
    # A wheel holds them inside the package, and a checkout beside it.
    folder = (
        _PACKAGE / "presets" if (_PACKAGE / "presets").is_dir() else _PACKAGE.parent / "configs"
    )
    return {path.stem: path for path in sorted(folder.glob("*.yaml"), key=lambda path: path.stem)}
