"""Tell apart what a meter records at one time: consumption and its parts, export, and the rest."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import NamedTuple, NoReturn

import numpy as np

from marl_grid.core.errors import InputError, suggest
from marl_grid.data.meanings import UNIT_NAMES, Flow, Meaning, meanings, split_names, words
from marl_grid.data.meters.names import KIND_FILLERS, KINDS, PARTS
from marl_grid.data.options import UNITS, ReadOptions
from marl_grid.data.table.cells import Cells
from marl_grid.data.table.columns import Block
from marl_grid.data.table.header import Header
from marl_grid.data.table.sheets import name_key

MAX_CHANNELS = 64


class Channel(NamedTuple):
    part: str = ""
    sign: int = 1  # -1 for export


def signs(said: Sequence[Meaning], options: ReadOptions) -> list[int]:
    """For each of a file's columns or kinds of row: 1 to read it, -1 to subtract it, or 0."""
    if options.unit == "V":
        wanted = "volts" if any(one.quantity == "volts" for one in said) else None
        return [int(one.quantity == wanted) for one in said]
    usable = [one for one in said if one.quantity in ("energy", None)]
    flows, keep = {one.flow for one in usable}, options.negative == "keep"
    sign: dict[str | None, int] = {None: 1, "import": 1, "net": int("import" not in flows)}
    if keep and "net" in flows and not {"import", "export"} <= flows:
        sign = {None: 1, "net": 1}
    elif keep:  # what is exported is part of what is generated
        sign["export" if "export" in flows else "generation"] = -1
    totals = {sign.get(one.flow) for one in usable if one.total and not one.part and not one.rest}
    return [
        0 if one not in usable or (one.part and own in totals) else own
        for one in said
        for own in [sign.get(one.flow, 0)]
    ]


def describing_columns(header: Header, taken: Collection[int | None]) -> list[int]:
    """Those that say of each row what its numbers are, such as their unit or direction."""
    found = []
    for place, (name, kind) in enumerate(zip(header.names, header.kinds, strict=True)):
        if place in taken or kind not in ("text", "number", "empty"):
            continue
        own, texts = set(words(name)), sorted(set(header.sample[place]) - {""})
        by_name = own - KIND_FILLERS and own <= KINDS | PARTS | KIND_FILLERS | {*UNIT_NAMES}
        if kind != "text":  # "Quantity" and "Register" may be the readings themselves
            by_name = by_name and not meanings([name])[0].measure and len(texts) < 7
        obis = kind == "number" and all(text.count(".") > 1 for text in texts)
        by_texts = (kind == "text" or obis) and "heating" not in own and _describe_rows(texts)
        if by_name or by_texts or "".join(words(name)) in UNIT_NAMES:
            found.append(place)
    return found


def _describe_rows(texts: list[str]) -> bool:
    said = meanings(texts[:13])
    # A currency isn't the unit of the readings, and T1 and T2 may be transformers.
    telling = any(
        one.quantity in ("energy", "volts") or re.fullmatch(r"l\d|\D+", one.part) for one in said
    )
    fuel = any(re.fullmatch(r"\w*ga[sz]|wa(t|ss)er|m3", "".join(words(text))) for text in texts)
    amounts = any(re.fullmatch(r"[\d.,]+ ?[a-zA-Z]+", text) for text in texts)
    return (telling or fuel) and not amounts and all(one.quantity or one.part for one in said)


