"""Tells which headers are secrets, and keeps them out of text."""

import re
from collections.abc import Mapping

_CREDENTIAL = re.compile(
    r"(^|[-_])(authorization|auth|cookie|token|secret|password|(api|access|subscription)[-_]?key)$",
    re.IGNORECASE,
)
_SHORTEST_SECRET = 5  # blanking a placeholder such as "x" or "key" would garble messages


def is_credential(header: str) -> bool:
    return _CREDENTIAL.search(header) is not None


def redact(text: str, headers: Mapping[str, str]) -> str:
    """Remove the credentials in `headers` from `text`. Some servers echo a key that they reject."""
    for name, value in headers.items():
        secret = value.removeprefix("Bearer ")
        if is_credential(name) and len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "[redacted]")
    return text
