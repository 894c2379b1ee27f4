"""The answer to each kind of question."""

import warnings
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from functools import partial
from typing import Any, Generic, TypeAlias, TypeVar, get_args

from msgspec import Struct

from minos_core._pydantic import NUMBER, Schema, Serialisable, core_schema, one_of, record
from minos_core._questions.options import Options, key_of

T = TypeVar("T")


class Probabilities(Mapping[T, float]):
    """A read-only view in declared order. It is empty if the provider sent no distribution."""

    __slots__ = ("_options", "_values")

    def __init__(self, options: Options, values: tuple[float, ...]) -> None:
        self._options = options
        self._values = values

    def __getitem__(self, option: T) -> float:
        if not self._values:
            raise KeyError(option)
        return self._values[self._options.by_value[option]]

    def __iter__(self) -> Iterator[T]:
        return iter(self._options.values if self._values else ())

    def __len__(self) -> int:
        return len(self._values)

    def __hash__(self) -> int:
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return Probabilities, (self._options, self._values)

    def __repr__(self) -> str:
        return "{" + ", ".join(f"{_show(option)}: {p}" for option, p in self.items()) + "}"


def _show(option: object) -> str:
    name = getattr(option, "name", None)
    return repr(option) if name is None else f"{type(option).__name__}.{name}"


class _Answer(Serialisable):
    __slots__ = ()

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data."""

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return iter(self.to_dict().items())

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: object) -> Schema:
        declared = next(iter(get_args(source)), None)
        options = tuple(declared) if isinstance(declared, type(Enum)) else ()
        kind = next(kind for kind, answer in KINDS.items() if issubclass(cls, answer))
        return core_schema(cls, answer_shape(kind, options), partial(read_answer, options))


def _reaches(certainty: float | None, threshold: float) -> bool:
    if not threshold <= 1:
        problem = f"if_sure({threshold!r}) is always None: a certainty is from 0 to 1, such as 0.7"
        warnings.warn(problem, stacklevel=3)
    return certainty is not None and certainty >= threshold


class Noul(Struct, _Answer, frozen=True, gc=False):
    """Yes or no. `probability` is that of yes."""

    probability: float

    @property
    def value(self) -> bool:
        return self.probability >= 0.5

    @property
    def certainty(self) -> float:
        # Rounded, or 1 - 0.07 would miss a threshold of 0.93.
        return max(self.probability, round(1 - self.probability, 15))

    def __bool__(self) -> bool:
        return self.value

    def if_sure(self, threshold: float) -> bool | None:
        """The value if `certainty` reaches `threshold`, else None."""
        return self.value if _reaches(self.certainty, threshold) else None

    def to_dict(self) -> dict[str, Any]:
        return {
            "type": "noul",
            "value": self.value,
            "certainty": self.certainty,
            "probability": self.probability,
        }


class _Pick(Struct, _Answer, Generic[T], frozen=True, gc=False):
    value: T
    confidence: float
    probabilities: Mapping[T, float]

    @property
    def certainty(self) -> float:
        return self.confidence

    def if_sure(self, threshold: float) -> T | None:
        """The value if `certainty` reaches `threshold`, else None."""
        return self.value if _reaches(self.confidence, threshold) else None

    def to_dict(self) -> dict[str, Any]:
        return {
            "type": type(self).__name__.lower(),
            "value": key_of(self.value),
            "certainty": self.confidence,
            "confidence": self.confidence,
            "probabilities": {str(key_of(k)): p for k, p in self.probabilities.items()},
        }

    def __repr__(self) -> str:
        rest = (f"{name}={getattr(self, name)!r}" for name in self.__struct_fields__[1:])
        return f"{type(self).__name__}(value={_show(self.value)}, {', '.join(rest)})"


class Choice(_Pick[T], frozen=True, gc=False):
    """One option. `value` is the provider's own pick."""


class Score(_Pick[T], frozen=True, gc=False):
    """A level. `value` is the likeliest, the lower on a tie; `expected` is the zero-based mean."""

    expected: float

    @property
    def normalized(self) -> float:
        """`expected` on a scale from 0 to 1."""
        spread = self.probabilities
        levels = len(spread._options.keys if isinstance(spread, Probabilities) else spread)
        return min(1.0, self.expected / (levels - 1)) if levels > 1 else 0.0

    def to_dict(self) -> dict[str, Any]:
        return {**super().to_dict(), "expected": self.expected, "normalized": self.normalized}


class Box(Struct, _Answer, frozen=True, gc=False):
    """A region, in fractions of the image from its top left. `confidence` may be unreported."""

    top: float
    bottom: float
    left: float
    right: float
    confidence: float | None = None

    @property
    def value(self) -> tuple[float, float, float, float]:
        """Top, bottom, left and right."""
        return self.top, self.bottom, self.left, self.right

    @property
    def certainty(self) -> float | None:
        return self.confidence

    def if_sure(self, threshold: float) -> tuple[float, float, float, float] | None:
        """The value if `certainty` is known and reaches `threshold`, else None."""
        return self.value if _reaches(self.confidence, threshold) else None

    def to_dict(self) -> dict[str, Any]:
        sides = dict(zip(("top", "bottom", "left", "right"), self.value, strict=True))
        sure = self.confidence
        return {"type": "box", "value": sides, "certainty": sure, "confidence": sure}


Answer: TypeAlias = Noul | Choice[Any] | Score[Any] | Box
KINDS: dict[str, type] = {"noul": Noul, "choice": Choice, "score": Score, "box": Box}


def answer_shape(kind: str, options: Sequence[Any] = ()) -> Schema:
    """What `to_dict` gives for an answer of `kind`, as pydantic describes data."""
    sure = NUMBER
    if kind == "noul":
        value, more = {"type": "bool"}, {"probability": NUMBER}
    elif kind == "box":
        sure = {"type": "nullable", "schema": NUMBER}
        value = record(dict.fromkeys(("top", "bottom", "left", "right"), NUMBER))
        more = {"confidence": sure}
    else:
        any_option: Schema = {"type": "union", "choices": [{"type": "str"}, {"type": "int"}]}
        value = one_of(*map(key_of, options)) if options else any_option
        spread = {"type": "dict", "keys_schema": {"type": "str"}, "values_schema": NUMBER}
        more = {"confidence": NUMBER, "probabilities": spread}
        if kind == "score":
            more |= {"expected": NUMBER, "normalized": NUMBER}
    return record({"type": one_of(kind), "value": value, "certainty": sure, **more})


def read_answer(options: Sequence[Any], data: Mapping[str, Any]) -> Answer:
    """The answer whose `to_dict` gave `data`. Without `options`, values stay plain."""
    if data["type"] == "noul":
        return Noul(data["probability"])
    if data["type"] == "box":
        return Box(**data["value"], confidence=data["confidence"])
    known = {str(key_of(option)): option for option in options}

    def option(key: object) -> Any:
        return known.get(str(key), key) if known else type(data["value"])(key)

    spread = {option(key): share for key, share in data["probabilities"].items()}
    if data["type"] == "choice":
        return Choice(option(data["value"]), data["confidence"], spread)
    return Score(option(data["value"]), data["confidence"], spread, data["expected"])
