"""Who may call, and as which tenant."""

import hashlib
import hmac
import ipaddress
import os
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from minos_gateway._replies import HttpError


class Tokens:
    """The tenants' API tokens. Raises `ValueError` if one is unset, or two tenants share one."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.tenants: dict[bytes, str] = {}  # by the token's digest
        for name, section in (settings.get("tenants") or {}).items():
            if (variable := section.get("token_env")) is None:
                continue
            if not (token := os.environ.get(variable, "").strip()):
                raise ValueError(f"tenant {name!r}: token_env names a variable that is not set")
            if (other := self.tenants.setdefault(_digest(os.fsencode(token)), name)) != name:
                raise ValueError(f"the tenants {other!r} and {name!r} have the same token")

    def tenant_of(self, headers: dict[bytes, bytes]) -> str | None:
        """The caller's tenant, or None if there are no tokens. Raises `HttpError` to deny it."""
        if not self.tenants:
            check_is_local(headers)
            return None
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        given, found = _digest(token.strip()), None
        for digest, name in self.tenants.items():  # no early exit, so timing reveals nothing
            if hmac.compare_digest(digest, given):
                found = name
        if found is None or scheme.lower() != b"bearer":
            problem = "the API key is missing, or is not one of this gateway's tokens"
            raise HttpError(401, problem, "authentication_error", {"www-authenticate": "Bearer"})
        return found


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
