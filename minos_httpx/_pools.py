"""Makes httpx choose proxies and reuse connections as Minos's other transports do."""

from collections.abc import Callable
from typing import Any

from minos_client.authoring import Proxies

# From a response's stream inwards, to the parser of its connection.
_PATH_TO_PARSER = ("_stream", "_httpcore_stream", "_connection", "_h11_state")


class PoolPerProxy:
    """An httpx transport, blocking or async, that chooses its proxy by Minos's rule."""

    def __init__(self, make_pool: Callable[[str | None], Any]) -> None:
        self._make_pool = make_pool
        self._proxies = Proxies()
        self._pools: dict[str | None, Any] = {}

    def _pool_for(self, request: Any) -> Any:
        proxy = self._proxies.for_url(str(request.url))
        url = None if proxy is None else proxy.url
        return self._pools.get(url) or self._pools.setdefault(url, self._make_pool(url))

    def handle_request(self, request: Any) -> Any:
        return self._pool_for(request).handle_request(request)

    def handle_async_request(self, request: Any) -> Any:
        return self._pool_for(request).handle_async_request(request)

    def close(self) -> None:
        for pool in list(self._pools.values()):
            pool.close()

    async def aclose(self) -> None:
        for pool in list(self._pools.values()):
            await pool.aclose()


def prevent_reuse_if_trailing_data(response: Any) -> None:
    """Keep httpcore from reusing a connection on which extra bytes followed the reply.

    It would read those bytes as the next request's reply. It has no public way to see them, so this
    looks for its h11 parser. A stream that has no such parser is left alone.
    """
    inner = response.stream
    while inner is not None and not hasattr(inner, "trailing_data"):
        inner = next(
            (getattr(inner, name) for name in _PATH_TO_PARSER if hasattr(inner, name)), None
        )
    if inner is not None and inner.trailing_data[0]:
        inner.send_failed()
