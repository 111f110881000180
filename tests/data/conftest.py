import pytest

from marl_grid.data.meters import read_meters


@pytest.fixture
def write(tmp_path):
    """Saves text, bytes, or rows of cells."""

    def write(content, name="meters.csv"):
        if not isinstance(content, str | bytes):
            content = "".join(",".join(map(str, row)) + "\n" for row in content)
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def load(write):
    return lambda content, name="meters.csv", **options: read_meters(
        write(content, name), **options
    )
