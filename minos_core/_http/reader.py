"""Collects one reply within its attempt's time and size limits, whatever HTTP stack reads it."""

import zlib
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext

from minos_core._errors import DecisionTimeoutError, InvalidResponseError, NetworkError
from minos_core._flow.clock import SYSTEM_CLOCK, Clock
from minos_core._flow.effects import HttpResponse, LowerCaseResponse, Send
from minos_core._http.inflater import ENCODINGS, Inflater


class ReplyReader:
    """Collects one reply for a transport, and enforces its time and size limits.

    Call `start`, `feed` each chunk as it arrives, then `finish`. Each of them may raise a
    `DecisionError`. The transport should let that through and drop the connection.

    Args:
        send: The request, which has the limits. Its timeout starts when the reader is made.
        clock: The source of time.
    """

    __slots__ = (
        "_body",
        "_clock",
        "_ends_at",
        "_headers",
        "_inflater",
        "_send",
        "_status",
        "on_abort",
    )

    def __init__(self, send: Send, clock: Clock = SYSTEM_CLOCK) -> None:
        self._send = send
        self._clock = clock
        self._ends_at = clock.now() + send.timeout
        self._status = 0
        self._body: bytes | bytearray = b""
        self._inflater: Inflater | None = None
        #: A blocking transport may set this to a function that wakes it from another thread.
        self.on_abort: Callable[[], object] | None = None

    def time_left(self) -> float:
        """Seconds until the attempt's timeout. Raises `DecisionTimeoutError` if none are left."""
        left = self._ends_at - self._clock.now()
        if left <= 0:
            raise self.timed_out()
        return left

    def timed_out(self) -> DecisionTimeoutError:
        """The error to raise when the HTTP library's own wait has run out."""
        return DecisionTimeoutError(f"no whole reply within {self._send.timeout:.3g} s")

    def abort(self) -> None:
        """Make the attempt time out now, and call `on_abort`. Any thread may call this."""
        self._ends_at = 0.0
        if (wake := self.on_abort) is not None:
            wake()

    def span(self) -> AbstractContextManager[None]:
        """A span to put around the exchange, for an HTTP library that has no instrumentation."""
        if self._send.context is None:
            return nullcontext()
        from minos_core._telemetry.attempt import attempt_span  # imports OpenTelemetry

        return attempt_span(self._send, lambda: self._status)

    def start(self, status: int, headers: Mapping[str, str], *, decoded: bool = False) -> None:
        """Take the reply's status and headers.

        Args:
            status: The HTTP status.
            headers: A mapping that can be looked up by lower-case names.
            decoded: Whether the HTTP library decompresses the chunks itself.

        Raises:
            InvalidResponseError: The content encoding is unknown.
        """
        self._status = status
        self._headers = headers
        encoding = None if decoded else headers.get("content-encoding")
        if encoding and (encoding := encoding.strip().lower()) != "identity":
            if encoding not in ENCODINGS:
                raise self._invalid(f"the reply has the unknown encoding {encoding!r:.40}")
            self._inflater = Inflater()

    def feed(self, chunk: bytes) -> None:
        """Take the next part of the body.

        Raises:
            DecisionTimeoutError: The attempt's time is up.
            InvalidResponseError: The body is too large, or its compression is damaged.
        """
        if self._clock.now() >= self._ends_at:
            raise self.timed_out()
        limit = self._send.max_response_bytes
        room = limit - len(self._body)
        if self._inflater is not None:
            try:
                chunk = self._inflater.inflate(chunk, room + 1)
            except zlib.error:
                raise self._invalid("the reply's compression is damaged") from None
        if len(chunk) > room:
            raise self._invalid(f"the reply is larger than max_response_bytes ({limit:,} bytes)")
        if not self._body:
            self._body = chunk  # most replies are one chunk, which is never copied
        elif isinstance(self._body, bytearray):
            self._body += chunk
        else:
            self._body = bytearray(self._body) + chunk

    def finish(self) -> HttpResponse:
        """The whole reply. Raises `NetworkError` if its compression was cut short."""
        if self._inflater is not None and not self._inflater.is_complete:
            raise NetworkError("the compressed reply was cut short")
        return LowerCaseResponse(self._status, self._headers, self._body)

    def _invalid(self, message: str) -> InvalidResponseError:
        return InvalidResponseError(message, status=self._status)
