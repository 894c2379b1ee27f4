"""Reads labels as people write them."""

import re
from enum import Enum
from functools import lru_cache
from typing import Any

from minos_core import Question
from minos_core.authoring import key_of
from minos_data._jobs.selection import is_blank
from minos_data._tables.table import loosely
from minos_data._tables.writing import unguarded

_YES = ("yes", "y", "true", "t", "1")
_NO = ("no", "n", "false", "f", "0")
_WHOLE_NUMBER = re.compile(r"(\d+)[.,]0+")  # a column with blanks turns 1 into 1.0


class Labels:
    """The spellings of one question's answers. Each maps to the answer's plain value."""

    def __init__(self, question: Question[Any]) -> None:
        self._exact: dict[str, Any] = {}
        # Keys come first, and a level's own text before any index, so "1" of 1 to 5 stars is that.
        self._tiers: list[dict[str, set[Any]]] = [{}, {}, {}]
        self._is_numbered = question.kind == "score" and type(question.options[0]) is int
        self._indexes_read: set[int] = set()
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
                (1, option.name if isinstance(option, Enum) else None),
                (2, str(index) if question.kind == "score" else None),
            ]
            for tier, spelling in spellings:
                if isinstance(spelling, str):
                    self._tiers[tier].setdefault(_spelling(spelling), set()).add(value)
            if isinstance(value, str):
                self._exact[value] = value
        self._expected = ", ".join(map(str, values[:12])) + ", ..." * (len(values) > 12)
        if question.kind == "score":
            self._expected += ", or a level's text or its index from 0"

    def read(self, cell: object) -> Any:
        """The answer that `cell` stands for, or None if it is blank. Raises `ValueError`."""
        return self._read(cell, self._tiers)

    def read_answer(self, cell: object) -> Any:
        """The same for a cell that Minos wrote, where a level from a list is its index."""
        return self._read(cell, self._tiers[::-1] if self._is_numbered else self._tiers)

    def _read(self, cell: object, tiers: list[dict[str, set[Any]]]) -> Any:
        if is_blank(cell):
            return None
        if isinstance(cell, str):
            cell = cell if cell in self._exact else unguarded(cell)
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
                return next(iter(meanings))
        if spelling == "#n/a":  # what a spreadsheet's lookup gives a row that has no label
            return None
        raise ValueError(f"unknown label {cell!r:.60}; expected {self._expected}")

    @property
    def may_count_from_one(self) -> bool:
        return bool(self._indexes_read) and 0 not in self._indexes_read


@lru_cache(maxsize=1024, typed=True)
def _spelled(label: str) -> str:
    text = loosely(label)
    number = _WHOLE_NUMBER.fullmatch(text)
    return number[1] if number else text


def _spelling(label: object) -> str:
    return _spelled(str(label))
