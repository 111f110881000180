"""Texts from a file that remember where they stood, so that an error can point at one."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from marl_grid.core.errors import InputError

MISSING = {"", "-", "--", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n"}


@dataclass(frozen=True)
class Cells:
    source: str
    texts: pa.Array  # stripped, "" where missing
    place: Callable[[int], tuple[str, str]]  # a text's row, as in "line 7", and its column's name

    @property
    def present(self) -> np.ndarray:
        return pc.binary_length(self.texts).to_numpy() > 0

    def error(self, index: int, problem: str) -> InputError:
        row, column = self.place(index)
        text = self.texts[index].as_py()[:60]
        return InputError(f"{self.source}, {row}: {text!r} in column '{column}' {problem}")

    def refuse(self, bad: np.ndarray, problem: str) -> None:
        """Raise for the first text where `bad` is true."""
        if bad.any():
            raise self.error(int(bad.argmax()), problem)


def name_key(name: str) -> str:
    """What is left of a column's name without case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def as_text(column: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(column.cast(pa.string()).fill_null(""))


def without_placeholders(texts: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_in(pc.ascii_lower(texts), pa.array(MISSING)), "", texts)


def distinct(column: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Each cell's index among the column's distinct texts, and those texts."""
    if pa.types.is_dictionary(column.type) or pa.types.is_null(column.type):
        column = column.cast(pa.string())
    encoded = column.dictionary_encode(null_encoding="encode")
    return encoded.indices.to_numpy(), as_text(encoded.dictionary)


class Vocabulary:
    """Numbers the distinct texts of a column that arrives in batches, to parse each only once."""

    def __init__(self) -> None:
        self._known = pa.array([], pa.string())
        self._waiting: list[tuple[np.ndarray, pa.Array]] = []

    def add(self, codes: np.ndarray, texts: pa.Array) -> np.ndarray:
        """A copy of a batch's codes that is rewritten in place, and final after `texts`."""
        self._waiting.append((codes := codes.copy(), texts))
        # A merge hashes all known texts again, so it waits for as many new ones.
        if sum(len(texts) for _, texts in self._waiting) > max(len(self._known), 1_000_000):
            self.texts()
        return codes

    def texts(self) -> pa.Array:
        start = len(self._known)
        joined = pa.concat_arrays([self._known, *(texts for _, texts in self._waiting)])
        merged, self._known = distinct(joined)
        for codes, texts in self._waiting:
            codes[:] = merged[start:].take(codes)
            start += len(texts)
        self._waiting.clear()
        return self._known
