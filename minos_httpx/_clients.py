"""The clients that use httpx."""

from typing import Any, Unpack

import minos_client
from minos_client.authoring import ClientOptions
from minos_core import Provider
from minos_httpx._transports import AsyncHttpxTransport, HttpxTransport


class Client(minos_client.Client):
    """A `minos_client.Client` that sends its requests with httpx.

    Args:
        provider: The provider to ask.
        http: The app's own `httpx.Client`, which Minos never closes or changes. By
            default the client makes its own.
        **options: The other arguments of `minos_client.Client`.

    Raises:
        ValueError: `http` has the wrong type, or a setting is invalid.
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
        """Make the httpx transport, on the session `http` if that is not None."""
        return HttpxTransport(http)


class AsyncClient(minos_client.AsyncClient):
    """A `minos_client.AsyncClient` that sends its requests with httpx.

    Args:
        provider: The provider to ask.
        http: The app's own `httpx.AsyncClient`, which Minos never closes or changes. By
            default the client makes its own.
        **options: The other arguments of `minos_client.Client`.

    Raises:
        ValueError: `http` has the wrong type, or a setting is invalid.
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
        """Make the httpx transport, on the session `http` if that is not None."""
        return AsyncHttpxTransport(http)
