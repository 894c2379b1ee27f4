"""Builds a client from plain data."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, count
from typing import Any, NamedTuple

import minos_core as core
from minos_client._clients import schema
from minos_client._clients.parts import MadeBudget, Parts
from minos_client._clients.settings_file import load_calibration, load_settings
from minos_core.authoring import Decision, Ledger, TenantOptions
from minos_core.internal import PROVIDERS, for_any_questions

_PLUG_INS, _SINKS = "minos.providers", "minos.sinks"
_STAGE_KEYS = ("retries", "cache", "limiter", "breaker", "hedge", "budget", "record", "calibration")
_PIPELINE_KEYS = ("timeout", "limits", *_STAGE_KEYS)
_PROVIDER_KEYS = (
    "account_id",
    "base_url",
    "blend",
    "model",
    "mode",
    "path",
    "headers",
    "extra_body",
    "capabilities",
)
_REDIS_SCHEMES = ("redis", "rediss", "unix")
_PRICE_KEYS = ("input", "output")
_TYPO_SIMILARITY = 0.7  # a key this similar to a price key is a typo, and not a model's name


def read_settings(
    settings: Mapping[str, Any] | str | os.PathLike[str], overrides: dict[str, Any]
) -> tuple[dict[str, Any], list[object]]:
    """The client's keyword arguments, and the objects made for it that it must close."""
    if isinstance(settings, str | os.PathLike):
        settings = load_settings(settings)
    config = schema.convert(settings, schema.Client, "settings")
    builder = _Builder(overrides.pop("fake", None), overrides.pop("parts", None) or Parts())
    if builder.fake is not None and "provider" in overrides:
        raise ValueError("fake= replaces every provider, so give it or provider=, not both")
    first = overrides.pop("first", None) or ()
    if callable(first) or not isinstance(first, Iterable):
        raise ValueError("first must be a list of stages")
    options = builder.pipeline_options(config, overrides)
    if "provider" not in overrides:
        options["provider"] = builder.provider(config)
    if config.deadline is not None:
        options.setdefault("deadline", config.deadline)
    if config.tenants and "tenants" not in overrides:
        options["tenants"] = {n: builder.tenant(n, each) for n, each in config.tenants.items()}
    routing = [
        *options.pop("routing", ()),
        *builder.routing(config, options, _Splitting.of(config)),
    ]
    if config.records is not None and "record" not in overrides:
        options["record"] = builder.record(config.records, options)
    if routing or options.keys() & {"breaker", "hedge", "budget", "record", "calibration"}:
        if "stages" in overrides:
            raise ValueError("stages= replaces the stages that the settings ask for; give only one")
        options["stages"] = _stages(options, routing)
    if first := list(first):
        given = options.get("stages")
        options["stages"] = [*first, *(_stages(options, []) if given is None else given)]
    return options, builder.owned


def _stages(options: dict[str, Any], routing: list[core.Stage]) -> list[core.Stage]:
    """Build the standard stages, and remove their keywords from `options`."""
    given = {name: options.pop(name) for name in _STAGE_KEYS if name in options}
    return core.standard_stages(routing=routing, **given)


class _Splitting(NamedTuple):
    """The stages that make several requests of a call. A route has its client's, by default."""

    rounds: bool
    long: schema.SplitLong | None

    @classmethod
    def of(cls, config: schema.Routed, outer: "_Splitting | None" = None) -> "_Splitting":
        rounds, long = outer or (False, None)
        given = config.split_long
        long = schema.SplitLong(mode=given) if isinstance(given, str) else given or long
        return cls(rounds if config.rounds is None else config.rounds, long)

    def stages(self) -> list[core.Stage]:
        long: list[core.Stage] = [core.SplitLong(**self.long.given())] if self.long else []
        return [*long, core.Rounds()] if self.rounds else long


