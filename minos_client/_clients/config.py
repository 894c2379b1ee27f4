"""Builds a client from plain data. docs/configuration.md lists the keys."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from msgspec import UNSET, Struct, UnsetType

import minos_core as core

_PROVIDERS: dict[str, Callable[..., core.Provider]] = {
    "typesafe": core.TypeSafe,
    "openrouter": core.OpenRouter,
    "openai": core.OpenAI,
    "vllm-sr": core.VllmSemanticRouter,
    "custom": core.SystemOne,
}
_PLUG_INS = "minos.providers"


class _Section(Struct, forbid_unknown_fields=True, kw_only=True, repr_omit_defaults=True):
    """Only what is given is passed on, so each default lives in its own class alone."""

    def given(self, *left_out: str) -> dict[str, Any]:
        fields = msgspec.structs.asdict(self).items()
        return {k: v for k, v in fields if v is not UNSET and v is not None and k not in left_out}


class _Retries(_Section):
    max_retries: int | UnsetType = UNSET
    initial_backoff: float | UnsetType = UNSET
    max_delay: float | UnsetType = UNSET
    jitter: bool | UnsetType = UNSET


class _Cache(_Section):
    ttl: float | UnsetType = UNSET
    local_ttl: float | None = None
    max_entries: int | UnsetType = UNSET
    prefix: str | UnsetType = UNSET
    store: str | None = None
    store_timeout: float | UnsetType = UNSET
    store_pause: float | UnsetType = UNSET


class _Limiter(_Section, tag_field="kind"):
    queue_limit: int | None = None


class _TokenBucket(_Limiter, tag="token-bucket", kw_only=True):
    rate: float
    burst: int | None = None
    redis: str | None = None
    key: str | None = None


class _FixedWindow(_Limiter, tag="fixed-window", kw_only=True):
    limit: int
    window: float


class _SlidingWindow(_FixedWindow, tag="sliding-window"):
    pass


class _Concurrency(_Limiter, tag="concurrency", kw_only=True):
    limit: int


class _Adaptive(_Limiter, tag="adaptive", kw_only=True):
    concurrency: int | None = None
    max_concurrency: int | None = None


class _Client(_Section):
    provider: str = "typesafe"
    api_key: str | None = None
    api_key_env: str | None = None
    base_url: str | None = None
    model: str | None = None
    path: str | None = None
    headers: dict[str, str] | None = None
    extra_body: dict[str, Any] | None = None
    capabilities: dict[str, Any] | None = None
    timeout: float | UnsetType = UNSET
    limits: core.Limits | None = None
    retries: _Retries | None = None
    cache: _Cache | None = None
    limiter: _TokenBucket | _FixedWindow | _SlidingWindow | _Concurrency | _Adaptive | None = None


_CLIENT_KEYS = ("timeout", "limits", "retries", "cache", "limiter")


def read_settings(
    settings: Mapping[str, Any], overrides: dict[str, Any]
) -> tuple[dict[str, Any], list[object]]:
    """A client's keywords, and what was made for it and is its to close."""
    try:
        # Not strict, so that "30" from an environment variable is a number.
        config = msgspec.convert(settings, _Client, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(f"settings: {error}") from None
    options = {k: v for k, v in config.given().items() if k in _CLIENT_KEYS and k not in overrides}
    owned: list[object] = []
    if "provider" not in overrides:
        options["provider"] = _provider(config)
    if "retries" in options:
        options["retries"] = core.Retries(**options["retries"].given())
    if "cache" in options:
        options["cache"] = _cache(options["cache"])
        owned.append(options["cache"].store)
    if "limiter" in options:
        options["limiter"] = _limiter(options["limiter"])
        owned.append(options["limiter"])
    return options | overrides, owned


def _provider(config: _Client) -> core.Provider:
    options = config.given("provider", "api_key_env", *_CLIENT_KEYS)
    if config.api_key_env is not None and config.api_key is None:
        options["api_key"] = os.environ.get(config.api_key_env)
        if not options["api_key"]:
            raise ValueError("api_key_env names an environment variable that is not set")
    make = _PROVIDERS.get(config.provider) or _plug_in(config.provider)
    try:
        return make(**options)
    except TypeError as error:
        raise ValueError(f"provider {config.provider!r}: {error}") from None


def _plug_in(name: str) -> Callable[..., core.Provider]:
    from importlib.metadata import entry_points

    found = entry_points(group=_PLUG_INS)
    if name not in found.names:
        known = ", ".join([*_PROVIDERS, *sorted(found.names)])
        raise ValueError(f"provider must be one of {known}, not {name!r}")
    make: Callable[..., core.Provider] = found[name].load()
    return make


def _open_store(location: str) -> core.Store:
    """A Redis store for a URL, and otherwise a SQLite store for a path."""
    if "://" in location:
        from minos_client._stores.redis import RedisStore

        return RedisStore(location)
    from minos_client._stores.sqlite import SqliteStore

    return SqliteStore(location)


def _cache(config: _Cache) -> core.Cache:
    store = None if config.store is None else _open_store(config.store)
    return core.Cache(**config.given("store"), store=store)


def _limiter(config: _Limiter) -> core.Limiter:
    if isinstance(config, _Adaptive):
        return core.Adaptive(**config.given())
    if isinstance(config, _SlidingWindow):
        return core.SlidingWindow(**config.given())
    if isinstance(config, _FixedWindow):
        return core.FixedWindow(**config.given())
    if not isinstance(config, _TokenBucket):
        return core.ConcurrencyLimit(**config.given())
    if config.redis is None:
        if config.key is not None:
            raise ValueError("limiter.key names a bucket in Redis, so it needs limiter.redis")
        return core.TokenBucket(**config.given())
    from minos_client._stores.redis_bucket import RedisTokenBucket

    return RedisTokenBucket(config.redis, **config.given("redis"))
