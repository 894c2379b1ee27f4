"""Translates `Send` to aiohttp, and its exceptions back."""

import asyncio
from typing import Any, Self, Unpack

import minos_client
from minos_client.authoring import AsyncSessions, ClientOptions, Proxies, tls_context
from minos_core import DecisionError, HttpResponse, Provider, ReplyReader, Send

try:
    import aiohttp
    from aiohttp.helpers import netrc_from_env
    from aiohttp.http_exceptions import HttpProcessingError
except ModuleNotFoundError as error:
    error.msg += ': install Minos with its "aiohttp" extra (in a clone: pip install ".[aiohttp]")'
    raise

_NO_TIMEOUT = aiohttp.ClientTimeout()  # Minos times requests, as aiohttp rounds timeouts up


class AsyncClient(minos_client.AsyncClient):
    """A `minos_client.AsyncClient` that sends its requests with aiohttp.

    Args:
        provider: The provider to ask.
        http: The app's own `aiohttp.ClientSession`, which Minos never closes or changes. By
            default the client makes its own.
        **options: The other arguments of `minos_client.Client`.

    Raises:
        ValueError: `http` has the wrong type, or a setting is invalid.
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
        """Make the aiohttp transport, on the session `http` if that is not None."""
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
    connector = aiohttp.TCPConnector(limit=0, ssl=tls_context())  # the driver limits connections
    return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())


def _token_as_auth(send: Send) -> dict[str, Any]:
    """Request options that pass the Authorization header as the request's `auth`.

    aiohttp rejects that header if the session has its own auth or a .netrc entry. A request's
    `auth` overrides both.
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
