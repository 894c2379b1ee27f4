"""Which proxy, if any, the environment names for a URL."""

import base64
import ipaddress
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from minos_client._transport.origin import Origin, origin_of
from minos_core import UnsupportedError

_HAS_SYSTEM_SETTINGS = sys.platform in ("darwin", "win32")


class Proxy(NamedTuple):
    url: str
    origin: Origin
    headers: Mapping[str, str]

    def __repr__(self) -> str:
        return f"Proxy({self.origin.authority})"  # its URL and headers may hold a password


class Proxies:
    """Chooses the proxy for a URL from `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY`.

    The variables are read once, and their lower-case forms take priority.

    Args:
        env: The variables. The default is `os.environ`, or the system's proxy settings on macOS
            and Windows if that has none of them.
    """

    def __init__(self, env: Mapping[str, str] | None = None) -> None:
        is_process_env, env = env is None, os.environ if env is None else env
        self._settings = {
            kind: env.get(f"{kind}_proxy", env.get(f"{kind.upper()}_PROXY", "")).strip()
            for kind in ("http", "https", "all", "no")
        }
        self._uses_system_settings = (
            is_process_env and _HAS_SYSTEM_SETTINGS and not any(self._settings.values())
        )
        if self._uses_system_settings:
            from urllib.request import getproxies

            self._settings |= getproxies()
        self._found: dict[Origin, Proxy | None] = {}

    def for_url(self, url: str) -> Proxy | None:
        """The proxy for `url`, or None to connect directly. The proxy's own address is its `url`.

        Raises:
            UnsupportedError: The proxy setting is not an http:// URL. It is never silently ignored.
        """
        origin = origin_of(url)
        if origin not in self._found:
            kind = origin.scheme if self._settings.get(origin.scheme) else "all"
            is_direct = not self._settings[kind] or self._is_exempt(origin)
            self._found[origin] = None if is_direct else _parse(self._settings[kind], kind)
        return self._found[origin]

    def _is_exempt(self, origin: Origin) -> bool:
        from urllib import request  # slow to import, and needed only behind a proxy

        if self._uses_system_settings:
            return bool(request.proxy_bypass(origin.host))
        entries = [entry.strip() for entry in self._settings["no"].split(",")]
        for entry in entries:
            with suppress(ValueError):
                if ipaddress.ip_address(origin.host) in ipaddress.ip_network(entry, strict=False):
                    return True
        names = {"no": ",".join(entry.lstrip("*") for entry in entries)}
        bypass = request.proxy_bypass_environment  # type: ignore[attr-defined]
        return "*" in entries or bool(bypass(origin.authority, names))


def _parse(setting: str, kind: str) -> Proxy:
    url = setting if "://" in setting else f"http://{setting}"
    variable = f"{kind.upper()}_PROXY"
    try:
        parts, origin = urlsplit(url), origin_of(url)
    except ValueError:
        origin = None
    if origin is None or not origin.host:
        raise UnsupportedError(f"{variable} is not a URL")
    if origin.scheme != "http":
        raise UnsupportedError(
            f"{variable} names a {origin.scheme}:// proxy, and only http:// is supported; "
            "for another kind, lend an adapter a session that is set up for it"
        )
    headers = {}
    if parts.username:
        credentials = f"{unquote(parts.username)}:{unquote(parts.password or '')}".encode()
        headers["Proxy-Authorization"] = f"Basic {base64.b64encode(credentials).decode()}"
    return Proxy(url, origin, headers)
