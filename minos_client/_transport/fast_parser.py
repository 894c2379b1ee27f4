"""Parses HTTP/1.1 replies with httptools, the `fast` extra, behind the same interface as h11."""

import httptools

from minos_client._transport.sockets import MAX_HEAD_BYTES
from minos_core import DecisionError, ReplyReader

_FRAMING = ("content-length", "transfer-encoding")


class HttptoolsParser:
    def __init__(self) -> None:
        self.keep_alive = False
        self._fields: dict[bytes, bytes] = {}
        self.on_header = self._fields.__setitem__  # so that no Python code runs for each header
        self._parser = httptools.HttpResponseParser(self)

    def begin(self, reader: ReplyReader) -> None:
        self.keep_alive = False
        self._reader = reader
        self._headers: dict[str, str] = {}
        self._has_head = self._is_whole = False
        self._bytes_since_body = 0

    def feed(self, data: bytes) -> bool:
        if not data:
            # A body with no stated length ends with the connection.
            return self._has_head and self._headers.keys().isdisjoint(_FRAMING)
        self._bytes_since_body += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self.keep_alive = False
            inner = error.__context__  # from a callback: the reader's error, or an interrupt
            if isinstance(inner, DecisionError) or (inner and not isinstance(inner, Exception)):
                raise inner from None
            if not self._is_whole:
                raise ValueError("not HTTP") from None
        if self._bytes_since_body > MAX_HEAD_BYTES and not self._is_whole:
            raise ValueError("endless headers")  # httptools itself would buffer them
        return self._is_whole

    def on_message_begin(self) -> None:
        if self._is_whole:
            raise ValueError("a second reply that nobody asked for")
        self._fields.clear()

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if status >= 200:
            self._has_head = True
            for name, value in self._fields.items():
                self._headers[name.decode("latin-1").lower()] = value.decode("latin-1").rstrip()
            self._reader.start(status, self._headers)

    def on_body(self, chunk: bytes) -> None:
        self._bytes_since_body = 0
        self._reader.feed(chunk)

    def on_message_complete(self) -> None:
        self._is_whole = self._has_head
        self.keep_alive = self._has_head and self._parser.should_keep_alive()
