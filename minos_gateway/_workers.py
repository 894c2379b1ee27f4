"""Divides the settings' limits among worker processes, so that the totals still hold."""

import copy
import math
from collections.abc import Iterator, Mapping
from typing import Any

_COUNTS = ("limit", "concurrency", "max_concurrency")


def worker_settings(settings: Mapping[str, Any], workers: int) -> tuple[dict[str, Any], list[str]]:
    """One worker's settings, and the names of the limits that were divided among the workers.

    Raises `ValueError` for a budget with no store, or a limit that is too small to divide.
    """
    own, divided = copy.deepcopy(dict(settings)), []
    for path, section in _sections(own, ""):
        budget, limiter = section.get("budget"), section.get("limiter")
        if budget and not budget.get("store") and float(budget["max_cost"]) < math.inf:
            raise ValueError(
                f"{path}budget has no store, so each of {workers} workers would spend all of it; "
                'add one, such as store = "spend.db"'
            )
        if limiter and not limiter.get("redis"):
            _divide_limiter(limiter, workers, f"{path}limiter")
            divided.append(f"{path}limiter")
        if "max_per_day" in section and not section.get("store"):
            section["max_per_day"] = _share(section["max_per_day"], workers, f"{path}max_per_day")
            divided.append(f"{path}max_per_day")
    return own, divided


def _sections(section: dict[str, Any], path: str) -> Iterator[tuple[str, dict[str, Any]]]:
    yield path, section
    inner = [(name, section.get(name)) for name in ("escalate", "records", "shadow", "fallback")]
    if isinstance(section.get("fallback"), list):
        inner += [(f"fallback[{place}]", each) for place, each in enumerate(section["fallback"])]
    inner += [(f"tenants.{name}", each) for name, each in (section.get("tenants") or {}).items()]
    for name, each in inner:
        if isinstance(each, dict):
            yield from _sections(each, f"{path}{name}.")


def _divide_limiter(limiter: dict[str, Any], workers: int, path: str) -> None:
    if "rate" in limiter:
        limiter["rate"] = float(limiter["rate"]) / workers
    if limiter.get("burst") is not None:
        limiter["burst"] = max(1, int(limiter["burst"]) // workers)
    for name in _COUNTS:
        if limiter.get(name) is not None:
            limiter[name] = _share(limiter[name], workers, f"{path}.{name}")


def _share(count: int | str, workers: int, path: str) -> int:
    if int(count) < workers:
        raise ValueError(f"{path} is {count}, which cannot be divided among {workers} workers")
    return int(count) // workers
