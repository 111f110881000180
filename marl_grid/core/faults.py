"""An exception in a user's code as one message, with the file and line."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from traceback import walk_tb
from types import FrameType

from marl_grid.core.errors import InputError, TrainingError, short_of_memory
from marl_grid.core.imports import is_ours
from marl_grid.core.simulation import Simulation

DECLARE_SETTINGS = (
    "Declare the settings as the fields of a subclass of marl_grid.Settings, and name that in the "
    "environment's class: settings_class = YourSettings"
)


class Crash(InputError):
    """A user's component raised the exception that is this one's `__cause__`."""


@contextmanager
def blaming(kind: type, name: str) -> Iterator[None]:
    """Within the block, whatever goes wrong is put down to this class, which goes by `name`."""
    try:
        yield
    except InputError, TrainingError:
        raise
    except Exception as error:
        if (plain := short_of_memory(error)) is not error:
            raise plain from None
        text = " ".join([str(error), *(f"({note})" for note in getattr(error, "__notes__", ()))])
        problem = f"{type(error).__name__}{place(error, kind)}: {text}"
        raise Crash(f"{name}: {problem}{_advice(error)}") from error


def place(error: BaseException, kind: type) -> str:
    """The last line of the user's own that ran, to follow a word in a sentence."""
    packages = {base.__module__.partition(".")[0] for base in kind.__mro__}
    lines = [
        f" in {Path(frame.f_code.co_filename).name}, line {line}"
        for frame, line in walk_tb(error.__traceback__)
        if _is_users(frame, packages)
    ]
    return lines[-1] if lines else ""


def _is_users(frame: FrameType, packages: set[str]) -> bool:
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    if is_ours(package) or package == "pydantic" or package in sys.stdlib_module_names:
        return False
    return package in packages or "-packages" not in frame.f_code.co_filename


def _advice(error: Exception) -> str:
    if any(words in str(error) for words in ("is a ClassVar", "object has no field")):  # pydantic's
        return ". Set nothing on `self` or the class: return what it remembers as its `state`"
    if not isinstance(error, AttributeError):
        return ""
    if str(error).startswith("'Settings' object"):  # pydantic leaves `obj` unset
        return f". {DECLARE_SETTINGS}"
    if isinstance(error.obj, Simulation) and error.name == "settings":
        return ". Begin __init__ with super().__init__(settings)"
    return ""
