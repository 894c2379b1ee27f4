"""Non-blocking socket operations, written once as generators that yield when they must wait."""

import ipaddress
import os
import select
import socket
import ssl
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from functools import partial
from itertools import chain, zip_longest
from typing import Any, TypeAlias, TypeVar

from minos_client._transport.origin import Origin
from minos_client._waiting.workers import THREADS
from minos_core import Signal

T = TypeVar("T")
CHUNK = 64 * 1024  # more than a TLS record, so no decrypted bytes stay buffered after a read
MAX_HEAD_BYTES = 64 * 1024
_CONNECTION_ATTEMPT_DELAY = 0.25
# A step can wait for only one socket, so the others in a race are polled this often.
_RACE_POLL_INTERVAL = 0.02
WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Ready:
    """A step that waits until a socket can be read or written. Its result is False on timeout."""

    __slots__ = ("_poller", "for_writing", "sock", "timeout")

    def __init__(self, sock: socket.socket, for_writing: bool, timeout: float | None = None):
        self.sock = sock
        self.for_writing = for_writing
        self.timeout = timeout
        self._poller = None
        if hasattr(select, "poll"):  # all but Windows; select() fails past 1,023 open files
            self._poller = select.poll()
            self._poller.register(sock, select.POLLOUT if for_writing else select.POLLIN)

    def poll(self, seconds: float) -> bool:
        """Block for at most `seconds`, and return whether the socket is ready."""
        if self._poller is not None:
            return bool(self._poller.poll(seconds * 1000))
        watched = [self.sock]
        readers, writers = ([], watched) if self.for_writing else (watched, [])
        return any(select.select(readers, writers, watched, seconds))

    def interrupt(self) -> None:
        with suppress(OSError):
            socket.socket.shutdown(self.sock, socket.SHUT_RDWR)  # beneath TLS, if any


Steps: TypeAlias = Generator[Ready | Signal, bool, T]


def in_thread(function: Callable[..., T], *args: Any) -> Steps[T]:
    job = THREADS.submit(function, *args)
    yield job.done
    result: T = job.result()
    return result


def connect(origin: Origin) -> Steps[socket.socket]:
    lookup = origin.host, origin.port, socket.AF_UNSPEC, socket.SOCK_STREAM
    try:
        ipaddress.ip_address(origin.host)
    except ValueError:
        addresses = yield from in_thread(socket.getaddrinfo, *lookup)
    else:
        addresses = socket.getaddrinfo(*lookup)
    # Alternate between IPv6 and IPv4, starting with the family that the resolver put first.
    families = [
        [a for a in addresses if (a[0] == addresses[0][0]) is same] for same in (True, False)
    ]
    return (yield from _race([(a[0], a[-1]) for a in chain(*zip_longest(*families)) if a]))


def _race(addresses: list[tuple[int, Any]]) -> Steps[socket.socket]:
    """Happy Eyeballs (RFC 8305): start each address shortly after the last. The first wins."""
    pending: list[socket.socket] = []
    next_at, failure = 0.0, OSError()
    try:
        while addresses or pending:
            if addresses and time.monotonic() >= next_at:
                try:
                    pending.append(_begin_connecting(*addresses.pop(0)))
                    next_at = time.monotonic() + _CONNECTION_ATTEMPT_DELAY
                except OSError as error:
                    failure = error
                    continue
            is_alone = len(pending) == 1 and not addresses
            yield Ready(pending[-1], True, None if is_alone else _RACE_POLL_INTERVAL)
            for sock in [sock for sock in pending if Ready(sock, True).poll(0)]:
                pending.remove(sock)
                if not (code := pending_error(sock)):
                    return sock
                sock.close()
                next_at, failure = 0.0, OSError(code, os.strerror(code))
        raise failure
    finally:
        for sock in pending:
            sock.close()


def _begin_connecting(family: int, address: Any) -> socket.socket:
    sock = socket.socket(family, socket.SOCK_STREAM)
    try:
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(BlockingIOError):
            sock.connect(address)
    except BaseException:
        sock.close()
        raise
    return sock


def pending_error(sock: socket.socket) -> int:
    return sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)


def start_tls(
    sock: socket.socket, tls: ssl.SSLContext, host: str, seconds: float
) -> Steps[ssl.SSLSocket]:
    if type(tls).wrap_socket is not ssl.SSLContext.wrap_socket:
        # A subclass, such as truststore's, may verify the peer in `wrap_socket`. So the handshake
        # must block, on another thread.
        sock.settimeout(seconds)
        wrapped = yield from in_thread(partial(tls.wrap_socket, sock, server_hostname=host))
        wrapped.setblocking(False)
        return wrapped
    wrapped = tls.wrap_socket(sock, server_hostname=host, do_handshake_on_connect=False)
    try:
        while True:
            try:
                wrapped.do_handshake()
                return wrapped
            except WOULD_BLOCK as blocked:
                for_writing = isinstance(blocked, ssl.SSLWantWriteError)
            yield Ready(wrapped, for_writing)
    except BaseException:
        wrapped.close()
        raise


def write(sock: socket.socket, data: bytes | memoryview) -> Steps[None]:
    while True:
        try:
            sent, for_writing = sock.send(data), True
        except WOULD_BLOCK as blocked:
            sent, for_writing = 0, not isinstance(blocked, ssl.SSLWantReadError)
        if sent == len(data):
            return
        data = memoryview(data)[sent:]
        yield Ready(sock, for_writing)


def read(readable: Ready) -> Steps[bytes]:
    step, sock = readable, readable.sock
    while True:
        yield step
        try:
            return sock.recv(CHUNK)
        except WOULD_BLOCK as blocked:
            step = Ready(sock, True) if isinstance(blocked, ssl.SSLWantWriteError) else readable


def is_closed_or_has_data(sock: socket.socket) -> bool:
    """Whether an idle socket that polls as readable has closed, or holds bytes."""
    try:
        sock.recv(1)
    except WOULD_BLOCK:  # it was only TLS's own traffic
        return False
    except OSError:
        pass
    return True
