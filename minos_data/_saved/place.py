"""Where a job's answers are saved."""

import hashlib
import inspect
import os
import sqlite3
import stat
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from minos_client.internal import SqliteFile, is_busy
from minos_core import Provider
from minos_core.testing import FakeProvider

FOLDER, FILE = ".minos", "answers.db"
OLD_ENDING = ".minos-progress"  # earlier releases kept one such file beside each output


def old_progress_of(output: Path) -> Path:
    return output.with_name(output.name + OLD_ENDING)


def default_store(near: Path) -> Path:
    """The store for the folder `near`: in the nearest `.minos`, or where one should be made."""
    near, here = near.resolve(), Path.cwd().resolve()
    device = near.stat().st_dev
    for folder in (near, *near.parents):
        if _is_own_folder(folder / FOLDER, device):
            return folder / FOLDER / FILE
    is_here = near.is_relative_to(here) and here.stat().st_dev == device
    return (here if is_here and os.access(here, os.W_OK) else near) / FOLDER / FILE


def _is_own_folder(path: Path, device: int) -> bool:
    """Another user could fill theirs with false answers, and another disk may not last."""
    try:
        status = path.stat()
    except OSError:
        return False
    is_owned = not hasattr(os, "geteuid") or status.st_uid == os.geteuid()
    return stat.S_ISDIR(status.st_mode) and is_owned and status.st_dev == device


def create_default_store(path: Path) -> None:
    """Raises `OSError` if it cannot be written."""
    folder = path.parent
    folder.mkdir(mode=0o700, exist_ok=True)
    if not _is_own_folder(folder, folder.stat().st_dev):
        raise PermissionError(0, "it belongs to another user")
    with suppress(FileExistsError), (folder / ".gitignore").open("x") as ignore:
        ignore.write("*\n")
    with suppress(FileExistsError):  # closing a file that SQLite has open would drop its locks
        path.touch(0o600, exist_ok=False)
    if not (os.access(path, os.W_OK) and os.access(folder, os.W_OK)):
        raise PermissionError(0, "Permission denied")


def job_number(name: Path | str, store: Path | None) -> int:
    """Identifies a job in a store. A path counts from the store, so that the two can be moved."""
    if isinstance(name, Path) and store is not None:
        name = name.resolve()
        with suppress(ValueError):  # on Windows they may be on different drives
            name = os.path.relpath(name, store.resolve().parent)
    return int.from_bytes(hashlib.sha256(os.fsencode(name)).digest()[:6])


def has_lasting_identity(provider: Provider) -> bool:
    """Whether its `identity` would change if its answers did, even in another process."""
    is_declared = type(provider).identity is not Provider.identity
    return is_declared and not isinstance(provider, FakeProvider)


def is_in_dask_task(packages: tuple[str, ...] = ("dask.", "distributed.")) -> bool:
    """A worker's folder is not the user's, and every kind of scheduler shows in the stack."""
    return any(_dask_functions(packages))


def is_dask_guessing_columns() -> bool:
    """Without `meta`, Dask calls a function on made-up rows to learn what it returns."""
    return any(name.endswith("emulate") for name in _dask_functions(("dask.",)))


def _dask_functions(packages: tuple[str, ...]) -> Iterator[str]:
    frame = inspect.currentframe() if "dask" in sys.modules else None
    while frame is not None:
        if frame.f_globals.get("__name__", "").startswith(packages):
            yield frame.f_code.co_name
        frame = frame.f_back


@contextmanager
def reserved(output: Path) -> Iterator[None]:
    """Keep a second run away from `output`. SQLite's lock ends with the process that holds it."""
    lock = output.resolve().with_name(f"{output.resolve().name}.minos-lock")
    try:
        database = SqliteFile(lock, 0, _lock).connect()
    except sqlite3.Error as error:
        if is_busy(error):
            raise ValueError(f"{output} is in use by another run with the same output") from None
        raise ValueError(f"{output}: its folder cannot be written to") from None
    try:
        with closing(database):
            yield
    finally:
        lock.unlink(missing_ok=True)


def _lock(database: sqlite3.Connection) -> None:
    database.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
