"""The clients that use httpx."""

from typing import Any, Unpack

import minos_client
from minos_client.authoring import ClientOptions
from minos_core import Provider
from minos_httpx._transports import AsyncHttpxTransport, HttpxTransport


class Client(minos_client.Client):
    """`minos_client.Client` over httpx. `http` lends it the app's own `httpx.Client`.

    That is never closed or altered. One of another type raises `ValueError`.
    """

    def __init__(
        self,
        provider: Provider | None = None,
        *,
        http: Any = None,
        **options: Unpack[ClientOptions],
    ) -> None:
        super().__init__(provider, http=http, **options)

    def make_transport(self, http: Any) -> HttpxTransport:
        return HttpxTransport(http)


class AsyncClient(minos_client.AsyncClient):
    """`minos_client.AsyncClient` over httpx. `http` lends it the app's own `httpx.AsyncClient`.

    That is never closed or altered. One of another type raises `ValueError`.
    """

    def __init__(
        self,
        provider: Provider | None = None,
        *,
        http: Any = None,
        **options: Unpack[ClientOptions],
    ) -> None:
        super().__init__(provider, http=http, **options)

    def make_transport(self, http: Any) -> AsyncHttpxTransport:
        return AsyncHttpxTransport(http)
