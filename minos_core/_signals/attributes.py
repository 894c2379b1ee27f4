"""The attributes that spans and metrics share, so that one filter fits both."""

from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from minos_core._providers.base import Metadata
from minos_core._request import LISTING

Attributes = dict[str, Any]


class CallAttributes:
    """What is known before a call starts."""

    def __init__(self, metadata: Metadata, operation: str, model: str | None) -> None:
        name = "list_models" if operation == LISTING else "evaluate"
        self.common: Attributes = {
            "gen_ai.operation.name": name,
            "gen_ai.provider.name": metadata.provider,
        }
        if operation != LISTING:
            self.common["gen_ai.request.model"] = model or "unknown"
            name = f"{name} {model or 'unknown'}"
        self.span_name = name
        self.server = server_attributes(metadata.endpoint) if metadata.endpoint else {}
        self.served: Attributes = {**self.common, **self.server}
        self.by_estimate = {it: {**self.common, "minos.cost.estimated": it} for it in (False, True)}
        self.span: Attributes = {**self.served, "minos.operation": operation}


call_attributes = lru_cache(maxsize=256)(CallAttributes)


def server_attributes(url: str) -> Attributes:
    parts = urlsplit(url)
    if not parts.hostname:
        return {}
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return {"server.address": parts.hostname, "server.port": port}


def exception_type(error: BaseException) -> str:
    kind = type(error)
    module = "" if kind.__module__ == "builtins" else f"{kind.__module__}."
    return module + kind.__qualname__
