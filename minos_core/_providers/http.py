"""What every provider that speaks HTTP shares: its settings, and one attempt."""

import os
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, ClassVar, NoReturn, Self
from urllib.parse import urlsplit

import msgspec

from minos_core._content.plain import NotJson, to_plain
from minos_core._errors import DecisionError, DecisionTimeoutError
from minos_core._flow.effects import Flow, HttpResponse, Send
from minos_core._flow.faults import NOT_SENT
from minos_core._flow.request import AnyRequest, ServiceRequest
from minos_core._flow.runtime import Metadata, Runtime
from minos_core._providers import endpoint
from minos_core._providers.base import Model, Provider
from minos_core._providers.capabilities import Capabilities, override
from minos_core._providers.failures import read_failure
from minos_core._providers.listing import read_listing
from minos_core._questions.content import MAX_DEPTH
from minos_core._support.credentials import is_credential
from minos_core._support.version import __version__

_BASE_HEADERS = {
    "Accept": "application/json",
    "Accept-Encoding": "identity",  # replies are too small for compression to pay
    "Content-Type": "application/json",
    "User-Agent": f"minos-python/{__version__}",
}


class Profile(msgspec.Struct, frozen=True, kw_only=True):
    """One provider's defaults, and the environment variables that override them."""

    name: str
    capabilities: Capabilities
    base_url: str | None = None
    path: str = "/v1/systemone"
    listing_path: str = "/v1/models"
    model: str | None = None
    key_variable: str | None = None
    url_variable: str | None = None
    model_variable: str | None = None
    header_variables: Mapping[str, str] = {}  # by the header's name
    needs_model: bool = False
    needs_key: bool = True  # applies only if there is a key_variable


