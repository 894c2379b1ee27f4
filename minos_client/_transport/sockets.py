"""Non-blocking socket operations, written once as generators that yield when they must wait."""

import errno
import ipaddress
import os
import select
import socket
import ssl
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any, TypeAlias, TypeVar

from minos_client._transport.origin import Origin
from minos_client._waiting.workers import THREADS
from minos_core import Signal

T = TypeVar("T")
CHUNK = 64 * 1024  # more than a TLS record, so that no decrypted bytes wait unseen
MAX_HEAD_BYTES = 64 * 1024
# An address that swallows packets (IPv6, often) must leave time for the next one.
_PATIENCE_PER_ADDRESS = 2.0
WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Ready:
    """Wait until the socket can be read or written. Answer False if `patience` runs out."""

    __slots__ = ("_poller", "for_writing", "patience", "sock")

    def __init__(self, sock: socket.socket, for_writing: bool, patience: float | None = None):
        self.sock = sock
        self.for_writing = for_writing
        self.patience = patience
        self._poller = None
        if hasattr(select, "poll"):  # all but Windows; select() fails past 1,023 open files
            self._poller = select.poll()
            self._poller.register(sock, select.POLLOUT if for_writing else select.POLLIN)

    def poll(self, seconds: float) -> bool:
        """Block until it is so, for at most `seconds`."""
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
    for family, *_, address in addresses[:-1]:
        with suppress(OSError):
            return (yield from _connect_to(family, address, _PATIENCE_PER_ADDRESS))
    return (yield from _connect_to(addresses[-1][0], addresses[-1][-1], None))


def _connect_to(family: int, address: Any, patience: float | None) -> Steps[socket.socket]:
    sock = socket.socket(family, socket.SOCK_STREAM)
    try:
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(BlockingIOError):
            sock.connect(address)
        answered = yield Ready(sock, True, patience)
        if code := pending_error(sock) if answered else errno.ETIMEDOUT:
            raise OSError(code, os.strerror(code))
    except BaseException:
        sock.close()
        raise
    return sock


def pending_error(sock: socket.socket) -> int:
    return sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)


def handshake(sock: ssl.SSLSocket) -> Steps[None]:
    while True:
        try:
            return sock.do_handshake()
        except WOULD_BLOCK as blocked:
            for_writing = isinstance(blocked, ssl.SSLWantWriteError)
        yield Ready(sock, for_writing)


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


def has_news(sock: socket.socket) -> bool:
    """Whether an idle socket that polls as readable has closed, or holds bytes."""
    try:
        sock.recv(1)
    except WOULD_BLOCK:  # it was only TLS's own traffic
        return False
    except OSError:
        pass
    return True
