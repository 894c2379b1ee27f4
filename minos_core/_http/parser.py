"""Parses HTTP/1.1 replies with h11."""

from typing import Protocol

import h11

from minos_core._http.reader import ReplyReader

_MAX_HEAD_BYTES = 64 * 1024
_STATUS_AT = len(b"HTTP/1.1 ")
_ANY_REQUEST = h11.Request(method="POST", target="/", headers=[("Host", "minos")])


class ResponseParser(Protocol):
    """Parses the replies on one `HttpConnection`, one after another.

    Once a reply is whole, `keep_alive` says whether the connection may carry another.
    """

    keep_alive: bool

    def begin(self, reader: ReplyReader) -> None:
        """Expect a reply, and hand its parts to `reader`."""

    def feed(self, data: bytes) -> bool:
        """Take bytes, or b"" at the end. Returns whether the reply is complete.

        Raise `ValueError` for bytes that are not HTTP, and let the reader's errors through.
        """


class H11Parser:
    """Uses a new h11 connection for each reply. Reusing one would mean replaying each request."""

    __slots__ = ("_first_bytes", "_h11", "_reader", "keep_alive")

    def __init__(self) -> None:
        self.keep_alive = False

    def begin(self, reader: ReplyReader) -> None:
        self.keep_alive = False
        self._reader = reader
        self._first_bytes: bytes | None = b""  # held until the status code begins
        self._h11 = h11.Connection(h11.CLIENT, _MAX_HEAD_BYTES)

    def feed(self, data: bytes) -> bool:
        connection = self._h11
        if self._first_bytes is not None and data:
            data = self._first_bytes + data
            if len(data) <= _STATUS_AT:
                self._first_bytes = data
                return False
            self._first_bytes = None
            if not data.startswith(b"HTTP/"):
                raise ValueError("no status line")
            if data[_STATUS_AT] == ord("1"):  # h11 takes a 1xx reply only after a request
                connection.send(_ANY_REQUEST)
        connection.receive_data(data)
        try:
            while (event := connection.next_event()) is not h11.NEED_DATA:
                if type(event) is h11.Response:
                    headers = {
                        name.decode("latin-1").lower(): value.decode("latin-1")
                        for name, value in event.headers.raw_items()
                    }
                    self._reader.start(event.status_code, headers)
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
        if data:
            raise ValueError("not HTTP")
        return False
