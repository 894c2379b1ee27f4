"""What the readers of every format have in common."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

Format = Literal["csv", "tsv", "jsonl"]
_FORMATS: dict[str, Format] = {".csv": "csv", ".tsv": "tsv", ".jsonl": "jsonl", ".ndjson": "jsonl"}
MAX_LINE = 16 * 1024 * 1024


class TableError(ValueError):
    """A file that cannot be read for certain. `problem` names the cause and the line.

    If an argument would settle it, `setting` is its name and `example` a value for it, or None
    for a switch.
    """

    def __init__(self, problem: str, setting: str | None = None, example: object = None) -> None:
        super().__init__(problem, setting, example)
        self.problem = problem
        self.setting = setting
        self.example = example

    def __str__(self) -> str:
        if self.setting is None:
            return self.problem
        cure = "with {}=True" if self.example is None else "such as {}={!r}"
        return f"{self.problem}, {cure.format(self.setting, self.example)}"


class Layout(Struct, frozen=True, kw_only=True):
    """How a file is written. A delimiter or a header line that is not given is worked out."""

    encoding: str = "utf-8-sig"
    delimiter: str | None = None
    header_line: int | None = None


def format_of(path: Path) -> Format:
    if path.suffix.lower() not in _FORMATS:
        raise TableError(
            f"{path}: the name must end in .csv, .tsv or .jsonl; a spreadsheet can save CSV"
        )
    return _FORMATS[path.suffix.lower()]


def loosely(name: str) -> str:
    """A name or a label with its case and spacing set aside."""
    return re.sub(r"[\s_]+", " ", name).strip().casefold()


class Table(ABC):
    """A file of rows. Opening it reads it through once, so a fault shows before any request."""

    #: The columns as the file names them, and as the unique keys of each row.
    header: list[str]
    keys: list[str]
    row_count: int

    def __init__(self, path: Path, layout: Layout) -> None:
        self.path = path
        self.notes: list[str] = []
        self._layout = layout

    @abstractmethod
    def rows(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """Each row that is not empty, with the line that it starts on."""

    def key_for(self, name: str) -> str:
        """The key of the column that a user means by `name`."""
        columns = list(zip(self.header, self.keys, strict=True))
        found = [key for written, key in columns if written == name] or [
            key for written, key in columns if loosely(written) == loosely(name)
        ]
        if len(found) > 1:
            raise self._error(None, f"more than one column is called {name!r}; rename one")
        if not found:
            raise self._error(None, f"no column {name!r}; it has {_listed(self.header)}")
        return found[0]

    def _error(self, line: int | None, problem: str, *cure: Any) -> TableError:
        where = "" if line is None else f", line {line}"
        return TableError(f"{self.path}{where}: {problem}", *cure)

    def _lines(self) -> Iterator[str]:
        encoding = self._layout.encoding
        try:
            with self.path.open(encoding=encoding, newline="") as file:
                for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
                    if len(line) > MAX_LINE:
                        raise self._error(number, f"longer than {MAX_LINE:,} characters")
                    if "\0" in line:
                        problem = f"a NUL character; {_NAME_THE_ENCODING}"
                        raise self._error(number, problem, "encoding", "utf-16")
                    yield line
        except LookupError:
            raise self._error(None, f"unknown encoding {encoding!r}") from None
        except UnicodeError:
            problem = f"not {encoding.removesuffix('-sig')} text; {_NAME_THE_ENCODING}"
            raise self._error(
                self._first_undecodable_line(), problem, "encoding", "cp1252"
            ) from None
        except OSError as error:
            raise self._error(None, error.strerror or str(error)) from None

    def _first_undecodable_line(self) -> int:
        with self.path.open(encoding=self._layout.encoding, errors="replace") as file:
            try:
                return next((n for n, line in enumerate(file, 1) if "\ufffd" in line), 1)
            except UnicodeError:
                return 1


_NAME_THE_ENCODING = "save it as UTF-8, or name its encoding"


def _listed(names: Sequence[str], most: int = 20) -> str:
    shown = ", ".join(repr(name[:40]) for name in names[:most])
    return shown + ", ..." * (len(names) > most) or "none"
