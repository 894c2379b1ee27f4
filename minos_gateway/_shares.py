"""Divides the settings' limits among worker processes, so that the totals still hold."""

import copy
import math
from collections.abc import Mapping
from typing import Any

from minos_client.internal import sections_in

_COUNTS = ("limit", "concurrency", "max_concurrency")


def worker_settings(settings: Mapping[str, Any], workers: int) -> tuple[dict[str, Any], list[str]]:
    """One worker's settings, and the names of the limits that were divided among the workers.

    Raises `ValueError` for a budget with no store, or a limit that is too small to divide.
    """
    own, divided = copy.deepcopy(dict(settings)), []
    for path, section in sections_in(own):
        if path == "tenants.":
            continue  # a tenant may have any name
        budget, limiter = section.get("budget"), section.get("limiter")
        if budget and not _is_shared(budget) and float(budget["max_cost"]) < math.inf:
            raise ValueError(
                f"{path}budget has no store, so each of {workers} workers would spend all of it; "
                'add one, such as store = "spend.db"'
            )
        if limiter and not limiter.get("redis"):
            _divide_limiter(limiter, workers, f"{path}limiter")
            divided.append(f"{path}limiter")
        if "max_per_day" in section and not _is_shared(section):
            section["max_per_day"] = _share(section["max_per_day"], workers, f"{path}max_per_day")
            divided.append(f"{path}max_per_day")
    return own, divided


def _is_shared(section: dict[str, Any]) -> bool:
    return bool(section.get("store_env")) or section.get("store") not in (None, "memory")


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
