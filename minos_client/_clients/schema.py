"""The keys of the settings, and their types. docs/configuration.md lists them."""

import difflib
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal, TypeVar, get_args

import msgspec
from msgspec import UNSET, Struct, UnsetType

import minos_core as core

T = TypeVar("T")


class Section(Struct, forbid_unknown_fields=True, kw_only=True, repr_omit_defaults=True):
    """A table of settings. Only given keys are passed on, so no default is repeated here."""

    def given(self, *left_out: str) -> dict[str, Any]:
        fields = msgspec.structs.asdict(self).items()
        return {k: v for k, v in fields if v is not UNSET and v is not None and k not in left_out}


class Stored(Section):
    """A section with a store. A URL that holds a password can come from the environment."""

    store: str | None = None
    store_env: str | None = None

    def location(self) -> str | None:
        if self.store_env is None:
            return self.store
        if self.store is not None:
            raise ValueError("give store or store_env, not both")
        if not (location := os.environ.get(self.store_env, "").strip()):
            raise ValueError("store_env names an environment variable that is not set")
        return location

    @property
    def has_store(self) -> bool:
        return self.store is not None or self.store_env is not None

    def given(self, *left_out: str) -> dict[str, Any]:
        return super().given("store", "store_env", *left_out)


class Retries(Section):
    max_retries: int | UnsetType = UNSET
    initial_backoff: float | UnsetType = UNSET
    max_delay: float | UnsetType = UNSET
    jitter: bool | UnsetType = UNSET


class Cache(Stored):
    ttl: float | UnsetType = UNSET
    local_ttl: float | None = None
    max_entries: int | UnsetType = UNSET
    prefix: str | UnsetType = UNSET
    store_timeout: float | UnsetType = UNSET
    store_pause: float | UnsetType = UNSET


class Limiter(Section, tag_field="kind"):
    queue_limit: int | None = None


class TokenBucket(Limiter, tag="token-bucket", kw_only=True):
    rate: float
    burst: int | None = None
    redis: str | None = None
    key: str | None = None


class FixedWindow(Limiter, tag="fixed-window", kw_only=True):
    limit: int
    window: float


class SlidingWindow(FixedWindow, tag="sliding-window"):
    pass


class Concurrency(Limiter, tag="concurrency", kw_only=True):
    limit: int


class Adaptive(Limiter, tag="adaptive", kw_only=True):
    concurrency: int | None = None
    max_concurrency: int | None = None


AnyLimiter = TokenBucket | FixedWindow | SlidingWindow | Concurrency | Adaptive


class Breaker(Section):
    failures: int | None = None
    cooldown: float | None = None


class Hedge(Section):
    after: float | None = None
    max_share: float | None = None


class Budget(Stored, kw_only=True):
    max_cost: float
    period: float | str | None = None
    price: Any = None
    name: str | None = None


class SplitLong(Section):
    mode: Literal["any", "mean"]
    words: int | None = None


class Routed(Section):
    """A provider and its own stages."""

    provider: str = "typesafe"
    api_key: str | None = None
    api_key_env: str | None = None
    account_id: str | None = None
    base_url: str | None = None
    model: str | None = None
    mode: str | None = None
    blend: bool | None = None
    path: str | None = None
    headers: dict[str, str] | None = None
    extra_body: dict[str, Any] | None = None
    capabilities: dict[str, Any] | None = None
    timeout: float | UnsetType = UNSET
    limits: core.Limits | None = None
    retries: Retries | None = None
    cache: Cache | None = None
    limiter: AnyLimiter | None = None
    breaker: Breaker | None = None
    hedge: Hedge | None = None
    budget: Budget | None = None
    rounds: bool | None = None
    split_long: Literal["any", "mean"] | SplitLong | None = None
    calibration: str | None = None


class Routing(Routed):
    """A provider that may pass calls on to others."""

    fallback: list[Routed] | Routed | None = None
    fallback_cooldown: float | None = None
    escalate: "Escalate | None" = None


class Escalate(Routing, kw_only=True):
    threshold: float | dict[str, float]
    send_on_rest: bool = False
    require_sure: bool = False


class Shadow(Routed, kw_only=True):
    max_per_day: int
    sample: float | None = None
    concurrency: int | None = None
    store: str | None = None
    store_env: str | None = None
    name: str | None = None


class Records(Stored):
    queue_limit: int | None = None
    keep_days: float | None = None
    keep_state: bool | None = None
    shadow: Shadow | None = None


class Tenant(Section):
    token_env: str | None = None
    token_file: str | None = None
    models: list[str] | None = None
    api_key: str | None = None
    api_key_env: str | None = None
    budget: Budget | None = None
    limiter: AnyLimiter | None = None


class Client(Routing):
    deadline: float | None = None
    records: str | Records | None = None
    # Each is a `Tenant`. They are converted one by one, so that an error can name the tenant.
    tenants: dict[str, Any] | None = None
    # Only the gateway reads these.
    token_env: str | None = None
    token_file: str | None = None
    require_token: bool = True
    models: list[str] | None = None


def convert(data: object, kind: type[T], where: str) -> T:
    """Convert `data` to `kind`, or raise `ValueError`. An unknown key gets a suggestion."""
    try:
        # Not strict, so that "30" from an environment variable is a number.
        return msgspec.convert(data, kind, strict=False)
    except msgspec.ValidationError as error:
        problem = str(error)
    if unknown := re.search(r"unknown field `(.*?)`(?: - at `\$(.*)`)?$", problem):
        valid = _keys_at(kind, re.findall(r"\.(\w+)", unknown[2] or ""))
        problem += f"; the nearest valid key is `{nearest(unknown[1], valid, cutoff=0)}`"
    raise ValueError(f"{where}: {problem}")


def nearest(word: str, valid: Iterable[str], cutoff: float) -> str | None:
    return next(iter(difflib.get_close_matches(word.lower(), list(valid), 1, cutoff)), None)


def _keys_at(kind: object, path: list[str]) -> Iterator[str]:
    if not (isinstance(kind, type) and issubclass(kind, Struct)):
        for member in get_args(kind):  # of a union or a list
            yield from _keys_at(member, path)
        return
    for field in msgspec.structs.fields(kind):
        if not path:
            yield field.name
        elif field.name == path[0]:
            yield from _keys_at(field.type, path[1:])