class RowKinds:
    """The kinds of row in a file: each combination of the texts in its describing columns."""

    def __init__(
        self, blocks: list[Block], columns: Mapping[str, tuple[str, Cells]], options: ReadOptions
    ) -> None:
        """`columns` has each one's name and texts, by its role in the blocks."""
        self._columns, self._options = columns, options
        said = {role: self._said(*column) for role, column in columns.items()}
        # Texts that mean the same are one kind, so a column of free text can't make many.
        distinct = {role: [*dict.fromkeys(own)] for role, own in said.items()}
        index = {role: np.array([*map(distinct[role].index, own)]) for role, own in said.items()}
        shape, known = [len(own) for own in distinct.values()], dict[int, int]()
        for block in blocks:
            codes = [index[role].take(block.codes[role][:, 0]) for role in columns]
            found, row = np.unique(np.ravel_multi_index(codes, shape), return_inverse=True)
            kinds = np.array([known.setdefault(key, len(known)) for key in found.tolist()])
            block.codes["kind"] = kinds.astype(np.min_scalar_type(len(known)))[row, None]
        self.said = [
            reduce(
                or_,
                map(list.__getitem__, distinct.values(), np.unravel_index(key, shape), strict=True),
            )
            for key in known
        ]
        has_values = np.zeros(len(known), bool)
        for block in blocks:
            has_values[block.codes["kind"][~np.isnan(block.values).all(axis=1)]] = True
        self.signs = np.zeros(len(known), int)
        self.signs[has_values] = self._signs([self.said[n] for n in np.flatnonzero(has_values)])
        if has_values.any() and not (self.signs > 0).any():
            self._refuse_all()

    def keep_wanted(self, blocks: list[Block], left_out: Counter[str]) -> str | None:
        """Drop the other rows, and bring these to one unit. Returns it, if the rows name any."""
        units = [one.unit if s else None for one, s in zip(self.said, self.signs, strict=True)]
        unit = next(filter(None, units), None)
        scale = np.array([UNITS[own] / UNITS[unit] if own and unit else 1 for own in units])
        exported = [
            one.flow in ("export", "generation") and one.quantity != "other" for one in self.said
        ]
        for block in blocks:
            kind = block.codes["kind"][:, 0]
            if (scale != 1).any() and not self._options.unit:
                block.numbers, block.picks = block.values.T * scale[kind], None
            if not (keep := self.signs[kind] != 0).all():
                lost = (~np.isnan(block.values[~keep])).sum(axis=1)
                generation = int(lost[np.take(exported, kind[~keep])].sum())
                left_out.update(generation=generation, other_kinds=int(lost.sum()) - generation)
                block.keep_rows(keep)
            for role in self._columns:
                del block.codes[role]
        return unit

    def _signs(self, said: list[Meaning]) -> list[int]:
        found = signs(said, self._options)
        units = [one.unit or "" for one, sign in zip(said, found, strict=True) if sign > 0]
        if any(unit.endswith("h") for unit in units):  # then power only repeats it
            return [s * (one.unit or "h").endswith("h") for one, s in zip(said, found, strict=True)]
        return found

    def _said(self, name: str, cells: Cells) -> list[Meaning]:
        options, texts = self._options, cells.texts.to_pylist()
        said = [
            replace(one, rest=(), measure=False, total=one.total and not one.rest)
            for one in meanings(texts, of_rows=True)
        ]
        if options.channel and name_key(name) == name_key(options.channel):
            return self._chosen(cells, said)
        if "".join(words(name)) in UNIT_NAMES and not options.unit:
            unknown = np.array([not one.unit and one.quantity in (None, "energy") for one in said])
            problem = (
                f"is not a unit ({', '.join(UNITS)}). Set channel='{name}' consumption=kWh to read "
                f"only such rows, unit= if all are in one unit, or meter='{name}' if these are ids."
            )
            cells.refuse(cells.present & unknown, problem)
        if not PARTS.isdisjoint(words(name)) and len(texts) <= 8:  # whatever they are called
            return [
                one if one.part or one.total else replace(one, part=name_key(text))
                for one, text in zip(said, texts, strict=True)
            ]
        return said

    def _chosen(self, cells: Cells, said: list[Meaning]) -> list[Meaning]:
        texts = cells.texts.to_pylist()
        found = [Meaning("other")] * len(texts)
        flows: dict[str, Flow] = {"consumption": "import", "export": "export"}
        for option, flow in flows.items():
            given = getattr(self._options, option)
            for name in split_names(given, texts) if given else ():
                places = [n for n, text in enumerate(texts) if text.casefold() == name.casefold()]
                if not places:
                    hint = suggest(name, [text[:60] for text in texts[:20] if text])
                    raise InputError(f"{cells.sheet.source}: {option}={name} is in no row. {hint}")
                for n in places:
                    found[n] = Meaning(None, flow, said[n].unit, name)
        if self._options.unit == "V":
            return [replace(one, quantity=one.quantity or "volts") for one in found]
        return found

    def _refuse_all(self) -> NoReturn:
        volts = self._options.unit == "V"
        for name, cells in self._columns.values():
            said = self._said(name, cells)
            unwanted = np.array([signs([one], self._options) != [1] for one in said])
            fix = f"To read these, set channel='{name}' and consumption= to this text."
            if any(one.quantity == "volts" for one in said):
                fix = "For volts, set unit=V."
            wanted = "volts" if volts else "electricity consumed"
            cells.refuse(cells.present & unwanted, f"isn't {wanted}, and no row is. {fix}")
        raise InputError(f"{cells.sheet.source} has no readings in the rows that are asked for.")
