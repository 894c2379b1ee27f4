"""Keep-alive connections, and one exchange over one of them.

The sockets belong to no event loop or thread, so one pool serves them all. The driver bounds how
many exchanges run at once, and with that the size of the pool.
"""

import re
import socket
import ssl
import time
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress

from minos_client._transport import sockets
from minos_client._transport.origin import Origin, origin_of
from minos_client._transport.protocols import network_error
from minos_client._transport.proxies import Proxies, Proxy
from minos_client._transport.sockets import MAX_HEAD_BYTES, Ready, Steps
from minos_client._transport.tls import native_context
from minos_core import DecisionError, HttpConnection, HttpResponse, NetworkError, ReplyReader, Send
from minos_core.internal import ResponseParser, now_and_after_fork

# Gateways drop idle connections silently after a few minutes.
_MAX_IDLE_SECONDS = 60.0


class _Connection:
    __slots__ = ("http", "idle_since", "readable", "sock")

    def __init__(self, sock: socket.socket, http: HttpConnection) -> None:
        self.sock = sock
        self.readable = Ready(sock, for_writing=False)
        self.http = http
        self.idle_since = 0.0  # until its first exchange has ended


class Pool:
    def __init__(
        self,
        proxies: Proxies,
        tls: ssl.SSLContext | None,
        parser: Callable[[], ResponseParser | None],
    ) -> None:
        self._proxies = proxies
        self._tls = tls
        self._parser = parser
        self._idle: defaultdict[Origin, deque[_Connection]] = defaultdict(deque)
        now_and_after_fork(self._reset)

    def _reset(self) -> None:
        self.close()

    def close(self) -> None:
        """Close the idle connections, and the busy ones when their exchanges end."""
        idle, self._idle = self._idle, defaultdict(deque)
        for connections in list(idle.values()):
            with suppress(IndexError):
                while True:
                    connections.pop().sock.close()

    __del__ = close

    def exchange(self, send: Send, reader: ReplyReader) -> Steps[HttpResponse]:
        """Send one request and read its reply.

        Closing the generator early drops the connection, so that no later call gets this reply.
        """
        origin, pool = origin_of(send.url), self._idle
        connection = _take_idle(pool[origin])
        try:
            while True:
                connection = connection or (yield from self._open(send.url, reader))
                sock, http = connection.sock, connection.http
                was_written, may_be_stale = True, connection.idle_since > 0
                try:
                    yield from sockets.write(sock, http.start(send, reader))
                except OSError:
                    was_written = False  # the server may have said why (413) before it closed
                reply: HttpResponse | DecisionError | None = None
                while reply is None:
                    try:
                        data = yield from sockets.read(connection.readable)
                    except ConnectionError:
                        if was_written or not may_be_stale:
                            raise
                        break
                    # Resend only if the server cannot have read the request (RFC 9110, 9.2.2).
                    # Either it was not all written, or the server had already closed the
                    # connection, and so answered the request with a reset.
                    if (
                        not data
                        and may_be_stale
                        and (not was_written or sockets.pending_error(sock))
                    ):
                        break
                    may_be_stale, reply = False, http.receive(data)
                if isinstance(reply, DecisionError):
                    raise reply
                if reply is not None:
                    if was_written and http.is_reusable and pool is self._idle:
                        connection.idle_since = time.monotonic()
                        kept, connection = connection, None
                        pool[origin].append(kept)
                    return reply
                sock.close()
                connection = None
        except (OSError, UnicodeError) as error:  # the latter: a host name that IDNA rejects
            failure = network_error(error)
            message = f"{failure.message} ({origin.authority})"
            raise NetworkError(message, code=failure.code) from failure.__cause__
        finally:
            if connection is not None:
                connection.sock.close()

    def _open(self, url: str, reader: ReplyReader) -> Steps[_Connection]:
        origin, proxy = origin_of(url), self._proxies.for_url(url)
        if origin.scheme != "https":
            sock = yield from sockets.connect(proxy.origin if proxy else origin)
            forwarding = proxy.headers if proxy else None
            return _Connection(sock, HttpConnection(self._parser(), proxy_headers=forwarding))
        tls = self._tls = self._tls or (yield from sockets.in_thread(native_context))
        sock = yield from sockets.connect(proxy.origin if proxy else origin)
        try:
            if proxy:
                yield from _tunnel(sock, origin, proxy)
            sock = yield from sockets.start_tls(sock, tls, origin.host, reader.time_left())
        except BaseException:
            sock.close()
            raise
        return _Connection(sock, HttpConnection(self._parser()))


def _take_idle(idle: deque[_Connection]) -> _Connection | None:
    while True:
        try:
            connection = idle.pop()
        except IndexError:
            return None
        is_recent = time.monotonic() - connection.idle_since < _MAX_IDLE_SECONDS
        if is_recent and not (
            connection.readable.poll(0) and sockets.is_closed_or_has_data(connection.sock)
        ):
            return connection
        connection.sock.close()


def _tunnel(sock: socket.socket, origin: Origin, proxy: Proxy) -> Steps[None]:
    fields = {"Host": origin.authority, **proxy.headers}
    lines = [f"CONNECT {origin.authority} HTTP/1.1", *(f"{k}: {v}" for k, v in fields.items())]
    yield from sockets.write(sock, "\r\n".join([*lines, "", ""]).encode("ascii"))
    reply = b""
    while b"\r\n\r\n" not in reply and len(reply) < MAX_HEAD_BYTES:
        data = yield from sockets.read(Ready(sock, for_writing=False))
        if not data:
            break
        reply += data
    status = re.match(rb"HTTP/1\.[01] (\d{3})", reply)
    if status is None or not status[1].startswith(b"2"):
        answer = f"status {int(status[1])}" if status else "no HTTP reply"
        message = f"the proxy would not connect to {origin.authority}: {answer}"
        raise NetworkError(message, code="connect_failed")
