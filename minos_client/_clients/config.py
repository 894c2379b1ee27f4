"""Builds a client from plain data. docs/configuration.md lists the keys."""

import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import msgspec
from msgspec import UNSET, Struct, UnsetType

import minos_core as core

T = TypeVar("T")
_PROVIDERS: dict[str, Callable[..., core.Provider]] = {
    "typesafe": core.TypeSafe,
    "openrouter": core.OpenRouter,
    "openai": core.OpenAI,
    "vllm-sr": core.VllmSemanticRouter,
    "custom": core.SystemOne,
    "chat": core.Chat,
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


class _Breaker(_Section):
    failures: int | None = None
    cooldown: float | None = None


class _Hedge(_Section):
    after: float | None = None
    max_share: float | None = None


class _Budget(_Section):
    max_cost: float
    period: float | None = None
    price: Any = None


class _Routed(_Section):
    """A provider and its own stages."""

    provider: str = "typesafe"
    api_key: str | None = None
    api_key_env: str | None = None
    base_url: str | None = None
    model: str | None = None
    mode: str | None = None
    path: str | None = None
    headers: dict[str, str] | None = None
    extra_body: dict[str, Any] | None = None
    capabilities: dict[str, Any] | None = None
    timeout: float | UnsetType = UNSET
    limits: core.Limits | None = None
    retries: _Retries | None = None
    cache: _Cache | None = None
    limiter: _TokenBucket | _FixedWindow | _SlidingWindow | _Concurrency | _Adaptive | None = None
    breaker: _Breaker | None = None
    hedge: _Hedge | None = None
    budget: _Budget | None = None


class _Escalate(_Routed, kw_only=True):
    threshold: float | dict[str, float]
    send_on_rest: bool = False
    require_sure: bool = False


class _Client(_Routed):
    fallback: list[_Routed] | _Routed | None = None
    fallback_cooldown: float | None = None
    escalate: _Escalate | None = None


_STAGE_KEYS = ("retries", "cache", "limiter", "breaker", "hedge", "budget", "record")
_PIPELINE_KEYS = ("timeout", "limits", *_STAGE_KEYS)
_NOT_THE_PROVIDERS = (
    "provider",
    "api_key_env",
    "fallback",
    "fallback_cooldown",
    "escalate",
    "threshold",
    "send_on_rest",
    "require_sure",
)


def read_settings(
    settings: Mapping[str, Any], overrides: dict[str, Any]
) -> tuple[dict[str, Any], list[object]]:
    """A client's keywords, and what was made for it and is its to close."""
    config, owned = _convert(settings, _Client, "settings"), list[object]()
    options = _pipeline_options(config, overrides, owned)
    if "provider" not in overrides:
        options["provider"] = _provider(config)
    routing: list[core.Stage] = list(options.pop("routing", ()))
    if config.escalate is not None:
        stronger = _route(config.escalate, options, owned)
        manner = {name: getattr(config.escalate, name) for name in ("send_on_rest", "require_sure")}
        routing.append(core.Escalate(stronger, config.escalate.threshold, **manner))
    if config.fallback:
        sections = config.fallback if isinstance(config.fallback, list) else [config.fallback]
        seconds = config.fallback_cooldown
        cooldown: Any = {} if seconds is None else {"cooldown": seconds or None}
        routing.append(core.Fallback(*(_route(s, options, owned) for s in sections), **cooldown))
    if routing or options.keys() & {"breaker", "hedge", "budget", "record"}:
        if "stages" in overrides:
            raise ValueError("stages= replaces the stages that the settings ask for; give only one")
        options["stages"] = _stages(options, routing)
    return options, owned


def _convert(data: object, kind: type[T], where: str) -> T:
    try:
        # Not strict, so that "30" from an environment variable is a number.
        return msgspec.convert(data, kind, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(f"{where}: {error}") from None


def _pipeline_options(
    config: _Routed, overrides: dict[str, Any], owned: list[object]
) -> dict[str, Any]:
    options = {
        k: v for k, v in config.given().items() if k in _PIPELINE_KEYS and k not in overrides
    }
    makers: dict[str, Callable[[Any], object]] = {
        "retries": lambda section: core.Retries(**section.given()),
        "breaker": lambda section: core.CircuitBreaker(**section.given()),
        "hedge": lambda section: core.Hedge(**section.given()),
        "cache": _cache,
        "limiter": _limiter,
        "budget": _budget,
    }
    options |= {name: makers[name](options[name]) for name in options.keys() & makers.keys()}
    owned += [getattr(options.get("cache"), "store", None), options.get("limiter")]
    return options | overrides


def _stages(options: dict[str, Any], routing: list[core.Stage]) -> list[core.Stage]:
    """Takes the stages' keywords out of `options`."""
    given = {name: options.pop(name) for name in _STAGE_KEYS if name in options}
    return core.standard_stages(routing=routing, **given)


def _route(
    config: _Routed, client: dict[str, Any], owned: list[object]
) -> core.Provider | core.Pipeline:
    options = _pipeline_options(config, {}, owned)
    if not options:
        return _provider(config)
    options = {k: client[k] for k in ("timeout", "limits", "budget") if k in client} | options
    stages = _stages(options, [])
    return core.Pipeline(_provider(config), stages=stages, **options)


def _budget(config: _Budget) -> core.Budget:
    """A price is a number for input tokens, a table with `input`, or a table of those by name."""

    def price(given: object) -> core.Price:
        return _convert(given if isinstance(given, dict) else {"input": given}, core.Price, "price")

    prices = config.price
    if isinstance(prices, dict) and not prices.keys() <= {"input", "output"}:
        return core.Budget(**config.given("price"), price={k: price(v) for k, v in prices.items()})
    return core.Budget(**config.given("price"), price=None if prices is None else price(prices))


def _provider(config: _Routed) -> core.Provider:
    options = config.given(*_NOT_THE_PROVIDERS, *_PIPELINE_KEYS)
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
