"""Replaces a file without destroying anyone's edits.

Minos marks each file that it writes: it sets the microseconds of the modification time to a
checksum of the bytes. Saving or copying the file changes that time, and so removes the mark. A file
without the mark counts as edited. This needs no separate record of outputs.
"""

import filecmp
import hashlib
import os
import time
import warnings
from contextlib import suppress
from itertools import count
from pathlib import Path

_MICROSECONDS = 1_000_000


def mark_as_written(path: Path) -> None:
    now = time.time_ns() // 1000
    marked = now - (now - _checksum(path)) % _MICROSECONDS  # within the last second
    with suppress(OSError):  # on some disks a file's time cannot be set
        os.utime(path, ns=(marked * 1000, marked * 1000))


def replace_keeping_edits(draft: Path, target: Path) -> None:
    """Give `draft` the name `target`. An edited `target` is renamed first, with a warning."""
    kept = None
    if _is_edited(target) and not filecmp.cmp(draft, target, shallow=False):
        kept = target.rename(_free_name(target))
    draft.replace(target)
    if kept is not None:
        problem = f"{target.name} was not as Minos last wrote it, so it is kept as {kept}"
        warnings.warn(problem, stacklevel=2)


def _is_edited(path: Path) -> bool:
    if not path.is_file() or not path.stat().st_size:
        return False
    return path.stat().st_mtime_ns // 1000 % _MICROSECONDS != _checksum(path)


def _checksum(path: Path) -> int:
    """A checksum that is never 0, because a disk with coarse times reports 0 microseconds."""
    with path.open("rb") as file:
        return 1 + int.from_bytes(hashlib.file_digest(file, "sha256").digest()) % (
            _MICROSECONDS - 1
        )


def _free_name(path: Path) -> Path:
    """An unused name for an edited file. It keeps the extension, so that the file still opens."""
    ending = "".join(path.suffixes[-2:]) if path.suffix.lower() == ".gz" else path.suffix
    names = (f"{path.name.removesuffix(ending)}.edited-{number}{ending}" for number in count(1))
    return next(each for each in map(path.with_name, names) if not os.path.lexists(each))
