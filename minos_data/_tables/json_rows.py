"""Reads JSON Lines, and a JSON array of objects."""

import json
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import msgspec

from minos_data._tables.source import Source
from minos_data._tables.table import FileTable, Layout, is_code_fence

MAX_ARRAY_BYTES = 128 * 1024 * 1024


def _exact(number: str) -> float | Decimal:
    """A float, unless that would lose digits."""
    near = float(number)
    return near if len(number) < 16 or Decimal(repr(near)) == Decimal(number) else Decimal(number)


_decode = msgspec.json.Decoder(float_hook=_exact).decode


def _parse(text: str) -> Any:
    try:
        return _decode(text)
    except msgspec.DecodeError:  # Python's json also writes and reads NaN and lone surrogates
        return json.loads(text, parse_float=_exact)


class JsonLinesTable(FileTable):
    def __init__(self, source: Source, layout: Layout) -> None:
        super().__init__(source, layout)
        keys: dict[str, Any] = {}
        self.row_count = 0
        for _, row in self.rows():
            self.row_count += 1
            keys.update(row)
        self.header = self.keys = list(keys)

    def rows(self) -> Iterator[tuple[int, dict[str, Any]]]:
        for number, line in enumerate(self._lines(), 1):
            if line.strip() and not is_code_fence(line):
                try:
                    row = _parse(line)
                except (ValueError, RecursionError) as error:
                    row = getattr(error, "msg", "it is too deep or too long")
                if not isinstance(row, dict):
                    is_array = number == 1 and line.lstrip().startswith("[")
                    why = "if the file is one array, name it .json" if is_array else f"{row!s:.60}"
                    raise self.error_at(number, f"each line must be one JSON object ({why})")
                yield number, row


class JsonArrayTable(JsonLinesTable):
    """A JSON array. Its rows are numbered by position, not by line."""

    _loaded: list[dict[str, Any]] | None = None

    def rows(self) -> Iterator[tuple[int, dict[str, Any]]]:
        if self._loaded is None:
            self._loaded = self._load()
        return enumerate(self._loaded, 1)

    def _load(self) -> list[dict[str, Any]]:
        try:
            with self._source.open() as file:
                if file.seek(MAX_ARRAY_BYTES) and file.read(1):
                    most = f"{MAX_ARRAY_BYTES // 2**20} MiB"
                    raise self.error_at(
                        None, f"a JSON array may be {most} unpacked; use JSON Lines"
                    )
            with self._text("strict") as file:
                rows = _parse(file.read())
        except UnicodeError:
            raise self._undecodable() from None
        except json.JSONDecodeError as error:
            if error.msg == "Extra data":  # JSON Lines in a file that is named .json
                return [row for _, row in super().rows()]
            raise self.error_at(error.lineno, f"not JSON ({error.msg})") from None
        except (OSError, EOFError, LookupError, RecursionError) as error:
            raise self.error_at(None, f"cannot be read: {error}") from None
        if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
            raise self.error_at(None, "it must hold one array, with an object for each row")
        return rows
