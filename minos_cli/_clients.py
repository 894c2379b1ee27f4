"""Builds a client from a command's options and its settings file."""

import math
import os
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from minos_cli._local_model import choose_local
from minos_cli._options import Options
from minos_cli._terminal import notice
from minos_client import AsyncClient, Client, SqliteStore
from minos_client.internal import load_settings
from minos_core import Budget, QuestionSet
from minos_core.internal import PROVIDERS
from minos_local import Learned, Local

C = TypeVar("C", Client, AsyncClient)
SERVERS_CAP = 1.0  # dollars
_HOUR, _WEEK = 3600.0, 7 * 24 * 3600.0
_CONNECTION_SETTINGS = (
    "provider",
    "base_url",
    "model",
    "api_key",
    "api_key_env",
    "account_id",
    "path",
    "headers",
    "mode",
    "blend",
)


def make_client(kind: type[C], options: Options, questions: QuestionSet | None = None) -> C:
    return _build(kind, _settings(options), options, questions)


@dataclass
class JobClient(Generic[C]):
    client: C  # close this when the job ends
    view: C  # the client with `budget` applied; send the job's requests through this
    budget: Budget  # counts the cost of every request of the job


def make_job_client(kind: type[C], options: Options, questions: QuestionSet | None) -> JobClient[C]:
    """Build a client for a whole file, with a budget that counts the job's cost."""
    settings = _settings(options)
    cache = {"store": options.get("cache"), "ttl": options.get("cache_ttl")}
    if options.get("is_server"):  # an agent may ask the same again, and for ever
        settings.setdefault("cache", {"ttl": _HOUR})
        settings.setdefault("rounds", True)
        if options["max_cost"] is None and "max_cost" not in (settings.get("budget") or ()):
            options = options | {"max_cost": SERVERS_CAP}
    elif cache["store"] or "cache" in settings:  # saved answers do the work of one in memory
        _merge(settings, "cache", {"ttl": _WEEK, "max_entries": 0}, cache)
    is_cap_replaced = _apply_budget_flags(settings, options)
    _merge(settings, "limits", {}, {"max_connections": options.get("concurrency")})
    if rate := options.get("rate"):
        # Timers are coarse, so allow a burst of a tenth of a second's requests.
        burst = max(1, math.floor(min(rate, 1e9) / 10))
        settings["limiter"] = {"kind": "token-bucket", "rate": rate, "burst": burst}
    client = _build(kind, settings, options, questions)
    if (store := settings.get("cache", {}).get("store")) and "://" not in store:
        try:
            with closing(SqliteStore(store)) as opened:
                opened.open()
        except (OSError, sqlite3.Error) as error:
            raise ValueError(f"--cache {store}: {error}") from None
    period = client.require(Budget).period if is_cap_replaced else None
    budget = Budget(options["max_cost"] or math.inf, period, store="memory")
    return JobClient(client, client.with_options(budget=budget), budget)


def _apply_budget_flags(settings: Options, options: Options) -> bool:
    """Apply `--price` and `--max-cost`, and return whether the settings' cap was replaced.

    A cap with a store is shared with other processes, so it still applies beside `--max-cost`.
    """
    _merge(settings, "budget", {"max_cost": math.inf}, {"price": options["price"]})
    is_replaced = options["max_cost"] is not None and not (
        settings["budget"].keys() & {"store", "store_env"}
    )
    if is_replaced:
        settings["budget"]["max_cost"] = math.inf  # keep the section, which may hold prices
    return is_replaced


def concurrency_for(client: Client | AsyncClient, options: Options) -> int | None:
    """A learned model encodes the waiting rows together, so by itself it gets many at once."""
    has_routes = any(getattr(stage, "routes", ()) for stage in client.stages)
    is_learned = isinstance(client, AsyncClient) and isinstance(client.provider, Learned)
    usual = (
        1 if isinstance(client.provider, Local) else 512 if is_learned and not has_routes else None
    )
    return options.get("concurrency") or usual


def _settings(options: Options) -> Options:
    """The settings from `--config`, overridden by the flags."""
    settings = {} if options["config"] is None else read_settings(Path(options["config"]))
    if options["provider"] and options["provider"] != settings.get("provider", "typesafe"):
        # One provider's key and address must never go to another.
        settings = {
            name: value for name, value in settings.items() if name not in _CONNECTION_SETTINGS
        }
    if options["part_words"] and not options["split_long"]:
        raise ValueError("--part-words needs --split-long")
    if options["split_long"]:
        settings["split_long"] = {"mode": options["split_long"], "words": options["part_words"]}
    if options.get("is_calibrating"):  # the file may be the one that is about to be made
        settings.pop("calibration", None)
    flags = ("provider", "base_url", "model", "timeout", "calibration")
    return settings | {name: options[name] for name in flags if options.get(name) is not None}


