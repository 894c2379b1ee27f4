"""The attributes that spans and metrics share, so that the same filter works on both."""

from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import urlsplit

from minos_core._errors import DecisionError
from minos_core._flow.request import LISTING
from minos_core._flow.runtime import Metadata

Attributes = dict[str, Any]


class CallAttributes:
    """The sets of attributes that are known before a call starts. They are cached: do not edit."""

    def __init__(
        self,
        metadata: Metadata,
        operation: str,
        model: str | None,
        tenant: str | None,
        is_hit: bool = False,
    ) -> None:
        self._given = metadata, operation, model, tenant
        name = "list_models" if operation == LISTING else "evaluate"
        self.common: Attributes = {
            "gen_ai.operation.name": name,
            "gen_ai.provider.name": metadata.provider,
        }
        if operation != LISTING:
            self.common["gen_ai.request.model"] = model or "unknown"
            name = f"{name} {model or 'unknown'}"
        if tenant is not None:
            self.common["minos.tenant"] = tenant
        if is_hit:
            self.common["minos.cache.hit"] = True
        self.span_name = name
        self.server = server_attributes(metadata.endpoint) if metadata.endpoint else {}
        self.with_server: Attributes = {**self.common, **self.server}
        self.by_estimate = {it: {**self.common, "minos.cost.estimated": it} for it in (False, True)}
        self.span: Attributes = {**self.with_server, "minos.operation": operation}
        # Providers do not say how many of a call's tokens were an image's.
        self.with_images = {**self.common, "gen_ai.token.modality": "unknown"}
        self.with_text = {**self.common, "gen_ai.token.modality": "text"}
        self.with_operation = {**self.common, "minos.operation": operation}

    @cached_property
    def for_cache_hit(self) -> "CallAttributes":
        return CallAttributes(*self._given, is_hit=True)


call_attributes = lru_cache(maxsize=2048)(CallAttributes)


def server_attributes(url: str) -> Attributes:
    parts = urlsplit(url)
    if not parts.hostname:
        return {}
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return {"server.address": parts.hostname, "server.port": port}


def error_type(result: object) -> str | None:
    """The `error.type` attribute for a result, or None if the result is not an exception."""
    if not isinstance(result, BaseException):
        return None
    if isinstance(result, DecisionError):
        return str(result.kind)
    kind = type(result)
    module = "" if kind.__module__ == "builtins" else f"{kind.__module__}."
    return module + kind.__qualname__
