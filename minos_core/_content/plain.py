"""Turns users' values into JSON that is the same in every process, or says where it cannot."""

import copy
import dataclasses
import math
from collections import deque
from collections.abc import Mapping, Set
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from os import PathLike
from typing import Any
from uuid import UUID

import msgspec

from minos_core._errors import ValidationError

encode = msgspec.json.Encoder().encode
_check_json = msgspec.json.Decoder(msgspec.Raw).decode
_PATH_STEPS_SHOWN = 8


class NotJson(Exception):
    """A value that JSON cannot hold. The path to it is collected on the way up."""

    def __init__(self, problem: str, *, too_deep: bool = False) -> None:
        self.problem = problem
        self.too_deep = too_deep
        self.path: list[object] = []

    def describe(self, root: str) -> str:
        steps = [f"[{step!r}]" for step in reversed(self.path)]
        more = "..." if len(steps) > _PATH_STEPS_SHOWN else ""
        return f"{root}{''.join(steps[:_PATH_STEPS_SHOWN])}{more} {self.problem}"


def encode_state(state: object, max_depth: int) -> bytes | ValidationError:
    """The state as JSON: a string, an object or an array."""
    if type(state) is str and state.isascii():
        return encode(state)
    try:
        encoded = encode(to_plain(state, max_depth))
    except NotJson as fault:
        return ValidationError(fault.describe("state"), code="invalid_state")
    if encoded[0] not in b'"{[':
        found = "None" if state is None else type(state).__name__
        return ValidationError(
            f"state must be text, an object or an array, not {found}", code="invalid_state"
        )
    return encoded


def to_plain(value: Any, depth: int) -> Any:
    """A copy of `value` that msgspec encodes faithfully, nested at most `depth` deep.

    Without this, msgspec would write NaN as null, bytes as base64 and sets in hash order.
    """
    kind = type(value)
    if kind is str:
        if not value.isascii():
            _require_unicode(value)
        return value
    if value is None or kind is int or kind is bool:
        return value
    if kind is float:
        if not math.isfinite(value):
            raise NotJson(f"is {value}, which JSON cannot hold")
        return value
    if kind is dict or kind is list or kind is tuple:
        return _container(value, depth)
    return _convert(value, depth)


def _require_unicode(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        position = error.start
    else:
        return
    raise NotJson(f"has half a surrogate pair at character {position}")


def _container(value: Any, depth: int) -> Any:
    if depth == 0:
        raise NotJson("is nested too deeply, or contains itself (a cycle)", too_deep=True)
    is_object = isinstance(value, dict)
    members: dict[str, Any] = {}
    items: list[Any] = []
    for step, item in value.items() if is_object else enumerate(value):
        try:
            if is_object:
                members[_key(step)] = to_plain(item, depth - 1)
            else:
                items.append(to_plain(item, depth - 1))
        except NotJson as fault:
            fault.path.append(step)
            raise
    if is_object and len(members) != len(value):
        raise NotJson("has two keys that become equal when converted to text")
    return members if is_object else items


def _key(key: object) -> str:
    plain = to_plain(key, 1)
    if isinstance(plain, list | dict | msgspec.Struct | msgspec.Raw):
        raise NotJson("has a key that is not text or a number")
    return plain if isinstance(plain, str) else encode(plain).decode()


def _convert(value: Any, depth: int) -> Any:
    if isinstance(value, msgspec.Raw):
        try:
            return _check_json(value)
        except (msgspec.DecodeError, RecursionError):
            raise NotJson("is a msgspec.Raw that does not hold JSON") from None
    if isinstance(value, msgspec.Struct):
        # A copy keeps the type's own renaming, tag and omitted defaults.
        duplicate = copy.copy(value)
        fields = {k: v for k, v in msgspec.structs.asdict(value).items() if v is not msgspec.UNSET}
        for name, item in _container(fields, depth).items():
            msgspec.structs.force_setattr(duplicate, name, item)
        return duplicate
    if isinstance(value, Set):
        return sorted(_container(value, depth), key=encode)
    return to_plain(_simplify(value), depth)


def _simplify(value: Any) -> Any:
    """Convert a richer type one step towards the built-in JSON types."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bytes | bytearray | memoryview):
        raise NotJson("is bytes; decode it, or wrap bytes that are JSON in msgspec.Raw")
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple | deque | range):
        return list(value)
    if isinstance(value, Decimal) and not value.is_finite():
        raise NotJson(f"is {value}, which JSON cannot hold")
    if isinstance(value, date | time | timedelta | UUID | Decimal):
        return _as_text(value)
    if isinstance(value, PathLike):
        return value.__fspath__()
    return _unpack_object(value)


def _as_text(value: Any) -> Any:
    if value != value:  # pandas' NaT
        raise NotJson("is a missing time")
    if isinstance(value, datetime):
        value = datetime.combine(value.date(), value.timetz())
    elif isinstance(value, timedelta):
        value = timedelta(value.days, value.seconds, value.microseconds)
    return msgspec.to_builtins(value, enc_hook=str)


def _unpack_object(value: Any) -> Any:
    kind = type(value)
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
    if hasattr(kind, "model_dump"):
        return value.model_dump()
    if kind.__module__.startswith(("pydantic", "ipaddress")):  # URLs, addresses, masked secrets
        return str(value)
    if kind.__module__ == "numpy" and hasattr(value, "dtype"):
        # tolist() would turn a nanosecond time into a bare integer.
        plain = (value.astype("datetime64[us]") if value.dtype.char == "M" else value).tolist()
        return float(value) if type(plain) is kind else plain
    raise NotJson(f"is of type {kind.__name__}, which has no JSON form")