def read_settings(path: Path) -> Options:
    try:
        return load_settings(path)
    except ValueError as error:
        raise ValueError(f"--config {error}") from None


def _merge(settings: Options, name: str, defaults: Options, flags: Options) -> None:
    """Fill in the section `name`. Flags win over the file, and the file wins over `defaults`."""
    given = settings.get(name, {})
    if not isinstance(given, dict):
        raise ValueError(f"settings: {name} must be a table")
    settings[name] = defaults | given | {k: v for k, v in flags.items() if v is not None}


def _build(kind: type[C], settings: Options, options: Options, questions: QuestionSet | None) -> C:
    has_key = (
        settings.keys() & {"api_key", "api_key_env"}
        or os.environ.get("TYPESAFE_API_KEY", "").strip()
        # An offline run needs no key, so a missing one must not switch it to the local model.
        or (options.get("offline") and (options["config"] or "base_url" in settings))
    )
    name = settings.get("provider", "typesafe" if has_key else "local")
    overrides: dict[str, Any] = {}
    is_chosen = "provider" in settings
    if name == "learned":
        if "model" not in settings:
            raise ValueError("--provider learned needs --model FOLDER")
        overrides["provider"] = Learned(settings["model"])
    elif name == "local":
        if "base_url" in settings:
            raise ValueError("--base-url needs a provider that has one, such as --provider custom")
        local = _local(settings, options, questions)
        settings["provider"], overrides = "local", {"provider": local}
        if not is_chosen:
            notice(
                f"TYPESAFE_API_KEY is not set, so the local model answers: {local.metadata.model}"
            )
    elif name in PROVIDERS and PROVIDERS[name].needs_url:
        if "base_url" not in settings:
            raise ValueError(f"--provider {name} needs --base-url")
        if "api_key_env" not in settings:
            settings.setdefault("api_key", os.environ.get("MINOS_API_KEY", "").strip() or None)
    if options.get("dry_run") or options.get("offline"):
        _use_placeholder_keys(settings)
        settings.pop("records", None)
    settings.pop("tenants", None)  # commands never use tenants, so do not require their keys
    if options["local_first"] is not None:
        overrides = {"provider": (first := Learned(options["local_first"]))}
        settings = _as_escalation_from(first, settings)
    choices = {n: len(q.options) for n, q in (questions or {}).items() if q.kind == "choice"}
    try:
        client = kind.from_config(settings, **overrides)
    except ValueError as error:
        # Drop the advice about a Python argument, which is no use on the command line.
        raise ValueError(str(error).partition(", or pass ")[0]) from None
    limit = _max_options(client)
    large = {name: count for name, count in choices.items() if count > limit}
    if not large or settings.get("rounds") is False:
        return client
    for name, count in large.items():
        notice(
            f"{name} has {count:,} options and the provider takes {limit}, so it is asked in "
            "rounds, with several requests for each text."
        )
    # The first client has opened no connection, so it needs no closing.
    return kind.from_config(settings | {"rounds": True}, **overrides)


def _local(settings: Options, options: Options, questions: QuestionSet | None) -> Local:
    if "blend" in settings:
        return Local(settings.get("model"), blend=settings["blend"] is True)

    sends_nothing = questions is None or options.get("dry_run") or options.get("offline")
    return choose_local(settings.get("model"), will_answer=not sends_nothing)


def _use_placeholder_keys(section: Options) -> None:
    """Let a command that sends nothing run without API keys.

    Saved answers are still found, because they do not depend on the API key.
    """
    has_own_header = "authorization" in map(str.lower, section.get("headers") or ())
    known = PROVIDERS.get(section.get("provider", "typesafe"))
    if known is not None and known.make is not None and not has_own_header:
        section["api_key"] = "unused"
    routes = [section.get("escalate"), section.get("fallback")]
    for route in routes + (routes[1] if isinstance(routes[1], list) else []):
        if isinstance(route, dict):
            _use_placeholder_keys(route)


def _max_options(client: Client | AsyncClient) -> float:
    """The most options in one choice that the provider and all of its routes accept."""
    routes = [route for stage in client.stages for route in getattr(stage, "routes", ())]
    declared = [getattr(each.provider, "capabilities", None) for each in (client, *routes)]
    return min(getattr(capabilities, "max_options", None) or math.inf for capabilities in declared)


def _as_escalation_from(first: Learned, settings: Options) -> Options:
    """Settings that ask `first`, and escalate to the given provider where `first` is unsure."""
    if not first.thresholds:
        notice("The learned model has no threshold, so every row is sent on to the provider.")
    escalation = {"threshold": dict(first.thresholds), "send_on_rest": True, "require_sure": True}
    shared = {
        name: settings.pop(name)
        for name in ("budget", "limits", "deadline", "records")
        if name in settings
    }
    return shared | {"escalate": settings | escalation}
