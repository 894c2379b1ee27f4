"""Opens the places that a job's answers are saved in, and explains what goes wrong with them."""

import os
import sqlite3
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

from minos_client.internal import SqliteFile, is_busy, is_damage
from minos_data._saved.old_formats import OldProgress
from minos_data._saved.place import (
    OLD_ENDING,
    create_default_store,
    default_store,
    job_number,
    old_progress_of,
    reserved,
)
from minos_data._saved.store import (
    BUSY_SECONDS,
    FORMAT_VERSION,
    MemoryStore,
    Store,
    version_of_file,
)
from minos_data._tables.table import TableError
from minos_data._tables.writing import create_like


class Wanted(NamedTuple):
    """What a job says about saving."""

    checkpoint: Path | Literal[False] | None
    output: Path | None  # if it is a file
    near: Path | None  # the folder to look for the default store from; None to use none
    is_fresh: bool
    is_read_only: bool


class Opened(NamedTuple):
    store: Store
    old: OldProgress | None
    is_named: bool  # the user chose the store
    named_output: Path | None  # the output whose store was asked for, by its old progress file


class _Places(NamedTuple):
    store: Path | None
    old: Path | None = None
    is_named: bool = False
    named_output: Path | None = None


@contextmanager
def open_places(wanted: Wanted) -> Iterator[Opened]:
    """Unless the job is read-only, no other run may use the same output meanwhile."""
    with ExitStack() as stack:
        if wanted.output is not None and not wanted.is_read_only:
            stack.enter_context(reserved(wanted.output))
        places = _find_places(wanted)
        old = None
        if places.old is not None and places.old.is_file():
            with _explaining_errors(places.old, places.is_named):
                old = stack.enter_context(closing(OldProgress(places.old, wanted.is_read_only)))
        if places.store is not None:
            stack.enter_context(_explaining_errors(places.store, places.is_named, places.old))
        path = _usable_store(places, wanted)
        store = stack.enter_context(closing(MemoryStore() if path is None else Store(path)))
        old = None if old is None or old.is_empty else old
        yield Opened(store, old, places.is_named, places.named_output)


def _find_places(wanted: Wanted) -> _Places:
    if wanted.checkpoint is False:
        return _Places(None)
    if wanted.checkpoint is None:
        return _default_places(wanted.output, wanted.near, wanted)
    path = wanted.checkpoint.expanduser()
    if path.is_dir():
        raise ValueError(f"{path} is a folder; name a file for the saved answers")
    with _explaining_errors(path, is_named=True):
        version = version_of_file(path)
    name = path.name.removesuffix(OLD_ENDING)
    if name not in ("", path.name) and version < FORMAT_VERSION and path.parent.is_dir():
        output = path.with_name(name)
        is_this_job = wanted.output is not None and output.resolve() == wanted.output.resolve()
        if wanted.near is not None and (version or is_this_job or _has_been_written(output)):
            return _default_places(output, path.parent, wanted)._replace(named_output=output)
    return _Places(path, path, is_named=True)


def _default_places(output: Path | None, near: Path | None, wanted: Wanted) -> _Places:
    old = None if output is None else old_progress_of(output)
    if old is not None and old.is_file():
        if wanted.is_fresh and _is_damaged(old):
            if not wanted.is_read_only:
                _set_aside(old)
            old = None
        else:
            with _explaining_errors(old, is_named=False):
                if version_of_file(old) == FORMAT_VERSION:  # the user once named it
                    return _Places(old, old, is_named=True)
    return _Places(None if near is None else default_store(near), old)


def _has_been_written(output: Path) -> bool:
    path = default_store(output.parent)
    with _explaining_errors(path, is_named=False):
        if version_of_file(path) < FORMAT_VERSION:
            return False
        with closing(Store(path)) as store:
            return bool(store.setups(job_number(output, path)))


def _usable_store(places: _Places, wanted: Wanted) -> Path | None:
    """The store's path, with its folder made. None for a store that ends with the job."""
    path = places.store
    if path is None or wanted.is_read_only:
        return path if path and version_of_file(path) == FORMAT_VERSION else None
    if places.is_named:
        if wanted.output is not None and not path.exists():
            create_like(path, wanted.output)
        return path
    if wanted.is_fresh and path.is_file() and _is_damaged(path):
        _set_aside(path)
    try:
        create_default_store(path)
    except OSError as error:
        problem = f"answers cannot be saved in {path.parent} ({error.strerror})"
        if wanted.output is not None:
            raise TableError(f"{problem}; name another place", "checkpoint", "answers.db") from None
        warnings.warn(f"{problem}, so they will be paid for again next time", stacklevel=2)
        return None
    return path


def _is_damaged(path: Path) -> bool:
    try:
        with closing(SqliteFile(path, BUSY_SECONDS).connect()) as database:
            return bool(database.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)])
    except sqlite3.Error as error:
        return is_damage(error)


def _set_aside(path: Path) -> None:
    for ending in ("", "-wal", "-shm"):
        if os.path.exists(f"{path}{ending}"):
            os.replace(f"{path}{ending}", f"{path}.damaged{ending}")


@contextmanager
def _explaining_errors(path: Path, is_named: bool, other: Path | None = None) -> Iterator[None]:
    """Turn SQLite's errors into ones that name the file. Disk failures are raised unchanged.

    `other` is a second file that the error may have come from.
    """
    try:
        yield
    except sqlite3.Error as error:
        if is_damage(error) and other is not None and other.is_file() and _is_damaged(other):
            path = other
        if is_damage(error) and not is_named:
            raise TableError(f"{path} is damaged; delete it, or start again", "fresh") from None
        if is_damage(error):
            raise ValueError(
                f"{path} is damaged, or holds no saved answers; name another file"
            ) from None
        if is_busy(error):
            raise ValueError(f"{path} is in use by another run") from None
        if isinstance(error, sqlite3.OperationalError):
            raise
        raise ValueError(f"{path}: {error}; move it away to start again") from None
