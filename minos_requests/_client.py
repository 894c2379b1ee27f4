"""Translates `Send` to requests, and its exceptions back."""

import os
from functools import lru_cache, partial
from http.client import HTTPException
from http.cookiejar import DefaultCookiePolicy
from typing import Any, Unpack

import minos_client
from minos_client.authoring import ClientOptions, Proxies, Sessions, tls_context
from minos_core import HttpResponse, NetworkError, Provider, ReplyReader, Send

try:
    import certifi
    import requests
    import urllib3
    from requests.adapters import HTTPAdapter
except ModuleNotFoundError as error:
    error.msg += ': install Minos with its "requests" extra (in a clone: pip install ".[requests]")'
    raise

_CHUNK = 64 * 1024


class Client(minos_client.Client):
    """A `minos_client.Client` that sends its requests with requests.

    Args:
        provider: The provider to ask.
        http: The app's own `requests.Session`, which Minos never closes or changes. By
            default the client makes its own.
        **options: The other arguments of `minos_client.Client`.

    Raises:
        ValueError: `http` has the wrong type, or a setting is invalid.
    """

    def __init__(
        self,
        provider: Provider | None = None,
        *,
        http: requests.Session | None = None,
        **options: Unpack[ClientOptions],
    ) -> None:
        if http is not None and not isinstance(http, requests.Session):
            raise ValueError(f"http must be a requests.Session, not {type(http).__name__}")
        super().__init__(provider, http=http, **options)

    def make_transport(self, http: Any) -> "RequestsTransport":
        """Make the requests transport, on the session `http` if that is not None."""
        return RequestsTransport(http, self.limits.max_connections)


class RequestsTransport:
    def __init__(self, http: requests.Session | None, connections: int) -> None:
        self._sessions = Sessions(http, partial(_make_session, connections), requests.Session.close)
        # Reading the environment is most of what requests.post costs, so it is done once.
        self._settings = lru_cache(maxsize=16)(partial(_settings, http, Proxies()))
        self.close = self._sessions.close

    def send(self, request: Send, reader: ReplyReader) -> HttpResponse:
        session = self._sessions.current()
        # The session's own auth, or a .netrc entry, would replace the bearer token.
        auth = _unchanged if "Authorization" in request.headers else None
        prepared = session.prepare_request(
            requests.Request(
                request.method, request.url, dict(request.headers), data=request.body, auth=auth
            )
        )
        prepared.hooks["response"].insert(0, partial(_skip_interim_replies, reader))
        # In a hook, because requests would read a redirect's body first, with no limit.
        prepared.hooks["response"].append(partial(_read, reader))
        settings = self._settings(request.url)
        try:
            timeout: Any = urllib3.Timeout(total=reader.time_left())
            session.send(prepared, timeout=timeout, allow_redirects=False, **settings)
        except (OSError, urllib3.exceptions.HTTPError, HTTPException) as error:
            failure = minos_client.network_error(error)
        else:
            return reader.finish()
        # requests wraps a timeout in many exception types. This raises if the time has run out.
        reader.time_left()
        raise failure


def _skip_interim_replies(reader: ReplyReader, response: Any, **settings: object) -> None:
    """Read on to the final reply. http.client treats any 1xx status but 100 as final."""
    if response.status_code >= 200:
        return
    raw = response.raw
    reply = getattr(raw, "_original_response")  # noqa: B009 (requests relies on it too)
    try:
        while reply.status < 200:
            if reply.status == 101:
                raise NetworkError("the reply is not valid HTTP")
            raw.connection.sock.settimeout(reader.time_left())
            reply.headers = None
            reply.begin()
    except BaseException:
        response.close()
        raise
    response.status_code = raw.status = reply.status
    raw.headers = urllib3.HTTPHeaderDict(reply.headers.items())
    response.headers = requests.structures.CaseInsensitiveDict(raw.headers)
    raw.length_remaining, raw.chunked = reply.length, reply.chunked


def _read(reader: ReplyReader, response: Any, **settings: object) -> None:
    with response:
        was_read = response.raw.closed  # by one of the app's hooks
        reader.start(response.status_code, response.headers.copy(), decoded=was_read)
        response.headers.pop("location", None)
        if was_read:
            reader.feed(response.content)
            return
        raw = response.raw
        while not raw.closed:
            if sock := getattr(raw.connection, "sock", None):
                sock.settimeout(reader.time_left())
            if not (chunk := raw.read1(_CHUNK, decode_content=False)):
                break
            reader.feed(chunk)
        if raw.length_remaining is None and not raw.chunked and not raw.tell():
            # http.client mistakes a close in the middle of the headers for their end.
            raise NetworkError("the connection closed before the reply was complete")


def _unchanged(request: requests.PreparedRequest) -> requests.PreparedRequest:
    return request


def _settings(borrowed: requests.Session | None, proxies: Proxies, url: str) -> dict[str, Any]:
    if borrowed is not None:
        return dict(borrowed.merge_environment_settings(url, {}, True, None, None))
    proxy = proxies.for_url(url)
    return {"stream": True, "proxies": {"all": proxy.url} if proxy else {}}


class _SharedContextAdapter(HTTPAdapter):
    """Trusts the system's store and what requests would, in one context for every client."""

    def build_connection_pool_key_attributes(self, *args: Any, **kwargs: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*args, **kwargs)
        named = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
        return host, {**pool, "ssl_context": tls_context(named or certifi.where())}

    def cert_verify(self, *args: Any, **kwargs: Any) -> None:
        """Do nothing, or requests would load its bundle into the context for every connection."""


def _make_session(connections: int) -> requests.Session:
    session = requests.Session()
    session.trust_env = False
    session.cookies.set_policy(DefaultCookiePolicy(allowed_domains=()))
    session.mount("http://", HTTPAdapter(pool_maxsize=connections))
    session.mount("https://", _SharedContextAdapter(pool_maxsize=connections))
    return session
