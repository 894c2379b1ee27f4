"""Settings are checked when they are given and cannot change afterwards."""

import math
from typing import Any, ClassVar

from msgspec import Struct

DEFAULT_MAX_RESPONSE_BYTES = 16 * 1024 * 1024
YEAR = 365 * 24 * 3600.0


class Frozen:
    """Lets the settings that a class names with `fixed=` be set only once.

    Other attributes are free, so a user's subclass may keep a counter.
    """

    _fixed: ClassVar[frozenset[str]] = frozenset()

    def __init_subclass__(cls, fixed: str = "", **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._fixed = cls._fixed.union(fixed.split())

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._fixed and name in self.__dict__:
            raise AttributeError(f"{type(self).__name__}.{name} cannot change; make a new one")
        object.__setattr__(self, name, value)


def positive(name: str, value: float, most: float = YEAR) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value <= most:
        raise ValueError(f"{name} must be a number above 0 and at most {most:,.0f}, not {value!r}")
    return float(value)


def whole(name: str, value: int, least: int = 1, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        span = f"{least} or more" if most == math.inf else f"from {least} to {most}"
        raise ValueError(f"{name} must be a whole number, {span}, not {value!r}")
    return value


class Limits(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Bounds on what a client accepts and opens.

    Attributes:
        max_response_bytes: The largest reply, after decompression. A larger one is an
            `InvalidResponseError`.
        max_depth: The deepest nesting of a state, up to 250. A deeper one is a `ValidationError`.
        max_connections: The most requests open at once per endpoint. Others wait their turn.

    Raises:
        ValueError: A value is not a whole number in its range.
    """

    max_response_bytes: int = DEFAULT_MAX_RESPONSE_BYTES
    max_depth: int = 60
    max_connections: int = 100

    def __post_init__(self) -> None:
        whole("max_response_bytes", self.max_response_bytes)
        whole("max_depth", self.max_depth, most=250)
        whole("max_connections", self.max_connections)
