"""Lets pydantic and FastAPI use Minos's results. Schemas are dicts, so pydantic is not imported."""

import sys
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

Schema = dict[str, Any]
NUMBER: Schema = {"type": "float"}


def record(fields: Mapping[str, Schema]) -> Schema:
    described = {name: {"type": "typed-dict-field", "schema": s} for name, s in fields.items()}
    return {"type": "typed-dict", "fields": described}


def one_of(*values: object) -> Schema:
    return {"type": "literal", "expected": list(values)}


def core_schema(kind: type, shape: Schema, read: Callable[[Any], object]) -> Schema:
    """A schema that accepts an instance of `kind`, or data of `shape`, which it passes to `read`.

    It serialises as data of `shape`.
    """
    function = {"type": "no-info", "function": read}
    parsed = {"type": "function-after", "function": function, "schema": shape}
    either = [{"type": "is-instance", "cls": kind}, parsed]
    return {
        "type": "json-or-python",
        "json_schema": parsed,
        "python_schema": {"type": "union", "choices": either, "mode": "left_to_right"},
        "serialization": {"type": "function-plain", "function": _as_json, "return_schema": shape},
    }


class Serialisable:
    """A base for results. FastAPI's encoder calls `dict()` on them.

    So that must give JSON data, or more `Serialisable` values.
    """

    __slots__ = ()

    @property
    def __pydantic_serializer__(self) -> Any:
        """How pydantic writes it where the declared type is `Any`."""
        if "pydantic_core" not in sys.modules:
            raise AttributeError("pydantic is not in use")
        return _serializer()


@cache
def _serializer() -> Any:
    plain = {"type": "function-plain", "function": _as_json}
    return sys.modules["pydantic_core"].SchemaSerializer({"type": "any", "serialization": plain})


def _as_json(value: Any) -> Any:
    if not isinstance(value, Serialisable):
        return value  # as a member of a union, this is offered the other members' values too
    members: Any = value
    return {name: _as_json(member) for name, member in dict(members).items()}
