"""Checks a gateway's settings: would the gateway start, and could it use its stores?"""

import asyncio
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import minos_data
from minos_core import Cache, Record
from minos_gateway._shares import worker_settings
from minos_gateway._site import Site
from minos_gateway._spending import budgets_in, has_ledger, spending


class _NoRecords:
    def write(self, decisions: object) -> None:
        raise AssertionError("a check makes no call")


def check(settings: Mapping[str, Any], host: str, workers: int) -> Iterator[str]:
    """Yields a line for each thing that was checked. Nothing is sent to a provider, or created.

    Raises:
        ValueError: A setting or a token is wrong, or a store cannot be used.
    """
    budgets = budgets_in(settings)
    site = Site(settings, {"record": Record(_NoRecords())})
    try:
        site.access.check_address(host)
        if workers > 1:
            worker_settings(settings, workers)
        yield f"The settings and tokens are valid. Tenants: {len(site.access.models) - 1}."
        for budget, line in spending(each for each in budgets if has_ledger(each.budget)):
            if line["spent"] is None:
                yield _missing(f"The ledger of {budget.name}", Path(str(budget.store)))
            else:
                yield f"The ledger of {budget.name} can be read: {budget.store}"
        if (cache := site.client.find(Cache)) and hasattr(cache.store, "get"):
            yield from _check_cache(settings["cache"], cache.store)
        if records := settings.get("records"):
            yield _check_records({"store": records} if isinstance(records, str) else records)
    finally:
        asyncio.run(site.client.aclose())


def _location(section: Mapping[str, Any]) -> str:
    if not (location := section.get("store") or os.environ.get(section["store_env"], "").strip()):
        raise ValueError("store_env names an environment variable that is not set")
    return str(location).removeprefix("sqlite:///")


def _missing(what: str, path: Path) -> str:
    folder = next(each for each in path.absolute().parents if each.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise ValueError(f"{what} is missing, and cannot be made in {folder}")
    return f"{what} is missing, and will be made when it is first used: {path}"


def _check_cache(section: Mapping[str, Any], store: Any) -> Iterator[str]:
    if "://" not in (location := _location(section)) and not os.path.exists(location):
        yield _missing("The cache", Path(location))
        return
    try:
        store.get("minos:check")
    except Exception as error:  # its message may hold the URL
        raise ValueError(f"the cache cannot be read ({type(error).__name__})") from None
    yield "The cache can be read."


def _check_records(section: Mapping[str, Any]) -> str:
    if "://" not in (location := _location(section)) and not os.path.exists(location):
        return _missing("The file of records", Path(location))
    try:
        minos_data.Records(location, create=False).close()
    except ValueError as error:
        if not str(error).endswith("holds no records"):
            raise
    return "The records can be opened."
