"""A file's or a pipe's lines as the rows of a job. Each row is a line's number and its bytes."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future
from functools import partial
from itertools import count
from pathlib import Path

from minos_core import ValidationError
from minos_data.internal import Rows, Stream

Line = tuple[int, bytes]
BLANK = "empty_state"
_CHUNK, _MAX_LINE = 2**16, 2**24


class _Splitter:
    def __init__(self) -> None:
        self._rest, self._numbers = b"", count(1)

    def add(self, chunk: bytes) -> list[Line]:
        """The lines that `chunk` completes. An empty one is the end of the input."""
        *whole, self._rest = (self._rest + chunk).split(b"\n")
        if len(self._rest) > _MAX_LINE:
            raise ValueError(f"a line is longer than {_MAX_LINE:,} bytes")
        last = [self._rest] if self._rest and not chunk else []
        return [(next(self._numbers), line) for line in whole + last]


def lines_of_file(path: Path) -> Rows[Line]:
    def read() -> Iterator[Line]:
        splitter = _Splitter()
        with path.open("rb") as file:
            for chunk in iter(partial(file.read, _CHUNK), b""):
                yield from splitter.add(chunk)
        yield from splitter.add(b"")

    return Rows(sum(1 for _ in read()), read, _state_of)


def lines_of_pipe(descriptor: int) -> Stream[Line]:
    async def read() -> AsyncIterator[Line]:
        splitter, chunk = _Splitter(), b"start"
        while chunk:
            chunk = await asyncio.wrap_future(_begin_reading(descriptor))
            for line in splitter.add(chunk):
                yield line

    return Stream(read(), _state_of)


def _begin_reading(descriptor: int) -> Future[bytes]:
    """On a daemon thread, since a pool's would keep the program alive until the pipe closed."""
    future = Future[bytes]()
    future.set_running_or_notify_cancel()

    def read() -> None:
        try:
            future.set_result(os.read(descriptor, _CHUNK))
        except OSError as error:
            future.set_exception(ValueError(f"the input cannot be read: {error.strerror}"))

    threading.Thread(target=read, daemon=True).start()
    return future


def _state_of(line: Line) -> object:
    try:
        text = line[1].decode("utf-8-sig").removesuffix("\r")
    except UnicodeError:
        return ValidationError("it is not UTF-8 text")
    if "\0" in text:
        return ValidationError("it has a NUL character, so it is not UTF-8 text")
    return text if text.strip() else ValidationError("it is blank", code=BLANK)
