"""Decodes a model listing: `models` by name, or `data` by id."""

from datetime import date
from typing import Any

from msgspec import Struct

from minos_core._flow.effects import HttpResponse
from minos_core._providers.base import Model
from minos_core._providers.replies import decode_or_none, json_body


class _Entry(Struct):
    id: str | None = None
    name: str | None = None
    description: Any = None
    release_date: Any = None


class _Listing(Struct):
    models: list[_Entry] | None = None
    data: list[_Entry] | None = None


def read_listing(reply: HttpResponse) -> list[Model] | None:
    listing = decode_or_none(json_body(reply), _Listing) or _Listing()
    entries = listing.data if listing.models is None else listing.models
    if entries is None or not all(entry.id or entry.name for entry in entries):
        return None
    return [
        Model(
            str(entry.id or entry.name),
            entry.description if isinstance(entry.description, str) else None,
            _day(entry.release_date),
        )
        for entry in entries
    ]


def _day(text: object) -> date | None:
    try:
        # TypeSafe declares a date and sends a timestamp.
        return date.fromisoformat(str(text)[:10])
    except ValueError:
        return None
