"""What a driver needs from an HTTP stack."""

import errno
from typing import Protocol

from minos_core import HttpResponse, NetworkError, ReplyReader, Send

_NO_ROUTE = (errno.ECONNREFUSED, errno.ENETUNREACH, errno.EHOSTUNREACH, errno.EADDRNOTAVAIL)
# From the standard library, httpx, aiohttp and urllib3. By name, so that none has to be imported.
_WHILE_CONNECTING = {
    "gaierror",
    "SSLCertVerificationError",
    "ConnectError",
    "ClientConnectorError",
    "NewConnectionError",
}


class Transport(Protocol):
    """Performs `Send` for a blocking client. It is called from many threads.

    A call that can be cancelled, such as a batch's row, runs `send` on a thread that can be left
    behind. A transport that wakes on `reader.on_abort` saves that thread with `keeps_time = True`.
    """

    def send(self, request: Send, reader: ReplyReader, /) -> HttpResponse:
        """Pass the reply to `reader` as it arrives, and give `reader.finish()`.

        Follow no redirect and retry nothing. Block for at most `reader.time_left()`. Raise a
        `DecisionError`, such as `network_error(...)`, for an expected failure.
        """


class AsyncTransport(Protocol):
    """Performs `Send` for an async client.

    One that always waits, and never past `reader.time_left()`, may set `keeps_time = True`. The
    driver then adds no cancel scope and no checkpoint of its own.
    """

    async def asend(self, request: Send, reader: ReplyReader, /) -> HttpResponse:
        """As `Transport.send`, except that the driver cancels it when the time is up."""


def network_error(error: BaseException) -> NetworkError:
    """A library's exception as a `NetworkError`.

    Only the operating system's words are kept: a library's own may quote the request. If no
    connection was made, so that nothing can be charged, the `code` is `connect_failed`.
    """
    message, cause = type(error).__name__, None
    link: BaseException | None = error
    code = None
    for _ in range(10):
        if link is None:
            break
        if isinstance(link, OSError) and link.errno is not None and link.strerror:
            message, cause = link.strerror, OSError(link.errno, link.strerror)
        if _is_from_connecting(link):
            code = "connect_failed"
        link = link.__cause__ or link.__context__
    failure = NetworkError(f"the connection failed: {message}", code=code)
    failure.__cause__ = cause
    return failure


def _is_from_connecting(error: BaseException) -> bool:
    is_named = any(kind.__name__ in _WHILE_CONNECTING for kind in type(error).__mro__)
    return is_named or (isinstance(error, OSError) and error.errno in _NO_ROUTE)
