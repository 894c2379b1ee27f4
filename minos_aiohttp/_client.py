"""Translates `Send` to aiohttp, and its exceptions back."""

import asyncio
from typing import Any, Self, Unpack

import minos_client
from minos_client.authoring import AsyncSessions, ClientOptions, Proxies, tls_context
from minos_core import DecisionError, HttpResponse, Provider, ReplyReader, Send
from minos_core.authoring import needs_extra

with needs_extra("aiohttp"):
    import aiohttp
    from aiohttp.helpers import netrc_from_env
    from aiohttp.http_exceptions import HttpProcessingError

_NO_TIMEOUT = aiohttp.ClientTimeout()  # aiohttp's own would round a long one up


class AsyncClient(minos_client.AsyncClient):
    """`minos_client.AsyncClient` over aiohttp. `http` lends it the app's own session.

    That is never closed or altered. One of another type raises `ValueError`.
    """

    def __init__(
        self,
        provider: Provider | None = None,
        *,
        http: aiohttp.ClientSession | None = None,
        **options: Unpack[ClientOptions],
    ) -> None:
        if http is not None and not isinstance(http, aiohttp.ClientSession):
            raise ValueError(f"http must be an aiohttp.ClientSession, not {type(http).__name__}")
        super().__init__(provider, http=http, **options)

    def make_transport(self, http: Any) -> "AiohttpTransport":
        return AiohttpTransport(http)


class AiohttpTransport:
    keeps_time = True

    def __init__(self, http: aiohttp.ClientSession | None) -> None:
        self._sessions = AsyncSessions(http, _make_session, aiohttp.ClientSession.close)
        # trust_env would look the proxy up on a thread for every request.
        self._proxies = Proxies() if http is None else None
        self._has_own_auth = http is not None and bool(
            http.auth or (http.trust_env and netrc_from_env())
        )
        self.aclose = self._sessions.aclose

    async def asend(self, request: Send, reader: ReplyReader) -> HttpResponse:
        session = await self._sessions.current()
        options: dict[str, Any] = {"headers": request.headers}
        if self._has_own_auth:
            options = _token_as_auth(request)
        if self._proxies and (proxy := self._proxies.for_url(request.url)):
            options["proxy"] = proxy.url
        try:
            async with (
                asyncio.timeout(reader.time_left()),
                session.request(
                    request.method,
                    request.url,
                    data=request.body or None,
                    allow_redirects=False,
                    auto_decompress=False,
                    raise_for_status=False,
                    timeout=_NO_TIMEOUT,
                    **options,
                ) as response,
            ):
                reader.start(response.status, response.headers)
                if response.content.at_eof():  # it is empty, or one of the app's hooks has read it
                    reader.feed(await response.read())
                while chunk := await response.content.readany():
                    reader.feed(chunk)
        except TimeoutError:
            failure: DecisionError = reader.timed_out()
        except (aiohttp.ClientError, HttpProcessingError, OSError) as error:
            failure = minos_client.network_error(error)
        else:
            return reader.finish()
        raise failure


def _make_session() -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(limit=0, ssl=tls_context())  # the driver bounds it
    return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())


def _token_as_auth(send: Send) -> dict[str, Any]:
    """aiohttp refuses an Authorization header beside a session's auth or a .netrc entry.

    A request's own auth replaces both, so on such a session the header goes in as that.
    """
    headers = {name: value for name, value in send.headers.items() if name != "Authorization"}
    if "Authorization" not in send.headers:
        return {"headers": headers}
    return {"headers": headers, "auth": _Token(send.headers["Authorization"])}


class _Token(aiohttp.BasicAuth):
    def __new__(cls, value: str) -> Self:
        return tuple.__new__(cls, (value, "", ""))

    def encode(self) -> str:
        return str(self.login)
