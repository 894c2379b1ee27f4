"""Replaces a file without destroying anyone's edits.

Minos marks each file that it writes: the microseconds of its modification time are a checksum of
its bytes. Saving it again, or copying it, ends that. So no record of outputs has to be kept, and a
file in any doubt counts as edited.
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
    """It is never 0, which is what a disk with coarse times would give."""
    with path.open("rb") as file:
        return 1 + int.from_bytes(hashlib.file_digest(file, "sha256").digest()) % (
            _MICROSECONDS - 1
        )


def _free_name(path: Path) -> Path:
    """It keeps the ending, so that the file still opens."""
    ending = "".join(path.suffixes[-2:]) if path.suffix.lower() == ".gz" else path.suffix
    names = (f"{path.name.removesuffix(ending)}.edited-{number}{ending}" for number in count(1))
    return next(each for each in map(path.with_name, names) if not os.path.lexists(each))
