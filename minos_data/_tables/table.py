"""What the readers of every format have in common."""

import codecs
import io
import re
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Literal, TextIO, TypedDict

from msgspec import Struct

from minos_data._tables.source import Source

MAX_LINE = 16 * 1024 * 1024


class TableError(ValueError):
    """A table cannot be read or used, or could be read in more than one way.

    Attributes:
        problem: What is wrong, with the file and the line where they are known.
        setting: The name of an argument that would solve it, or None.
        example: A value for that argument, or None if it is a switch.
    """

    def __init__(self, problem: str, setting: str | None = None, example: object = None) -> None:
        super().__init__(problem, setting, example)
        self.problem = problem
        self.setting = setting
        self.example = example

    def __str__(self) -> str:
        if self.setting is None:
            return self.problem
        advice = "with {}=True" if self.example is None else "such as {}={!r}"
        return f"{self.problem}, {advice.format(self.setting, self.example)}"


class TableOptions(TypedDict, total=False):
    """Keyword arguments that say how to read a file. All are optional.

    Attributes:
        format: csv, tsv, jsonl, json, parquet, xlsx or txt. By default the extension gives it, and
            `-` is csv.
        encoding: The text encoding. The default is UTF-8.
        delimiter: The character between cells. By default it is detected.
        header_line: The line that the header is on, from 1. By default it is detected.
        header_rows: How many rows the header has, by default 1. The first holds the names. With 0
            the columns are called 1, 2 and so on.
        quoting: With "none", a quote is an ordinary character.
        sheet: The name or number of an Excel sheet. The default is the first visible one.
    """

    format: str | None
    encoding: str
    delimiter: str | None
    header_line: int | None
    header_rows: int
    quoting: Literal["none", "double"] | None
    sheet: str | None


class Layout(Struct, frozen=True, kw_only=True):
    format: str | None = None
    encoding: str = "utf-8-sig"
    delimiter: str | None = None
    header_line: int | None = None
    header_rows: int = 1
    quoting: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        if self.quoting not in (None, "none", "double"):
            raise ValueError(f"quoting must be 'none' or 'double', not {self.quoting!r}")
        if type(self.header_rows) is not int or self.header_rows < 0:
            raise ValueError(f"header_rows must be 0 or more, not {self.header_rows!r}")


def normalise_name(name: str) -> str:
    """A name or a label in a form that ignores case, underscores and extra spaces."""
    return re.sub(r"[\s_]+", " ", name).strip().casefold()


class Table(ABC):
    """Rows that can be read many times. Opening one checks it, so a fault costs no request."""

    #: The columns as the source names them, and as the unique keys of each row.
    header: list[str]
    keys: list[str]
    row_count: int
    #: The columns' Arrow types, if the source has them.
    schema: Any = None

    def __init__(self, name: object) -> None:
        self.name = str(name)
        self.notes: list[str] = []
        #: Why a column's cells have no Python value, by its key. Its cells are None in each row.
        self.unreadable: dict[str, str] = {}
        #: Why a column may be copied but not used, by its key.
        self.unusable: dict[str, str] = {}

    @abstractmethod
    def rows(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """Each row that is not empty, with the line that it starts on."""

    def has(self, name: str) -> bool:
        return normalise_name(name) in map(normalise_name, self.header)

    def key_for(self, name: str) -> str:
        """The key of the column that a user means by `name`."""
        columns = list(zip(self.header, self.keys, strict=True))
        found = [key for written, key in columns if written == name] or [
            key for written, key in columns if normalise_name(written) == normalise_name(name)
        ]
        if len(found) > 1:
            raise self.error_at(None, f"more than one column is called {name!r}; rename one")
        if not found:
            raise self._no_column(f"no column {name!r}; it has {listed(self.header)}")
        self.check_readable(found)
        self.check_usable(found)
        return found[0]

    def check_usable(self, keys: Iterable[str]) -> None:
        for key in keys:
            if key in self.unusable:
                raise self.error_at(None, self.unusable[key])

    def check_readable(self, keys: Iterable[str]) -> None:
        """Raises unless each of these columns can be sent, or written in another format."""
        for key in keys:
            if key in self.unreadable:
                problem = f"the column {key!r} cannot be read ({self.unreadable[key]})"
                raise self.error_at(None, f"{problem}; it can only be copied to a .parquet file")

    def _no_column(self, problem: str) -> TableError:
        return self.error_at(None, problem)

    def error_at(self, line: int | None, problem: str, *advice: Any) -> TableError:
        where = "" if line is None else f", line {line}"
        return TableError(f"{self.name}{where}: {problem}", *advice)

    def check_unchanged(self) -> None:  # noqa: B027 (only a file can change)
        """Raises if the source is no longer what was opened."""


class FileTable(Table):
    def __init__(self, source: Source, layout: Layout) -> None:
        super().__init__(source.name)
        self._source = source
        self._layout = layout
        self._stamp = self._current_stamp()

    def _current_stamp(self) -> tuple[int, int]:
        try:
            status = self._source.path.stat()
        except OSError as error:
            raise self.error_at(None, error.strerror or str(error)) from None
        return status.st_size, status.st_mtime_ns

    def check_unchanged(self) -> None:
        if self._current_stamp() != self._stamp:
            raise self.error_at(None, "it was saved again while it was being read, so start again")

    def _lines(self) -> Iterator[str]:
        encoding = self._layout.encoding
        try:
            with self._text("strict") as file:
                for number, line in enumerate(iter(partial(file.readline, MAX_LINE + 1), ""), 1):
                    if len(line) > MAX_LINE:
                        raise self.error_at(number, f"longer than {MAX_LINE:,} characters")
                    if "\0" in line:
                        problem = f"a NUL character; {_NAME_THE_ENCODING}"
                        raise self.error_at(number, problem, "encoding", "utf-16")
                    yield line
        except LookupError:
            raise self.error_at(None, f"unknown encoding {encoding!r}") from None
        except UnicodeError:
            raise self._undecodable() from None
        except (OSError, EOFError, zlib.error) as error:
            raise self.error_at(None, getattr(error, "strerror", None) or str(error)) from None

    def _text(self, errors: str) -> TextIO:
        encoding = self._layout.encoding
        encoding = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        return io.TextIOWrapper(self._source.open(), encoding, errors, newline="")

    def _undecodable(self) -> TableError:
        line = 1
        with self._text("replace") as file, suppress(UnicodeError):
            line = next((n for n, text in enumerate(file, 1) if "\ufffd" in text), 1)
        problem = f"not {self._layout.encoding.removesuffix('-sig')} text; {_NAME_THE_ENCODING}"
        hint = '(utf-16 for Excel\'s "Unicode text")'
        return self.error_at(line, f"{problem} {hint}", "encoding", "cp1252")


_NAME_THE_ENCODING = "save it as UTF-8, or name its encoding"


def is_code_fence(line: str) -> bool:
    """Whether this is a Markdown code fence, as around a table copied from a chat assistant."""
    return "```" in line and re.fullmatch(r"```\w*", line.strip()) is not None


def unique(header: list[str]) -> list[str]:
    """A unique, non-empty key for each column name."""
    keys: dict[str, None] = {}
    for number, name in enumerate(header, 1):
        key = name.strip() or f"column {number}"
        while key in keys:
            key = f"{key} ({number})"
        keys[key] = None
    return list(keys)


def listed(names: Sequence[str], most: int = 20) -> str:
    shown = ", ".join(repr(name[:40]) for name in names[:most])
    return f"{shown}, ..." if len(names) > most else shown or "none"
