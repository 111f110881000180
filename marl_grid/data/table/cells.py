"""Texts from a file that remember where they stood, so that an error can point at one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from marl_grid.core.errors import InputError
from marl_grid.data.options import DateOrder, DecimalMark
from marl_grid.data.table.sheets import Sheet, as_text, reading

MISSING = {"", "-", "--", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n"}
type Place = Callable[[int], tuple[int, str]]  # a text's line, and its column's name


class Spelling(NamedTuple):
    """What the user said about dates and numbers. What is unset is told from the file."""

    dates: DateOrder | None = None
    decimal: DecimalMark | None = None
    prefix: str = ""  # of these options' keys, for messages


@dataclass(frozen=True)
class Cells:
    sheet: Sheet
    texts: pa.Array  # stripped, "" where missing
    place: Place

    @classmethod
    def of(cls, sheet: Sheet, texts: pa.Array, place: Place) -> Self:
        """Only here must texts be UTF-8, so a stray byte in a column of notes blocks nothing."""
        with reading(sheet.source):
            texts.validate(full=True)
        return cls(sheet, plain(texts), place)

    @property
    def present(self) -> np.ndarray:
        return pc.binary_length(self.texts).to_numpy() > 0

    def match(self, pattern: str) -> np.ndarray:
        return pc.match_substring_regex(self.texts, pattern).to_numpy(False)

    def without_placeholders(self) -> Self:
        missing = pc.is_in(pc.ascii_lower(self.texts), pa.array(MISSING))
        return replace(self, texts=pc.if_else(missing, "", self.texts))

    def first_row(self, wanted: np.ndarray) -> str:
        return self.sheet.row(self.place(int(wanted.argmax()))[0])

    def error(self, index: int, problem: str) -> InputError:
        line, column = self.place(index)
        text = self.texts[index].as_py()[:60]
        return InputError(f"{self.sheet.at(line)}: {text!r} in column '{column}' {problem}")

    def refuse(self, bad: np.ndarray, problem: str) -> None:
        """Raise for the first text where `bad` is true."""
        if bad.any():
            raise self.error(int(bad.argmax()), problem)


def plain(texts: pa.Array) -> pa.Array:
    """One spelling for texts that look the same, or a no-break space would split a meter in two."""
    texts = pc.replace_substring(pc.utf8_normalize(texts, "NFC"), "\N{NO-BREAK SPACE}", " ")
    return pc.utf8_trim_whitespace(texts)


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
        """A copy of a batch's codes, which may be rewritten in place until `texts`."""
        if not self._waiting and (start := len(self._known)) + len(texts) < 50_000:
            merged, self._known = distinct(pa.concat_arrays([self._known, texts]))
            return merged[start:].astype(np.uint16).take(codes)  # half the memory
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
