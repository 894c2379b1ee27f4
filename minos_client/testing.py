"""Records real exchanges to a file and replays them, for the tests of programs that use Minos."""

import os
import threading
from collections import Counter
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import UNSET, Struct

from minos_client._transport.builtin import HttpTransport
from minos_client._transport.protocols import AsyncTransport, Transport
from minos_core import HttpResponse, ReplyReader, Send

__all__ = ["RecordingTransport", "ReplayTransport"]

_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
# The headers that Minos reads. The rest may hold cookies or account names.
_KEPT_HEADERS = (
    "content-type",
    "location",
    "retry-after",
    "retry-after-ms",
    "x-request-id",
    "x-typesafe-request-id",
)


class _Request(Struct):
    method: str
    path: str
    json: Any = None


class _Response(Struct, omit_defaults=True):
    status: int
    headers: dict[str, str]
    json: Any = UNSET
    text: str = ""


class _Exchange(Struct):
    request: _Request
    response: _Response


class _Recording(Struct):
    version: Literal[1]
    exchanges: list[_Exchange]


def _load(path: Path) -> list[_Exchange]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        return msgspec.json.decode(text, type=_Recording).exchanges
    except _UNREADABLE as error:
        raise ValueError(f"{path} is not a recording in format 1: {error}") from None


def _describe(send: Send) -> _Request:
    body = msgspec.json.decode(send.body) if send.body else None
    return _Request(send.method, urlsplit(send.url).path, body)


class RecordingTransport:
    """A transport that sends real requests, and saves each exchange for `ReplayTransport`.

    The file holds states, questions and answers, but no key and no request header.

    Args:
        path: The recording. Exchanges already in it are kept, unless their request is sent again.
        transport: Sends the requests. The default is the built-in transport.

    Raises:
        ValueError: The file exists, and is not a recording.
    """

    def __init__(
        self, path: str | os.PathLike[str], transport: Transport | AsyncTransport | None = None
    ) -> None:
        self._path = Path(path)
        self._transport: Any = transport or HttpTransport()
        self._earlier = _load(self._path) if self._path.exists() else []
        self._recorded: list[_Exchange] = []
        self._lock = threading.Lock()

    def send(self, request: Send, reader: ReplyReader) -> HttpResponse:
        """Send `request` for a blocking client, and save the exchange."""
        return self._save(request, self._transport.send(request, reader))

    async def asend(self, request: Send, reader: ReplyReader) -> HttpResponse:
        """Send `request` for an async client, and save the exchange."""
        return self._save(request, await self._transport.asend(request, reader))

    def _save(self, send: Send, reply: HttpResponse) -> HttpResponse:
        headers = {name: value for name in _KEPT_HEADERS if (value := reply.header(name))}
        text = send.redact(str(reply.body, "utf-8-sig", "replace"))
        try:
            response = _Response(reply.status, headers, json=msgspec.json.decode(text))
        except _UNREADABLE:
            response = _Response(reply.status, headers, text=text)
        request = _describe(send)
        with self._lock:
            self._earlier = [each for each in self._earlier if each.request != request]
            self._recorded.append(_Exchange(request, response))
            data = msgspec.json.encode(_Recording(1, self._earlier + self._recorded))
            self._path.parent.mkdir(parents=True, exist_ok=True)
            draft = self._path.with_name(f"{self._path.name}.minos-partial")
            draft.write_bytes(msgspec.json.format(data) + b"\n")
            draft.replace(self._path)
        return reply


class ReplayTransport:
    """A transport that answers from a recording, matching the method, path and body.

    A request that was recorded more than once gets its replies in order, and then the last again.

    Args:
        path: A file that `RecordingTransport` wrote.

    Raises:
        OSError: The file cannot be read.
        ValueError: The file is not a recording.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path)
        self._replies: dict[bytes, list[_Response]] = {}
        for exchange in _load(self._path):
            key = msgspec.json.encode(exchange.request)
            self._replies.setdefault(key, []).append(exchange.response)
        self._played = Counter[bytes]()
        self._lock = threading.Lock()

    def send(self, request: Send, reader: ReplyReader) -> HttpResponse:
        """The recorded reply to `request`. Raises `LookupError` if there is none."""
        described = _describe(request)
        key = msgspec.json.encode(described)
        if key not in self._replies:
            # The body is left out, because this message reaches the log.
            raise LookupError(
                f"{self._path} has no {described.method} {described.path} with this state, model "
                f"and questions ({len(self._replies)} others are there); record it again"
            )
        with self._lock:
            reply = self._replies[key][min(self._played[key], len(self._replies[key]) - 1)]
            self._played[key] += 1
        body = reply.text.encode() if reply.json is UNSET else msgspec.json.encode(reply.json)
        return HttpResponse(reply.status, reply.headers, body)

    async def asend(self, request: Send, reader: ReplyReader) -> HttpResponse:
        """Like `send`, for an async client."""
        return self.send(request, reader)
