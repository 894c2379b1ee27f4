"""Translates `Send` to httpx, and its exceptions back."""

import os
import sys
from functools import lru_cache
from http.cookiejar import CookieJar, DefaultCookiePolicy
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from minos_client import network_error
from minos_client.authoring import AsyncSessions, Sessions, tls_context
from minos_core import DecisionError, HttpResponse, ReplyReader, Send
from minos_httpx._pools import PoolPerProxy, prevent_reuse_if_trailing_data

_LIBRARIES = ("httpx", "httpx2")


class _BaseTransport:
    def __init__(self, http: Any, class_name: str) -> None:
        self._library = library = _library_of(http, class_name)
        self._class = getattr(library, class_name)
        self._pool_class = getattr(library, class_name.replace("Client", "HTTPTransport"))
        self._no_auth = library.Auth()
        self._url = lru_cache(maxsize=16)(library.URL)

    def _make(self) -> Any:
        no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=()))
        return self._class(transport=PoolPerProxy(self._pool), cookies=no_cookies, trust_env=False)

    def _pool(self, proxy: str | None) -> Any:
        # The driver bounds the connections, first come, first served.
        unbounded = self._library.Limits(max_connections=None, max_keepalive_connections=20)
        # httpx itself trusts certifi, unless the environment names other certificates.
        env_has_certs = os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")
        bundle = (
            None if env_has_certs or not find_spec("certifi") else import_module("certifi").where()
        )
        return self._pool_class(verify=tls_context(bundle), limits=unbounded, proxy=proxy)

    def _start(self, http: Any, send: Send, timeout: float | None) -> Any:
        request = http.build_request(
            send.method,
            self._url(send.url),
            content=send.body,
            headers=send.headers,
            timeout=timeout,
        )
        # The session's own auth would replace the bearer token.
        auth = (
            self._no_auth if "Authorization" in send.headers else self._library.USE_CLIENT_DEFAULT
        )
        return http.send(request, stream=True, auth=auth, follow_redirects=False)

    def _failure(self, error: Exception, reader: ReplyReader) -> DecisionError:
        is_timeout = isinstance(error, self._library.TimeoutException)
        return reader.timed_out() if is_timeout else network_error(error)


class HttpxTransport(_BaseTransport):
    def __init__(self, http: Any) -> None:
        super().__init__(http, "Client")
        self._sessions = Sessions(http, self._make, self._class.close)
        self.close = self._sessions.close

    def send(self, request: Send, reader: ReplyReader) -> HttpResponse:
        try:
            response = self._start(self._sessions.current(), request, reader.time_left())
            try:
                response.request.extensions["timeout"]["read"] = reader.time_left()
                if _start_reply(response, reader):
                    for chunk in response.stream:
                        reader.feed(chunk)
                    prevent_reuse_if_trailing_data(response)
            finally:
                response.close()
        except self._library.RequestError as error:
            failure = self._failure(error, reader)
        else:
            return reader.finish()
        raise failure


class AsyncHttpxTransport(_BaseTransport):
    def __init__(self, http: Any) -> None:
        super().__init__(http, "AsyncClient")
        self._sessions = AsyncSessions(http, self._make, self._class.aclose)
        self.aclose = self._sessions.aclose

    async def asend(self, request: Send, reader: ReplyReader) -> HttpResponse:
        try:
            response = await self._start(await self._sessions.current(), request, None)
            try:
                if _start_reply(response, reader):
                    # Not aiter_raw(): trio warns about each async generator that is left early.
                    chunks = aiter(response.stream)
                    try:
                        async for chunk in chunks:
                            reader.feed(chunk)
                    except DecisionError:
                        await chunks.aclose()
                        raise
                    prevent_reuse_if_trailing_data(response)
            finally:
                await response.aclose()
        except self._library.RequestError as error:
            failure = self._failure(error, reader)
        else:
            return reader.finish()
        raise failure


def _start_reply(response: Any, reader: ReplyReader) -> bool:
    """Returns whether the body is still to be read. One of the app's hooks may have read it."""
    was_read = response.is_stream_consumed
    reader.start(response.status_code, dict(response.headers.items()), decoded=was_read)
    if was_read:
        reader.feed(response.content)
    return not was_read


def _library_of(http: object, class_name: str) -> Any:
    if http is None:
        if (name := next(filter(find_spec, _LIBRARIES), None)) is None:
            advice = 'install Minos with its "httpx" extra (in a clone: pip install ".[httpx]")'
            raise ModuleNotFoundError(f"httpx is missing: {advice}", name="httpx")
        return import_module(name)
    for library in filter(None, map(sys.modules.get, _LIBRARIES)):
        if isinstance(http, getattr(library, class_name)):
            return library
    raise ValueError(f"http must be an httpx.{class_name}, not {type(http).__name__}")
