"""Parses HTTP/1.1 replies with h11."""

from collections.abc import Iterable
from typing import Protocol

import h11

from minos_core._errors import NetworkError
from minos_core._http.reader import ReplyReader

MAX_HEAD_BYTES = 64 * 1024
# A parser's own message quotes the bytes, which may be an echo of the request.
NOT_HTTP = "the reply is not valid HTTP"
CUT_SHORT = "the connection closed before the reply was complete"
_STATUS_AT = len(b"HTTP/1.1 ")
_ANY_REQUEST = h11.Request(method="POST", target="/", headers=[("Host", "minos")])


class ResponseParser(Protocol):
    """Parses the replies on one connection, one after another."""

    keep_alive: bool

    def begin(self, reader: ReplyReader) -> None:
        """Expect a reply, and hand its parts to `reader`."""

    def feed(self, data: bytes) -> bool:
        """Take bytes, or b"" at the end. Gives whether the reply is whole, or raises an error."""


def decode_headers(pairs: Iterable[tuple[bytes, bytes]]) -> dict[str, str]:
    return {
        name.decode("latin-1").lower(): value.decode("latin-1").rstrip() for name, value in pairs
    }


class H11Parser:
    """A new h11 connection for each reply: cheaper than walking one through the request too."""

    __slots__ = ("_h11", "_opening", "_reader", "keep_alive")

    def __init__(self) -> None:
        self.keep_alive = False

    def begin(self, reader: ReplyReader) -> None:
        self.keep_alive = False
        self._reader = reader
        self._opening: bytes | None = b""
        self._h11 = h11.Connection(h11.CLIENT, MAX_HEAD_BYTES)

    def feed(self, data: bytes) -> bool:
        connection = self._h11
        if self._opening is not None and data:
            data = self._opening + data
            if len(data) <= _STATUS_AT:
                self._opening = data
                return False
            self._opening = None
            if not data.startswith(b"HTTP/"):
                raise NetworkError(NOT_HTTP)
            if data[_STATUS_AT] == ord("1"):  # h11 takes a 1xx reply only after a request
                connection.send(_ANY_REQUEST)
        connection.receive_data(data)
        try:
            while (event := connection.next_event()) is not h11.NEED_DATA:
                if type(event) is h11.Response:
                    self._reader.start(event.status_code, decode_headers(event.headers.raw_items()))
                elif type(event) is h11.Data:
                    self._reader.feed(event.data)
                elif type(event) is h11.EndOfMessage:
                    unread, closed = connection.trailing_data
                    self.keep_alive = connection.their_state is h11.DONE and not (unread or closed)
                    return True
                elif type(event) is not h11.InformationalResponse:
                    break
            else:
                return False
        except h11.RemoteProtocolError:
            pass
        raise NetworkError(NOT_HTTP if data else CUT_SHORT)