class _Builder:
    """Builds a client's parts. With a `fake`, none of them reads a key or leaves the process."""

    def __init__(self, fake: core.Provider | None, parts: Parts) -> None:
        self.fake, self._parts = fake, parts
        self.owned: list[object] = []
        self._fake_budgets: dict[object, core.Budget] = {}  # replace budgets that have a store

    def pipeline_options(
        self, config: schema.Routed, overrides: dict[str, Any], route: str = ""
    ) -> dict[str, Any]:
        """`route` says where a route is, such as `escalate.fallback`. Its budget is named so."""
        options = {
            k: v for k, v in config.given().items() if k in _PIPELINE_KEYS and k not in overrides
        }
        keep = partial(self._parts.keep, route)
        makers: dict[str, Callable[[Any], object]] = {
            "retries": lambda section: core.Retries(**section.given()),
            "breaker": partial(keep, make=lambda section: core.CircuitBreaker(**section.given())),
            "hedge": lambda section: core.Hedge(**section.given()),
            "cache": partial(keep, make=self._cache),
            "limiter": partial(keep, make=self._limiter),
            "budget": partial(self.budget, name=route or "default"),
            "calibration": self._calibration,
        }
        options |= {name: makers[name](options[name]) for name in options.keys() & makers.keys()}
        self.owned += options.get("limiter"), getattr(options.get("cache"), "store", None)
        return options | overrides

    def routing(
        self, config: schema.Routed, client: dict[str, Any], splitting: _Splitting, within: str = ""
    ) -> list[core.Stage]:
        stages: list[core.Stage] = []

        def route(section: schema.Routed, name: str) -> core.Provider | core.Pipeline:
            return self._route(section, client, splitting, within + name)

        if isinstance(config, schema.Routing) and (section := config.escalate) is not None:
            flags = {"send_on_rest": section.send_on_rest, "require_sure": section.require_sure}
            stages.append(core.Escalate(route(section, "escalate"), section.threshold, **flags))
        if isinstance(config, schema.Routing) and config.fallback:
            sections = config.fallback if isinstance(config.fallback, list) else [config.fallback]
            seconds = config.fallback_cooldown
            cooldown: Any = {} if seconds is None else {"cooldown": seconds or None}
            stages.append(core.Fallback(*map(route, sections, fallback_names()), **cooldown))
        # Last, and again in each route, so that each provider gets parts of its own size.
        return [*stages, *splitting.stages()]

    def _route(
        self, config: schema.Routed, client: dict[str, Any], splitting: _Splitting, name: str
    ) -> core.Provider | core.Pipeline:
        options = self.pipeline_options(config, {}, name)
        splitting = _Splitting.of(config, splitting)
        inherited = {k: client[k] for k in ("timeout", "limits") if k in client}
        routing = self.routing(config, inherited | options, splitting, f"{name}.")
        if not options and not routing:
            return self.provider(config)
        options = inherited | options
        stages = _stages(options, routing)
        return core.Pipeline(self.provider(config), stages=stages, **options)

    def _calibration(self, path: str) -> core.Calibration:
        found = load_calibration(path)
        return for_any_questions(found) if self._parts.is_gateway else found

    def provider(self, config: schema.Routed) -> core.Provider:
        load = _loader(config.provider)
        if self.fake is not None:
            return self.fake
        options = {k: v for k, v in config.given().items() if k in _PROVIDER_KEYS}
        if (key := _api_key(config)) is not None:
            options["api_key"] = key
        try:
            return load()(**options)
        except TypeError as error:
            raise ValueError(f"provider {config.provider!r}: {error}") from None

    def tenant(self, name: str, section: object) -> TenantOptions:
        config = schema.convert(section, schema.Tenant, f"settings: tenants.{name}")
        # In a shared store, the tenant has its own budget and bucket unless it names others.
        own_name = f"tenant:{name}"
        try:
            options: TenantOptions = {"api_key": None if self.fake else _api_key(config)}
            if config.budget is not None:
                options["budget"] = self.budget(config.budget, own_name, name)
            if (limiter := config.limiter) is not None:
                if isinstance(limiter, schema.TokenBucket) and limiter.redis and not limiter.key:
                    limiter.key = f"minos:{own_name}"
                options["limiter"] = self._parts.keep(own_name, limiter, self._limiter)
                self.owned.append(options["limiter"])
        except ValueError as error:
            raise ValueError(f"tenant {name!r}: {error}") from None
        return options

    def record(self, given: str | schema.Records, client: dict[str, Any]) -> core.Record:
        config = schema.Records(store=given) if isinstance(given, str) else given
        if not config.has_store:
            raise ValueError("settings: records needs a store")
        shadow = None if config.shadow is None else self._shadow(config.shadow, client)
        if self.fake is not None:
            return core.Record(
                _RecordsInMemory(), shadow=shadow, **config.given("shadow", "keep_days")
            )
        from importlib.metadata import entry_points

        # The store is a plug-in, because minos_data is built on this package.
        open_records = entry_points(group=_SINKS)["records"].load()
        self.owned.append(records := open_records(config.location(), keep_days=config.keep_days))
        return core.Record(records, shadow=shadow, **config.given("shadow", "keep_days"))

    def _shadow(self, config: schema.Shadow, client: dict[str, Any]) -> core.Shadow:
        own = ("max_per_day", "sample", "concurrency", "timeout", "name")
        options = {k: v for k, v in config.given().items() if k in own}
        stored = schema.Stored(store=config.store, store_env=config.store_env)
        if self.fake is None and (location := stored.location()):
            options["store"] = _open_ledger(location)
            self.owned.append(options["store"])
        return core.Shadow(self._route(config, client, _Splitting.of(config), "shadow"), **options)

    def budget(self, config: schema.Budget, name: str, tenant: str | None = None) -> core.Budget:
        budget = self._budget(config, name)
        place = config.store_env or (config.store != "memory" and config.store) or name
        made = MadeBudget(budget, tenant, (place, budget.name, budget.period))
        for other in self._parts.budgets:
            if other.total == made.total and (other.tenant is None) != (tenant is None):
                raise ValueError(
                    f"a tenant's budget and the overall one are both named {budget.name!r} in one "
                    "store, so each call would be counted twice; give them different names"
                )
        self._parts.budgets.append(made)
        return budget

    def _budget(self, config: schema.Budget, name: str) -> core.Budget:
        options: dict[str, Any] = {"name": name} | config.given()
        options["price"] = _prices(config.price)
        with suppress(KeyError, ValueError):  # a number from the environment is a string
            options["period"] = float(options["period"])
        if not config.has_store or config.store == "memory":
            return core.Budget(**options, store="memory" if config.has_store else None)
        if self.fake is not None and not self._parts.opens_ledgers:
            total = config.store or config.store_env, options["name"], options.get("period")
            return self._fake_budgets.setdefault(total, core.Budget(**options, store="memory"))
        # Format 1 kept a route's total under "default", together with the client's.
        is_renamed = config.name is None and name != "default" and not name.startswith("tenant:")
        ledger = _open_ledger(config.location() or "", "default" if is_renamed else None)
        self.owned.append(ledger)
        return core.Budget(**options, store=ledger)

    def _cache(self, config: schema.Cache) -> core.Cache:
        options = config.given()
        if not config.has_store:
            return core.Cache(**options)
        if self.fake is not None:  # memory replaces the store, so it must keep entries
            kept = {k: v for k, v in options.items() if k not in ("max_entries", "local_ttl")}
            return core.Cache(**kept)
        return core.Cache(**options, store=_open_store(config.location() or ""))

    def _limiter(self, config: schema.Limiter) -> core.Limiter:
        if isinstance(config, schema.Adaptive):
            return core.Adaptive(**config.given())
        if isinstance(config, schema.SlidingWindow):
            return core.SlidingWindow(**config.given())
        if isinstance(config, schema.FixedWindow):
            return core.FixedWindow(**config.given())
        if not isinstance(config, schema.TokenBucket):
            return core.ConcurrencyLimit(**config.given())
        if config.redis is None and config.key is not None:
            raise ValueError("limiter.key names a bucket in Redis, so it needs limiter.redis")
        if config.redis is None or self.fake is not None:
            return core.TokenBucket(**config.given("redis", "key"))
        from minos_client._stores.redis_bucket import RedisTokenBucket

        return RedisTokenBucket(config.redis, **config.given("redis"))


