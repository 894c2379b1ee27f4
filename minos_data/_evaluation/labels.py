"""Reads labels as people write them."""

import re
from collections.abc import Callable, Iterable
from enum import Enum
from functools import lru_cache
from typing import Any

from minos_core import Question
from minos_core.internal import key_of
from minos_data._jobs.columns import NO_TAGS, has_shifted_numbers, level_texts
from minos_data._jobs.selection import is_blank
from minos_data._tables.escapes import unescape_formula
from minos_data._tables.table import Table, normalise_name

_YES = ("yes", "y", "true", "t", "1")
_NO = ("no", "n", "false", "f", "0")
_WHOLE_NUMBER = re.compile(r"(\d+)[.,]0+")  # a column with blanks turns 1 into 1.0


class Labels:
    """The spellings of one question's answers. Each maps to the answer's plain value."""

    def __init__(self, question: Question[Any]) -> None:
        self._exact: dict[str, Any] = {}
        # Spellings by priority: 0 is keys, 1 is descriptions and Enum names, 2 is level indexes.
        # So with the levels "1" to "5", the label "1" means the first level, not index 1.
        self._tiers: list[dict[str, set[Any]]] = [{}, {}, {}]
        self._is_numbered = question.kind == "score" and type(question.options[0]) is int
        self._indexes_read: set[int] = set()
        self._has_shifted_numbers = has_shifted_numbers(question)
        self._has_read_plain_text = False  # a label that cannot be an index
        self._tags = list(question.criteria) if question.kind == "tags" else None
        self._has_read_blank = self._has_read_no_tags = False
        if question.kind == "noul":
            self._expected = "yes or no, true or false, 1 or 0"
            self._tiers[0] = {word: {word in _YES} for word in (*_YES, *_NO)}
            return
        values = [key_of(option) for option in question.options]
        described = zip(question.options, values, question.criteria.values(), strict=True)
        for index, (option, value, text) in enumerate(described):
            spellings = [
                (0, value),
                (1, text.get("description") if isinstance(text, dict) else text),
                (1, level_texts(question)[index] if question.kind == "score" else None),
                (1, option.name if isinstance(option, Enum) else None),
                (2, str(index) if question.kind == "score" else None),
            ]
            for tier, spelling in spellings:
                if isinstance(spelling, str):
                    self._tiers[tier].setdefault(_spelling(spelling), set()).add(value)
            if isinstance(value, str):
                self._exact[value] = value
        self._expected = ", ".join(map(str, values[:12]))
        if len(values) > 12:
            self._expected += ", ..."
        if self._tags:
            self._expected += f", or {NO_TAGS}"
        if question.kind == "score":
            self._expected += ", or a level's text or its index from 0"

    def read(self, cell: object) -> Any:
        """The answer that `cell` stands for, or None if it is blank. Raises `ValueError`.

        Tags are a tuple of keys, in declared order.
        """
        if not self._tags:
            return self._read(cell, self._tiers)
        tags = self._read_tags(cell, self._tags)
        self._has_read_blank |= tags is None
        self._has_read_no_tags |= tags == ()
        return tags

    def _read_tags(self, cell: Any, keys: list[str]) -> tuple[str, ...] | None:
        if not isinstance(cell, list | tuple | set | frozenset):
            if is_blank(cell) or (spelling := _spelling(cell)) == "#n/a":
                return None
            text = unescape_formula(str(cell)).strip()
            if spelling == NO_TAGS:
                return ()
            if text[0] + text[-1] == "[]":  # a list, as JSON or pandas writes it into CSV
                text = re.sub(r"""(^|,)\s*["']|["']\s*(?=,|$)""", r"\1", text[1:-1])
            is_description = spelling in self._tiers[1]  # which may have a comma
            cell = [text] if is_description else re.split("[;,|]", text)
        found = {self._read(each, self._tiers) for each in cell}
        return tuple(key for key in keys if key in found)

    def read_answer(self, cell: object) -> Any:
        """Like `read`, for a cell that Minos wrote. There a number is first tried as an index."""
        return self._read(cell, self._tiers[::-1]) if self._is_numbered else self.read(cell)

    def _read(self, cell: object, tiers: list[dict[str, set[Any]]]) -> Any:
        if is_blank(cell):
            return None
        if isinstance(cell, str):
            cell = cell if cell in self._exact else unescape_formula(cell)
            if cell in self._exact:
                return self._exact[cell]
        spelling = _spelling(cell)
        for tier in tiers:
            meanings = tier.get(spelling, set())
            if len(meanings) > 1:
                options = " or ".join(sorted(map(repr, meanings)))
                raise ValueError(f"the label {cell!r:.60} could mean {options}")
            if meanings:
                if tier is self._tiers[2]:
                    self._indexes_read.add(int(spelling))
                self._has_read_plain_text |= spelling not in self._tiers[2]
                return next(iter(meanings))
        if spelling == "#n/a":  # what a spreadsheet's lookup gives a row that has no label
            return None
        raise ValueError(f"unknown label {cell!r:.60}; expected {self._expected}")

    def form_of(self, cells: Iterable[object]) -> str | None:
        """Whether written answers are each a level's `index` or its `text`. None if unclear."""
        if not self._has_shifted_numbers:
            return "index"
        spellings = {_spelling(cell) for cell in cells if not is_blank(cell)}
        if spellings - self._tiers[1].keys() or not spellings:
            return "index"
        return "text" if spellings - self._tiers[2].keys() else None

    @property
    def warning(self) -> str | None:
        """A warning if the labels read so far may have been misunderstood, or None."""
        if self._has_read_blank and not self._has_read_no_tags:
            return (
                f'Some label cells are blank, and none says "{NO_TAGS}". A blank row is left out '
                f'as unlabelled, so write "{NO_TAGS}" for a row that has no tags.'
            )
        if self._has_shifted_numbers and (self._indexes_read or not self._has_read_plain_text):
            return (
                "The labels look like indexes from 0, as a run writes them, but a number that is a "
                "level's text is read as that level. If they were copied from answers, run with "
                'levels="text" and copy them again.'
            )
        if self._indexes_read and 0 not in self._indexes_read:
            return (
                "The labels are numbers and none is 0, but levels count from 0. If yours count "
                "from 1, label with the levels' texts."
            )
        return None


def read_probability(cell: object, what: str = "a certainty") -> float:
    try:
        value = -1.0 if is_blank(cell) else float(str(cell).replace(",", "."))
    except ValueError:
        value = -1.0
    if not 0 <= value <= 1:
        raise ValueError(f"{what} is a number from 0 to 1, not {cell!r:.60}")
    return value


def read_cell(
    table: Table, line: int, row: dict[str, Any], key: str, read: Callable[[Any], Any]
) -> Any:
    try:
        return read(row.get(key))
    except ValueError as error:
        raise table.error_at(line, f"column {key!r}: {error}") from None


@lru_cache(maxsize=1024, typed=True)
def _normalise_label(label: str) -> str:
    text = normalise_name(label)
    number = _WHOLE_NUMBER.fullmatch(text)
    return number[1] if number else text


def _spelling(label: object) -> str:
    return _normalise_label(str(label))
