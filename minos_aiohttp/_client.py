"""Translates `Send` to aiohttp, and its exceptions back."""

from typing import Any, Unpack

import minos_client
from minos_client._clients.base import ClientOptions
from minos_client._transport.proxies import Proxies
from minos_client._transport.sessions import AsyncSessions
from minos_client._transport.tls import shared_tls_context
from minos_core import HttpResponse, Provider, ReplyReader, Send
from minos_core._extras import needs_extra

with needs_extra("aiohttp"):
    import aiohttp
    from aiohttp.http_exceptions import HttpProcessingError

_NO_TIMEOUT = aiohttp.ClientTimeout()  # the driver holds the time


class AsyncClient(minos_client.AsyncClient):
    """`minos_client.AsyncClient` over aiohttp. `http` lends it the app's own session."""

    def __init__(
        self,
        provider: Provider | None = None,
        *,
        http: aiohttp.ClientSession | None = None,
        **options: Unpack[ClientOptions],
    ) -> None:
        if http is not None and not isinstance(http, aiohttp.ClientSession):
            raise ValueError(f"http must be an aiohttp.ClientSession, not {type(http).__name__}")
        self._http = http
        super().__init__(provider, **options)

    def _make_transport(self) -> "AiohttpTransport":
        return AiohttpTransport(self._http)


class AiohttpTransport:
    _needs_no_shield = True

    def __init__(self, http: aiohttp.ClientSession | None) -> None:
        self._sessions = AsyncSessions(http, _make_session, aiohttp.ClientSession.close)
        # trust_env would look the proxy up on a thread for every request.
        self._proxies = Proxies() if http is None else None
        self.aclose = self._sessions.aclose

    async def asend(self, request: Send, reader: ReplyReader) -> HttpResponse:
        session = await self._sessions.current()
        options = _header_options(session, request)
        if self._proxies and (proxy := self._proxies.for_url(request.url)):
            options["proxy"] = proxy.url
        try:
            async with session.request(
                request.method,
                request.url,
                data=request.body or None,
                allow_redirects=False,
                auto_decompress=False,
                raise_for_status=False,
                timeout=_NO_TIMEOUT,
                **options,
            ) as response:
                reader.start(response.status, response.headers)
                while chunk := await response.content.readany():
                    reader.feed(chunk)
                if not chunk and response._body:  # one of the app's hooks has read it
                    reader.feed(response._body)
        except (aiohttp.ClientError, HttpProcessingError, OSError) as error:
            failure = minos_client.network_error(error)
        else:
            return reader.finish()
        raise failure


def _make_session() -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(limit=0, ssl=shared_tls_context())  # the driver bounds it
    return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())


def _header_options(session: aiohttp.ClientSession, send: Send) -> dict[str, Any]:
    """aiohttp refuses an Authorization header beside a session's auth or a .netrc entry.

    On such a session the token goes in last, from a middleware after the session's own.
    """
    if "Authorization" not in send.headers or not (session.trust_env or session.auth):
        return {"headers": send.headers}
    headers = dict(send.headers)
    token = headers.pop("Authorization")

    async def authorize(request: aiohttp.ClientRequest, handler: Any) -> Any:
        request.headers["Authorization"] = token
        return await handler(request)

    return {"headers": headers, "middlewares": (*(session._middlewares or ()), authorize)}
