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

from minos_client._transport import sockets
from minos_client._transport.origin import Origin, origin_of
from minos_client._transport.protocols import network_error
from minos_client._transport.proxies import Proxies, Proxy
from minos_client._transport.sockets import Ready, Steps
from minos_client._transport.tls import shared_tls_context
from minos_core import DecisionError, HttpConnection, HttpResponse, NetworkError, ReplyReader, Send
from minos_core._fork import reset_now_and_after_fork
from minos_core._http.connection import encode_head
from minos_core._http.parser import MAX_HEAD_BYTES, ResponseParser

# Gateways drop idle connections without a word after a few minutes.
_MAX_IDLE_SECONDS = 60.0
# A connection that was already closed is reset within a round trip. Later, the request was read.
_STALE_RESET_SECONDS = 0.25


class _Connection:
    __slots__ = ("http", "idle_since", "readable", "sock")

    def __init__(self, sock: socket.socket, http: HttpConnection) -> None:
        self.sock = sock
        self.readable = Ready(sock, for_writing=False)
        self.http = http
        self.idle_since: float | None = None


class _NeverRead(Exception):
    """The server had closed the connection before the request reached it."""


class Pool:
    def __init__(
        self, proxies: Proxies, tls: ssl.SSLContext | None, parser: Callable[[], ResponseParser]
    ) -> None:
        self._proxies = proxies
        self._tls = tls
        self._parser = parser
        self._idle: defaultdict[Origin, deque[_Connection]] = defaultdict(deque)
        reset_now_and_after_fork(self)

    def _reset(self) -> None:
        self.close()

    def close(self) -> None:
        """Close the idle connections, and the busy ones when their exchanges end."""
        idle, self._idle = self._idle, defaultdict(deque)
        for connections in list(idle.values()):
            while connection := _pop(connections):
                connection.sock.close()

    __del__ = close

    def exchange(self, send: Send, reader: ReplyReader) -> Steps[HttpResponse]:
        """Closing the generator early drops the connection, so no later call gets its reply."""
        origin, pool = origin_of(send.url), self._idle
        connection = _take(pool[origin])
        try:
            while True:
                connection = connection or (yield from self._open(send.url))
                try:
                    reply, is_reusable = yield from _converse(connection, send, reader)
                except _NeverRead:
                    connection.sock.close()
                    connection = None
                    continue
                if is_reusable and pool is self._idle:
                    connection.idle_since = time.monotonic()
                    pool[origin].append(connection)
                    connection = None
                return reply
        except (OSError, UnicodeError) as error:  # the latter: a host name that IDNA refuses
            failure = network_error(error)
            raise NetworkError(f"{failure.message} ({origin.authority})") from failure.__cause__
        finally:
            if connection is not None:
                connection.sock.close()

    def _open(self, url: str) -> Steps[_Connection]:
        origin, proxy = origin_of(url), self._proxies.for_url(url)
        if origin.scheme != "https":
            sock = yield from sockets.connect(proxy.origin if proxy else origin)
            forwarding = proxy.headers if proxy else None
            return _Connection(sock, HttpConnection(self._parser(), proxy_headers=forwarding))
        tls = self._tls = self._tls or (yield from sockets.in_thread(shared_tls_context))
        sock = yield from sockets.connect(proxy.origin if proxy else origin)
        try:
            if proxy:
                yield from _tunnel(sock, origin, proxy)
            sock = tls.wrap_socket(sock, server_hostname=origin.host, do_handshake_on_connect=False)
            yield from sockets.handshake(sock)
        except BaseException:
            sock.close()
            raise
        return _Connection(sock, HttpConnection(self._parser()))


def _pop(connections: deque[_Connection]) -> _Connection | None:
    try:
        return connections.pop()
    except IndexError:
        return None


def _take(idle: deque[_Connection]) -> _Connection | None:
    while connection := _pop(idle):
        is_recent = time.monotonic() - (connection.idle_since or 0) < _MAX_IDLE_SECONDS
        if is_recent and sockets.is_quiet(connection.readable):
            return connection
        connection.sock.close()
    return None


def _converse(
    connection: _Connection, send: Send, reader: ReplyReader
) -> Steps[tuple[HttpResponse, bool]]:
    sock, http = connection.sock, connection.http
    may_be_stale, was_written = connection.idle_since is not None, True
    try:
        yield from sockets.write(sock, http.start(send, reader))
    except OSError:
        was_written = False  # the server may have said why (413) before it closed
    prompt_until = time.monotonic() + _STALE_RESET_SECONDS
    while True:
        try:
            data = yield from sockets.read(connection.readable)
        except ConnectionError:
            if may_be_stale and time.monotonic() < prompt_until:
                raise _NeverRead from None
            raise
        # A server that closes with the request unread resets the connection. One that read it
        # closes quietly and may have charged for it, so that case is left to the retry policy.
        if not data and may_be_stale and (not was_written or sockets.pending_error(sock)):
            raise _NeverRead
        may_be_stale = False
        reply = http.receive(data)
        if isinstance(reply, DecisionError):
            raise reply
        if reply is not None:
            return reply, was_written and http.is_reusable


def _tunnel(sock: socket.socket, origin: Origin, proxy: Proxy) -> Steps[None]:
    head = encode_head("CONNECT", origin.authority, {"Host": origin.authority, **proxy.headers})
    yield from sockets.write(sock, head + b"\r\n")
    reply = b""
    while b"\r\n\r\n" not in reply and len(reply) < MAX_HEAD_BYTES:
        data = yield from sockets.read(Ready(sock, for_writing=False))
        if not data:
            break
        reply += data
    status = re.match(rb"HTTP/1\.[01] (\d{3})", reply)
    if status is None or not status[1].startswith(b"2"):
        answer = f"status {int(status[1])}" if status else "no HTTP reply"
        raise NetworkError(f"the proxy would not connect to {origin.authority}: {answer}")
