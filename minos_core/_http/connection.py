"""One HTTP/1.1 connection, without its socket."""

from collections.abc import Mapping
from urllib.parse import urlsplit

import h11

from minos_core._errors import DecisionError, NetworkError
from minos_core._flow.effects import HttpResponse, Send
from minos_core._http.parser import H11Parser, ResponseParser
from minos_core._http.reader import ReplyReader


class HttpConnection:
    """One HTTP/1.1 connection, without its socket.

    Write what `start` returns to a socket, then pass `receive` what the socket gives back.

    Args:
        parser: Parses the replies. By default it uses h11.
        proxy_headers: If not None, the peer is a proxy that forwards plain HTTP. Each request then
            has its whole URL as the target, and these headers too.
    """

    def __init__(
        self,
        parser: ResponseParser | None = None,
        *,
        proxy_headers: Mapping[str, str] | None = None,
    ) -> None:
        self._parser = parser or H11Parser()
        self._proxy_headers = proxy_headers
        self._reader: ReplyReader | None = None
        self._is_reusable = True
        self._head_key: tuple[str, str, object] | None = None
        self._head = b""

    @property
    def is_reusable(self) -> bool:
        """Whether another request may follow. If not, close the socket."""
        return self._is_reusable

    def start(self, send: Send, reader: ReplyReader | None = None) -> bytes:
        """Begin an exchange, and return the bytes of its request.

        Args:
            send: The request.
            reader: Collects the reply. By default a new one, on the system's clock.

        Raises:
            RuntimeError: The connection is not reusable.
            ValueError: The URL or a header is not valid in HTTP.
        """
        if not self._is_reusable:
            raise RuntimeError("this connection cannot carry another request; open a new one")
        # The head is built and checked once, and again only if a value differs.
        if (send.method, send.url, send.headers) != self._head_key:
            self._head = self._build_head(send)
            self._head_key = send.method, send.url, dict(send.headers)
        self._is_reusable = False
        self._reader = reader or ReplyReader(send)
        self._parser.begin(self._reader)
        if send.method == "GET":
            return self._head + b"\r\n"
        return b"%bContent-Length: %d\r\n\r\n%b" % (self._head, len(send.body), send.body)

    def receive(self, data: bytes) -> HttpResponse | DecisionError | None:
        """Take bytes from the socket, or b"" once it closes.

        Returns:
            The reply or the error that ends the exchange, or None while more bytes are needed.

        Raises:
            RuntimeError: No exchange is in progress.
        """
        if self._reader is None:
            raise RuntimeError("no request is waiting for a reply")
        outcome: HttpResponse | DecisionError
        try:
            if self._parser.feed(data):
                outcome = self._reader.finish()
                self._is_reusable = self._parser.keep_alive
            elif data:
                return None
            else:
                outcome = NetworkError("the connection closed before the reply was complete")
        except ValueError:  # a parser's own message quotes the bytes, which may echo the request
            outcome = NetworkError("the reply is not valid HTTP")
        except DecisionError as error:
            outcome = error.with_traceback(None)
        self._reader = None
        return outcome

    def _build_head(self, send: Send) -> bytes:
        url = urlsplit(send.url)
        target = (url.path or "/") + (f"?{url.query}" if url.query else "")
        return _encode_head(
            send.method,
            target if self._proxy_headers is None else send.url,
            {"Host": url.netloc, **send.headers, **(self._proxy_headers or {})},
        )


def _encode_head(method: str, target: str, headers: Mapping[str, str]) -> bytes:
    """The request line and the headers, without the blank line that ends them."""
    try:
        request = h11.Request(method=method, target=target, headers=list(headers.items()))
    except (h11.LocalProtocolError, UnicodeError):
        request = None  # raised below, since h11's own error quotes the header
    if request is None:
        raise ValueError("the request has a URL or a header that HTTP cannot carry")
    return (h11.Connection(h11.CLIENT).send(request) or b"").removesuffix(b"\r\n")
