"""Who may call, and as which tenant."""

import hashlib
import ipaddress
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec

from minos_client.internal import sections_in
from minos_gateway._replies import HttpError

_ADVICE = 'add a line such as token_file = "secrets/gateway", or token_env = "GATEWAY_TOKEN"'
_FREE_PROVIDERS = ("local", "learned")


class Access:
    """The callers' tokens, and the models that each may ask for. It holds only digests.

    Args:
        settings: Settings that a client has accepted.
        is_free: Whether nothing can be spent, whatever providers the settings name.

    Raises:
        ValueError: A token is missing, two callers share one, or money could be spent without one.
    """

    def __init__(self, settings: Mapping[str, Any], is_free: bool) -> None:
        tenants = settings.get("tenants") or {}
        self.models: dict[str | None, list[str] | None] = {}
        self._tenants: dict[bytes, str | None] = {}  # by the token's digest
        for name, section in [(None, settings), *tenants.items()]:
            self.models[name] = section.get("models", settings.get("models"))
            if self.models[name] == []:
                raise ValueError(f"{_who(name)}: models is empty; name one, or leave the key out")
            for token in _tokens_in(section, name):
                if (other := self._tenants.setdefault(_digest(token), name)) != name:
                    raise ValueError(f"{_who(other)} and {_who(name)} have the same token")
        self.has_tokens = bool(tenants) or _names_tokens(settings)
        is_required = msgspec.convert(settings.get("require_token", True), bool, strict=False)
        if self.has_tokens and not is_required:
            raise ValueError("require_token = false is not for settings with tenants or a token")
        if not self.has_tokens and is_required and not (is_free or _is_all_local(settings)):
            raise ValueError(
                f"anyone who can reach the gateway could spend your money, so {_ADVICE}. If "
                "another program checks each caller, add require_token = false"
            )

    def check_address(self, host: str) -> None:
        if not is_loopback(host) and not self.has_tokens:
            raise ValueError(f"anyone who can reach {host} could call it; {_ADVICE}")

    def tenant_of(self, headers: dict[bytes, bytes]) -> str | None:
        """The caller's tenant, or None if it has none. Raises `HttpError` to deny it."""
        if not self.has_tokens:
            check_is_local(headers)
            return None
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        # A look-up by digest takes a time that tells nothing about the token itself.
        if (given := _digest(token.strip())) not in self._tenants or scheme.lower() != b"bearer":
            problem = "the API key is missing, or is not one of this gateway's tokens"
            raise HttpError(401, problem, "authentication_error", {"www-authenticate": "Bearer"})
        return self._tenants[given]


def _who(tenant: str | None) -> str:
    return "the gateway" if tenant is None else f"the tenant {tenant!r}"


def _names_tokens(section: Mapping[str, Any]) -> bool:
    return section.get("token_env") is not None or section.get("token_file") is not None


def _tokens_in(section: Mapping[str, Any], tenant: str | None) -> list[bytes]:
    if tenant is not None and not _names_tokens(section):
        raise ValueError(f"{_who(tenant)} has no token; give it a token_file or a token_env")
    tokens = []
    if (variable := section.get("token_env")) is not None:
        if not (token := os.environ.get(variable, "").strip()):
            raise ValueError(f"{_who(tenant)}: token_env names a variable that is not set")
        tokens.append(token)
    if (path := section.get("token_file")) is not None:
        try:
            lines = Path(path).expanduser().read_text(encoding="utf-8-sig").splitlines()
        except (OSError, UnicodeError) as error:
            # The path is left out, in case it is a token that was put in the wrong place.
            cause = getattr(error, "strerror", "it is not UTF-8 text")
            raise ValueError(
                f"{_who(tenant)}: its token_file cannot be read: {cause}. To revoke every token, "
                "leave the file empty"
            ) from None
        tokens += [line for line in map(str.strip, lines) if line and not line.startswith("#")]
    return list(map(os.fsencode, tokens))


def _is_all_local(settings: Mapping[str, Any]) -> bool:
    """Whether the client and each of its routes run their models in this process."""
    return all(
        section.get("provider") in _FREE_PROVIDERS
        for where, section in sections_in(dict(settings))
        if re.search(r"^$|(escalate|shadow|fallback(\[\d+\])?)\.$", where)
    )


def _digest(token: bytes) -> bytes:
    return hashlib.sha256(token).digest()


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def check_host(headers: dict[bytes, bytes]) -> None:
    """Block DNS rebinding, where a web page points its own host name at 127.0.0.1."""
    if not _is_loopback_url(b"//" + headers.get(b"host", b"localhost")):
        raise HttpError(400, "the Host header must be 127.0.0.1 or localhost")


def check_is_local(headers: dict[bytes, bytes]) -> None:
    """Also block cross-origin requests: a web page could post to 127.0.0.1 and spend money."""
    check_host(headers)
    if b"origin" in headers and not _is_loopback_url(headers[b"origin"]):
        raise HttpError(403, "a web page may call the gateway only with a token")


def _is_loopback_url(url: bytes) -> bool:
    try:
        return is_loopback(urlsplit(url.decode()).hostname)
    except ValueError:
        return False
