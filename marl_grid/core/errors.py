"""The errors that users see as one message, without a traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """A mistake in a config, an argument or a file. The command exits with status 2."""


class TrainingError(RuntimeError):
    """Training could not go on. The command exits with status 1."""


class WorkerLost(TrainingError):
    """The process or node that was doing a task is gone."""


class LearnerLost(WorkerLost):
    """What a remote learner held is gone, so training must go back to a checkpoint."""


@contextmanager
def located(where: str) -> Iterator[None]:
    """Put the key or file in front of a message from code that doesn't know it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}" if where else str(error)) from None


def suggest(word: object, valid: Iterable[str]) -> str:
    """The sentence that follows "unknown ...": the nearest valid word, or else all of them."""
    words = list(valid)
    nearest = get_close_matches(str(word).lower(), words, n=1, cutoff=0.5)
    if nearest:
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(words)}." if words else "There are none to choose from."


def short_of_memory(error: Exception) -> Exception:
    """The error itself, or a plain message if it is for lack of memory."""
    # Torch has no class for that on the CPU.
    if isinstance(error, MemoryError) or "can't allocate memory" in str(error):
        return TrainingError(
            "there is too little memory. Try a smaller network, batch or replay, fewer agents, "
            "or parallel=1"
        )
    return error
