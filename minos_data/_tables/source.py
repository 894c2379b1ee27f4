"""A file's format by its name, and its bytes."""

import gzip
import shutil
import sys
import tempfile
import weakref
from contextlib import nullcontext
from pathlib import Path
from typing import Any

STDIO = "-"
FORMATS = ("csv", "tsv", "jsonl", "json", "parquet", "xlsx", "txt")
BINARY = ("parquet", "xlsx")
_OTHER_ENDINGS = {"ndjson": "jsonl", "tab": "tsv", "pq": "parquet", "xlsm": "xlsx"}
_GZIP = b"\x1f\x8b"


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def named_format(path: Path) -> str | None:
    ending = (path.with_suffix("") if is_gzipped(path) else path).suffix[1:].lower()
    ending = _OTHER_ENDINGS.get(ending, ending)
    return ending if ending in FORMATS and not (ending in BINARY and is_gzipped(path)) else None


def format_of(path: Path, given: str | None = None) -> str:
    if given is not None and given not in FORMATS:
        raise ValueError(f"format must be one of {', '.join(FORMATS)}, not {given!r}")
    found = given or named_format(path) or ("csv" if str(path) == STDIO else None)
    if found is None:
        endings = ", ".join(f".{name}" for name in FORMATS)
        raise ValueError(f"{path}: the name must end in {endings}; text may add .gz")
    return found


class Source:
    """A file that can be read twice. A pipe is first copied to one, which is private."""

    def __init__(self, path: Path, kind: str) -> None:
        self.kind = kind
        self.name = "standard input" if str(path) == STDIO else str(path)
        self.path = path
        if str(path) == STDIO or (path.exists() and not path.is_file() and not path.is_dir()):
            folder = tempfile.mkdtemp(prefix="minos-")
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
            self.path = Path(folder, "input")
            pipe = nullcontext(sys.stdin.buffer) if str(path) == STDIO else path.open("rb")
            with pipe as given, self.path.open("wb") as copy:
                shutil.copyfileobj(given, copy)

    def open(self) -> Any:
        with self.path.open("rb") as file:
            is_packed = file.read(2) == _GZIP
        return gzip.open(self.path) if is_packed else self.path.open("rb")
