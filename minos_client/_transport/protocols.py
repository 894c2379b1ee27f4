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
    """Sends HTTP requests for a blocking client. It is called from many threads.

    For a call that can be cancelled, such as a batch's row, the driver runs `send` on an extra
    thread that it can abandon. If `send` sets `reader.on_abort` to a function that interrupts it,
    the transport may declare `keeps_time = True`, and no extra thread is used.
    """

    def send(self, request: Send, reader: ReplyReader, /) -> HttpResponse:
        """Send one request. Do not follow redirects, and do not retry.

        Args:
            request: What to send.
            reader: Pass it the reply as it arrives. Block for at most `reader.time_left()`.

        Returns:
            The result of `reader.finish()`.

        Raises:
            DecisionError: For an expected failure. `network_error` makes one from an exception.
        """


class AsyncTransport(Protocol):
    """Sends HTTP requests for an async client.

    If `asend` always yields to the event loop, and never runs past `reader.time_left()`, the
    transport may declare `keeps_time = True`. The driver then adds no cancel scope or checkpoint.
    """

    async def asend(self, request: Send, reader: ReplyReader, /) -> HttpResponse:
        """As `Transport.send`, except that the driver cancels it when the time is up."""


def network_error(error: BaseException) -> NetworkError:
    """Convert an HTTP library's exception to a `NetworkError`.

    Only the operating system's message is kept, because a library's message may quote the request.

    Returns:
        The error. Its `code` is `connect_failed` if no connection was made, which means that the
        provider cannot have charged for the request.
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
