"""The built-in transport. Blocking and async use differ only in how they wait for a socket."""

import ssl
from collections.abc import Callable, Mapping
from functools import cache
from importlib.util import find_spec
from types import ModuleType
from typing import Literal

from minos_client._transport.pool import Pool
from minos_client._transport.proxies import Proxies
from minos_client._transport.sockets import Ready, Steps
from minos_client._waiting.workers import block_until
from minos_core import HttpResponse, ReplyReader, Send, Signal
from minos_core.internal import ResponseParser, needs_extra

_LONGEST_POLL = 86_400.0  # poll() counts milliseconds in a C int


class HttpTransport:
    """The built-in transport: HTTP/1.1 with TLS, proxies and keep-alive, blocking or async.

    Args:
        ssl_context: The TLS settings. The default trusts the system's certificates.
        parser: The default is httptools if it is installed (the `fast` extra), and otherwise h11.
        env: Where to read the proxy variables from. The default is `os.environ`.

    Raises:
        ValueError: `parser` is unknown.
    """

    keeps_time = True

    def __init__(
        self,
        *,
        ssl_context: ssl.SSLContext | None = None,
        parser: Literal["h11", "httptools"] | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self._pool = Pool(Proxies(env), ssl_context, _parser_class(parser))

    def send(self, request: Send, reader: ReplyReader) -> HttpResponse:
        """Send `request`, and block for the reply. See `Transport.send`."""
        steps = self._pool.exchange(request, reader)
        if request.context is not None:
            steps = _traced(steps, reader)
        try:
            step = next(steps)
            while True:
                step = steps.send(_block(step, reader))
        except StopIteration as done:
            reply: HttpResponse = done.value
            return reply
        except BaseException as error:
            steps.throw(error)
            raise

    async def asend(self, request: Send, reader: ReplyReader) -> HttpResponse:
        """Send `request`, and await the reply. See `AsyncTransport.asend`."""
        steps, wait = self._pool.exchange(request, reader), _async_waits().wait
        if request.context is not None:
            steps = _traced(steps, reader)
        try:
            step = next(steps)
            while True:
                step = steps.send(await wait(step, reader))
        except StopIteration as done:
            reply: HttpResponse = done.value
            return reply
        except BaseException as error:
            steps.throw(error)
            raise

    def close(self) -> None:
        """Close the connections. The transport opens new ones if it is used again."""
        self._pool.close()


def _traced(steps: Steps[HttpResponse], reader: ReplyReader) -> Steps[HttpResponse]:
    with reader.span():
        return (yield from steps)


@cache
def _parser_class(name: str | None) -> Callable[[], ResponseParser | None]:
    if name not in (None, "h11", "httptools"):
        raise ValueError(f"parser must be 'h11' or 'httptools', not {name!r}")
    if name == "h11" or (name is None and find_spec("httptools") is None):
        return lambda: None  # HttpConnection then uses h11
    with needs_extra("fast"):
        from minos_client._transport.fast_parser import HttptoolsParser
    return HttptoolsParser


@cache
def _async_waits() -> ModuleType:
    from minos_client._transport import async_waits  # a blocking program never imports anyio

    return async_waits


def _block(step: Ready | Signal, reader: ReplyReader) -> bool:
    if isinstance(step, Signal):
        aborted = Signal()
        reader.on_abort = aborted.set
        while not step.is_set:
            block_until([step, aborted], reader.time_left())
        return True
    reader.on_abort = step.interrupt
    try:
        while not step.poll(min(reader.time_left(), step.timeout or _LONGEST_POLL)):
            if step.timeout is not None:
                return False
        return True
    finally:
        reader.on_abort = None
