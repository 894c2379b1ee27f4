"""Checks a provider's URL, key and headers. No message here quotes a value: it may be a secret."""

import re
from collections.abc import Mapping
from urllib.parse import quote, urlsplit

_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_PRINTABLE = re.compile(r"[ -~]*")
_FRAMING_HEADERS = ("host", "content-length", "transfer-encoding")
_URL_SAFE = "/%:@!$&'()*+,;=?"


def clean_key(key: object) -> str:
    if not isinstance(key, str) or not key.strip():
        raise ValueError("api_key must be a string that is not empty")
    if not _PRINTABLE.fullmatch(key.strip()):
        raise ValueError("api_key has a control or non-ASCII character inside; copy it again")
    return key.strip()


def clean_base_url(url: str) -> str:
    """The URL in ASCII, with its path prefix and without a final slash."""
    try:
        parts = urlsplit(url.strip())
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        authority = parts.netloc if parts.netloc.isascii() else parts.netloc.encode("idna").decode()
    except (ValueError, AttributeError):
        valid = False
    if not valid or not re.fullmatch(r"[!-~]+", authority):
        raise ValueError("base_url must be an http:// or https:// URL with a host")
    if "@" in authority or parts.query or parts.fragment:
        raise ValueError(
            "base_url cannot hold a user name, a password, a query or a fragment; "
            "use api_key, headers or path"
        )
    return f"{parts.scheme}://{authority}{quote(parts.path, _URL_SAFE).rstrip('/')}"


def join_url(base_url: str, path: str) -> str:
    return f"{base_url}/{quote(path.lstrip('/'), _URL_SAFE)}"


def clean_headers(headers: Mapping[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not isinstance(name, str) or not _HEADER_NAME.fullmatch(name):
            raise ValueError("a header's name may hold only letters, digits and hyphens")
        if name.lower() in _FRAMING_HEADERS:
            raise ValueError(f"the {name} header is set by the transport")
        if not isinstance(value, str) or not _PRINTABLE.fullmatch(value.strip()):
            raise ValueError(f"the {name} header must be a string of printable ASCII")
    return {name: value.strip() for name, value in headers.items()}


def merge_headers(defaults: Mapping[str, str], given: Mapping[str, str]) -> dict[str, str]:
    replaced = {name.lower() for name in given}
    return {**{k: v for k, v in defaults.items() if k.lower() not in replaced}, **given}
