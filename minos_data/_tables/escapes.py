"""Keeps a spreadsheet from running a CSV file's text as a formula."""

import re

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r" *[+-]?(\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)?%? *")


def guarded(text: str) -> str:
    """An apostrophe makes a spreadsheet show the text."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def unguarded(text: str) -> str:
    """Without the apostrophe that was put there for a spreadsheet."""
    return text[1:] if text[:1] == "'" and _FORMULA.match(text, 1) else text