class HttpProvider(Provider, fixed="base_url capabilities"):
    """The base of the built-in providers. A subclass gives its defaults in `_profile`."""

    _profile: ClassVar[Profile]
    _state_field: ClassVar[str]
    needs_guard = False

    def __init__(
        self,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        model: str | None = None,
        path: str | None = None,
        headers: Mapping[str, str] | None = None,
        extra_body: Mapping[str, Any] | None = None,
        capabilities: Capabilities | Mapping[str, Any] | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        """Each setting comes from its argument, else the environment, else the profile."""
        profile, variables = self._profile, os.environ if env is None else env

        def setting(given: str | None, variable: str | None, default: str | None) -> str | None:
            if given is not None:
                return given
            return (variables.get(variable, "").strip() if variable else None) or default

        base_url = setting(base_url, profile.url_variable, profile.base_url)
        if base_url is None:
            raise ValueError(f"{type(self).__name__} needs a base_url")
        self.base_url = endpoint.clean_base_url(base_url)
        self.capabilities = override(profile.capabilities, capabilities)
        self._url = endpoint.join_url(self.base_url, profile.path if path is None else path)
        model = check_model(setting(model, profile.model_variable, profile.model))
        self.metadata = Metadata(profile.name, self._url, model)
        found = {h: setting(None, name, None) for h, name in profile.header_variables.items()}
        account = endpoint.clean_headers({name: value for name, value in found.items() if value})
        self._base_headers = _BASE_HEADERS | account  # like the key, not in `identity`
        self._set_headers(setting(api_key, profile.key_variable, None), headers or {})
        self._extra_body = self._check_extra_body(extra_body or {})
        self._precompute()

    def _precompute(self) -> None:
        """Compute what depends on the settings. It runs again when a view changes the body."""

    def with_options(
        self,
        *,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        extra_body: Mapping[str, Any] | None = None,
    ) -> Self:
        """A copy with another key, and with `headers` and `extra_body` added to its own.

        Raises:
            ValueError: A setting is wrong.
        """
        view = object.__new__(type(self))
        view.__dict__.update(self.__dict__)
        key, earlier = self._key_and_headers
        headers = endpoint.clean_headers(headers or {})
        if api_key is not None or any(name.lower() == "authorization" for name in headers):
            key = api_key
            earlier = {k: v for k, v in earlier.items() if k.lower() != "authorization"}
        view._set_headers(key, endpoint.merge_headers(earlier, headers))
        if extra_body:
            view._extra_body = self._extra_body | self._check_extra_body(extra_body)
            view._precompute()
        return view

    def _set_headers(self, key: str | None, given: Mapping[str, str]) -> None:
        extra = endpoint.clean_headers(given)
        headers = endpoint.merge_headers(self._base_headers, extra)
        has_own_authorization = any(name.lower() == "authorization" for name in extra)
        if key is not None:
            if has_own_authorization:
                raise ValueError("give an API key or an Authorization header, not both")
            headers["Authorization"] = f"Bearer {endpoint.clean_key(key)}"
        elif self._profile.key_variable and self._profile.needs_key and not has_own_authorization:
            raise ValueError(f"no API key: set {self._profile.key_variable}, or pass api_key")
        self._key_and_headers = key, extra
        self._headers: Mapping[str, str] = MappingProxyType(headers)
        self._identity_headers = {
            name.lower(): value for name, value in extra.items() if not is_credential(name)
        }

    def _check_extra_body(self, given: Mapping[str, Any]) -> dict[str, Any]:
        taken = {"model", "questions", "assets", self._state_field} & given.keys()
        if taken:
            raise ValueError(f"extra_body cannot set {', '.join(sorted(taken))}")
        try:
            return dict(to_plain(given, MAX_DEPTH))
        except NotJson as fault:
            raise ValueError(fault.describe("extra_body")) from None

    @property
    def identity(self) -> bytes:
        """For the cache's key: the name, URL, extra body and given headers, without credentials."""
        parts = [self._profile.name, self._url, self._extra_body, self._identity_headers]
        return msgspec.json.encode(parts, order="deterministic")

    def __reduce__(self) -> NoReturn:
        raise TypeError("a provider holds a key, so it is not pickled; send its settings instead")

    def _send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes,
        request: AnyRequest,
        runtime: Runtime,
    ) -> Send | DecisionError:
        """Build the effect, with its timeout cut to the deadline. An error if that has passed."""
        timeout = runtime.timeout
        if request.deadline is not None:
            timeout = min(timeout, request.deadline - runtime.clock.now())
            if timeout <= 0:
                return DecisionTimeoutError(
                    "the deadline passed before the request was sent", code=NOT_SENT
                )
        if request.attempt:
            headers = MappingProxyType({**headers, "X-TypeSafe-Retry-Count": str(request.attempt)})
        return Send(method, url, headers, body, timeout, runtime.limits.max_response_bytes)

    def _exchange(
        self, send: Send | DecisionError, runtime: Runtime
    ) -> Flow[HttpResponse | DecisionError]:
        if not isinstance(send, Send):
            return send
        url, reply = send.url, (yield send)
        if not isinstance(reply, HttpResponse):
            return as_error(reply)
        return reply if 200 <= reply.status < 300 else self._failure(reply, runtime, url)

    def _failure(self, reply: HttpResponse, runtime: Runtime, url: str = "") -> DecisionError:
        error = read_failure(reply, runtime.clock.wall(), self._headers)
        if reply.status == 404:
            error.message += f", at {urlsplit(url or self._url).path}"
            if error.code != "model_not_found":
                error.message += self._advice_on_404()
            error.args = (error.message,)
        return error

    def _advice_on_404(self) -> str:
        is_default_url = self.base_url == self._profile.base_url
        return "" if is_default_url else "; if this server has a chat API, use the provider chat"

    def list_models(
        self, request: ServiceRequest, runtime: Runtime
    ) -> Flow[list[Model] | DecisionError]:
        """Fetch the server's models. Returns `UnsupportedError` if it has no listing."""
        if not self.capabilities.listing:
            return (yield from super().list_models(request, runtime))
        url = endpoint.join_url(self.base_url, self._profile.listing_path)
        headers = {k: v for k, v in self._headers.items() if k.lower() != "content-type"}
        send = self._send("GET", url, MappingProxyType(headers), b"", request, runtime)
        reply = yield from self._exchange(send, runtime)
        if isinstance(reply, DecisionError):
            return reply
        models = read_listing(reply)
        return self._failure(reply, runtime) if models is None else models


def profile_of(kind: type[HttpProvider]) -> Profile:
    return kind._profile


def check_model(model: str | None) -> str | None:
    if model is not None and not (isinstance(model, str) and model.strip() and model.isprintable()):
        raise ValueError(f"model must be a name, not {model!r}")
    return model


def as_error(reply: object) -> DecisionError:
    if not isinstance(reply, DecisionError):
        found = type(reply).__name__
        raise TypeError(f"answer a Send with an HttpResponse or a DecisionError, not {found}")
    return reply
