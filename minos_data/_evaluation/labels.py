"""Reads labels as people write them."""

import re
from enum import Enum
from typing import Any

from minos_core import Question
from minos_core.authoring import key_of
from minos_data._jobs.columns import is_blank
from minos_data._tables.table import loosely

_YES = ("yes", "y", "true", "t", "1")
_NO = ("no", "n", "false", "f", "0")
_WHOLE_NUMBER = re.compile(r"(\d+)[.,]0+")  # a column with blanks turns 1 into 1.0


class Labels:
    """The spellings of one question's answers. Each maps to the answer's plain value."""

    def __init__(self, question: Question[Any]) -> None:
        self._exact: dict[str, Any] = {}
        # Keys come before indexes and descriptions, so a key is never taken for one of those.
        self._tiers: list[dict[str, set[Any]]] = [{}, {}]
        if question.kind == "noul":
            self._expected = "yes or no, true or false, 1 or 0"
            self._tiers[0] = {word: {word in _YES} for word in (*_YES, *_NO)}
            return
        values = [key_of(option) for option in question.options]
        described = zip(question.options, values, question.criteria.values(), strict=True)
        for index, (option, value, text) in enumerate(described):
            if isinstance(value, str):
                self._exact[value] = value
            self._tiers[0].setdefault(_spelling(value), set()).add(value)
            others = [
                text.get("description") if isinstance(text, dict) else text,
                option.name if isinstance(option, Enum) else None,
                str(index) if question.kind == "score" else None,
            ]
            for other in others:
                if isinstance(other, str):
                    tier = self._tiers[isinstance(value, str)]
                    tier.setdefault(_spelling(other), set()).add(value)
        self._expected = ", ".join(map(str, values[:12])) + ", ..." * (len(values) > 12)
        if question.kind == "score":
            self._expected += ", or a level's text"

    def read(self, cell: object) -> Any:
        """The answer that `cell` stands for, or None if it is blank. Raises `ValueError`."""
        if is_blank(cell):
            return None
        if isinstance(cell, str) and cell in self._exact:
            return self._exact[cell]
        for tier in self._tiers:
            meanings = tier.get(_spelling(cell), set())
            if len(meanings) > 1:
                options = " or ".join(sorted(map(repr, meanings)))
                raise ValueError(f"the label {cell!r:.60} could mean {options}")
            if meanings:
                return next(iter(meanings))
        raise ValueError(f"unknown label {cell!r:.60}; expected {self._expected}")


def _spelling(label: object) -> str:
    text = loosely(str(label))
    number = _WHOLE_NUMBER.fullmatch(text)
    return number[1] if number else text