class _RecordsInMemory(list[Decision]):
    def write(self, decisions: Sequence[Decision]) -> None:
        self.extend(decisions)


def _api_key(config: schema.Routed | schema.Tenant) -> str | None:
    if config.api_key_env is None or config.api_key is not None:
        return config.api_key
    if not (key := os.environ.get(config.api_key_env)):
        raise ValueError("api_key_env names an environment variable that is not set")
    return key


def _prices(given: object) -> core.Price | dict[str, core.Price] | None:
    """A price is a number for input tokens, a table with `input`, or a table of those by name."""

    def price(one: object) -> core.Price:
        return schema.convert(one if isinstance(one, dict) else {"input": one}, core.Price, "price")

    if not isinstance(given, dict) or not given:
        return None if given is None else price(given)
    if any(schema.nearest(str(key), _PRICE_KEYS, _TYPO_SIMILARITY) for key in given):
        return price(given)
    return {name: price(one) for name, one in given.items()}


def _loader(name: str) -> Callable[[], Callable[..., core.Provider]]:
    """Checks the provider's name now, and imports a plug-in only when called."""
    if name in PROVIDERS and (make := PROVIDERS[name].make):
        return lambda: make
    from importlib.metadata import entry_points

    found = entry_points(group=_PLUG_INS)
    if name not in found.names:
        known = ", ".join(dict.fromkeys([*PROVIDERS, *sorted(found.names)]))
        raise ValueError(f"provider must be one of {known}, not {name!r}")
    return found[name].load


def _open_store(location: str) -> core.Store:
    """A Redis store for a URL, and otherwise a SQLite store for a path."""
    if "://" in location:
        from minos_client._stores.redis import RedisStore

        return RedisStore(location)
    from minos_client._stores.sqlite import SqliteStore

    return SqliteStore(location)


def _open_ledger(location: str, former_name: str | None = None) -> Ledger:
    if "://" not in location:
        from minos_client._stores.sqlite_ledger import SqliteLedger

        return SqliteLedger(location, former_name=former_name)
    if (scheme := location.partition("://")[0]) not in _REDIS_SCHEMES:
        raise ValueError(
            f'a budget\'s store is the path of a SQLite file, a redis:// URL or "memory", and '
            f"cannot be a {scheme}:// URL"
        )
    from minos_client._stores.redis_ledger import RedisLedger

    return RedisLedger(location, former_name=former_name)


def fallback_names() -> Iterator[str]:
    """The default names of the budgets in a list of fallbacks."""
    return chain(["fallback"], (f"fallback-{number}" for number in count(2)))
