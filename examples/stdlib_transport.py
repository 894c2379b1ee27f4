"""A seventh client: a transport on `http.client`, with no keep-alive and no proxies."""

import http.client
from contextlib import closing
from typing import Any
from urllib.parse import urlsplit

import minos_client
from minos_core import HttpResponse, Provider, ReplyReader, Send

CONNECTIONS = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}


class StdlibTransport:
    def send(self, request: Send, reader: ReplyReader) -> HttpResponse:
        url = urlsplit(request.url)
        target = url._replace(scheme="", netloc="").geturl()
        try:
            with closing(CONNECTIONS[url.scheme](url.netloc, timeout=reader.time_left())) as peer:
                peer.request(request.method, target, request.body or None, request.headers)
                with peer.getresponse() as response:
                    headers = {name.lower(): value for name, value in response.getheaders()}
                    reader.start(response.status, headers)
                    is_bare = response.length is None and not response.peek(1)
                    while chunk := response.read1(65536):
                        reader.feed(chunk)
                    if response.length or is_bare:  # http.client takes a close for an end
                        raise http.client.IncompleteRead(b"")
        except TimeoutError:
            raise reader.timed_out() from None
        except (OSError, http.client.HTTPException) as error:
            raise minos_client.network_error(error) from None
        return reader.finish()


class Client(minos_client.Client):
    def __init__(self, provider: Provider | None = None, **options: Any) -> None:
        super().__init__(provider, **{"transport": StdlibTransport(), **options})
