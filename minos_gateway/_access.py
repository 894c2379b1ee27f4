"""Who may call, and as which tenant."""

import hashlib
import hmac
import ipaddress
import os
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from minos_gateway._replies import Refusal


class Tokens:
    """Those that the settings' tenants name. Raises `ValueError` if one is unset or shared."""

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
        """None if there are no tokens. Raises a `Refusal` for a caller who may not call."""
        if not self.tenants:
            check_is_local(headers)
            return None
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        given, found = _digest(token.strip()), None
        for digest, name in self.tenants.items():  # all of them, in constant time
            if hmac.compare_digest(digest, given):
                found = name
        if found is None or scheme.lower() != b"bearer":
            problem = "the API key is missing, or is not one of this gateway's tokens"
            raise Refusal(401, problem, "authentication_error", {"www-authenticate": "Bearer"})
        return found


def _digest(token: bytes) -> bytes:
    return hashlib.sha256(token).digest()


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def check_host(headers: dict[bytes, bytes]) -> None:
    """A web page can point a name of its own at 127.0.0.1."""
    if not _names_loopback(b"//" + headers.get(b"host", b"localhost")):
        raise Refusal(400, "the Host header must be 127.0.0.1 or localhost")


def check_is_local(headers: dict[bytes, bytes]) -> None:
    """Any web page can also post to 127.0.0.1, and spend money without reading the reply."""
    check_host(headers)
    if b"origin" in headers and not _names_loopback(headers[b"origin"]):
        raise Refusal(403, "a web page may call the gateway only with a token")


def _names_loopback(url: bytes) -> bool:
    try:
        return is_loopback(urlsplit(url.decode()).hostname)
    except ValueError:
        return False
