"""The answer to each kind of question."""

import warnings
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar, get_args

from msgspec import Struct, structs

from minos_core._questions.options import Options, key_of
from minos_core._support.pydantic import NUMBER, Schema, Serialisable, core_schema, one_of, record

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


def mistaken_cutoff(threshold: float) -> str | None:
    """Why a threshold cannot be meant for a noul, or None if it can."""
    if not 0 < threshold < 0.5:
        return None
    return (
        f"a yes/no answer's certainty is never under 0.5, so the threshold {threshold:g} would do "
        "nothing. Certainty is how sure an answer is, whether yes or no. If this number is a "
        "cut-off for recall or precision, compare it with the probability of yes"
    )


def _compares_by_value(cls: type[T]) -> type[T]:
    """Makes `ticket.team == Team.BILLING` mean what it seems to, in a set or a dict too."""

    def equals(self: Any, other: object) -> bool:
        if type(other) is type(self):
            return structs.astuple(self) == structs.astuple(other)  # type: ignore[arg-type]
        return not isinstance(other, _Answer) and bool(self.value == other)

    methods = {
        "__eq__": equals,
        "__ne__": lambda self, other: not equals(self, other),
        "__hash__": lambda self: hash(self.value),
    }
    for name, method in methods.items():
        setattr(cls, name, method)
    return cls


def _reaches(certainty: float | None, threshold: float) -> bool:
    if not threshold <= 1:
        problem = f"if_sure({threshold!r}) is always None: a certainty is from 0 to 1, such as 0.7"
        warnings.warn(problem, stacklevel=3)
    return certainty is not None and certainty >= threshold


@_compares_by_value
class Noul(Struct, _Answer, frozen=True, gc=False):
    """The answer to a yes/no question. Its truth value is `value`.

    Attributes:
        probability: The probability of yes.
    """

    probability: float

    @property
    def value(self) -> bool:
        """Whether the probability of yes is at least 0.5."""
        return self.probability >= 0.5

    @property
    def certainty(self) -> float:
        """The probability of `value`, from 0.5 to 1."""
        # Rounded, or 1 - 0.07 would miss a threshold of 0.93.
        return max(self.probability, round(1 - self.probability, 15))

    def __bool__(self) -> bool:
        return self.value

    def if_sure(self, threshold: float) -> bool | None:
        """The value if `certainty` reaches `threshold`, else None."""
        if problem := mistaken_cutoff(threshold):
            warnings.warn(problem, stacklevel=2)
        return self.value if _reaches(self.certainty, threshold) else None

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data: `type`, `value`, `certainty` and `probability`."""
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
        """The same as `confidence`, under the name that every kind of answer has."""
        return self.confidence

    def if_sure(self, threshold: float) -> T | None:
        """The value if `certainty` reaches `threshold`, else None."""
        return self.value if _reaches(self.confidence, threshold) else None

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data: `type`, `value`, `certainty`, `confidence` and `probabilities`."""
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


@_compares_by_value
class Choice(_Pick[T], frozen=True, gc=False):
    """The answer to a choice. It is equal to its `value`.

    Attributes:
        value: The option that the provider picked.
        confidence: From 0 to 1: the provider's own figure, or one derived from `probabilities`.
        probabilities: By option, in declared order. Empty if the provider sent none.
    """


@_compares_by_value
class Score(_Pick[T], frozen=True, gc=False):
    """The answer to a score. It is equal to its `value`.

    Attributes:
        value: The likeliest level, and the lower one on a tie. If there are no probabilities, the
            level nearest to `expected`.
        confidence: From 0 to 1: the provider's own figure, or one derived from `probabilities`.
        probabilities: By level, lowest first. Empty if the provider sent none.
        expected: The mean level, where the lowest is 0.
    """

    expected: float

    @property
    def normalized(self) -> float:
        """`expected` on a scale from 0 to 1."""
        probabilities = self.probabilities
        levels = len(
            probabilities._options.keys
            if isinstance(probabilities, Probabilities)
            else probabilities
        )
        return min(1.0, self.expected / (levels - 1)) if levels > 1 else 0.0

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data: the fields of a choice, with `expected` and `normalized`."""
        return {**super().to_dict(), "expected": self.expected, "normalized": self.normalized}


class Box(Struct, _Answer, frozen=True, gc=False):
    """The answer to a box question: a region of an image.

    Each side is a fraction of the image, measured from its top left. `confidence` is None if the
    provider did not report one.
    """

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
        """The same as `confidence`, under the name that every kind of answer has."""
        return self.confidence

    def if_sure(self, threshold: float) -> tuple[float, float, float, float] | None:
        """The value if `certainty` is known and reaches `threshold`, else None."""
        return self.value if _reaches(self.confidence, threshold) else None

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data: `type`, `value` (the sides by name), `certainty` and `confidence`."""
        sides = dict(zip(("top", "bottom", "left", "right"), self.value, strict=True))
        confidence = self.confidence
        return {"type": "box", "value": sides, "certainty": confidence, "confidence": confidence}


@_compares_by_value
class Tags(Struct, _Answer, Generic[T], frozen=True, gc=False):
    """The answer to a tags question. It can be used as a collection of the tags that apply.

    Attributes:
        probabilities: Each tag's probability of applying, in declared order.
    """

    probabilities: Mapping[T, float]

    @property
    def value(self) -> tuple[T, ...]:
        """The tags whose probability is at least 0.5, in declared order."""
        return tuple(tag for tag, probability in self.probabilities.items() if probability >= 0.5)

    @property
    def certainty(self) -> float:
        """That of the least sure tag, from 0.5 to 1."""
        return min(Noul(probability).certainty for probability in self.probabilities.values())

    def if_sure(self, threshold: float) -> tuple[T, ...] | None:
        """The value if `certainty` reaches `threshold`, else None."""
        return self.value if _reaches(self.certainty, threshold) else None

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data: `type`, `value`, `certainty` and `probabilities`."""
        return {
            "type": "tags",
            "value": list(map(key_of, self.value)),
            "certainty": self.certainty,
            "probabilities": {key_of(tag): p for tag, p in self.probabilities.items()},
        }

    def __contains__(self, tag: T) -> bool:
        return self.probabilities[tag] >= 0.5  # so that a misspelt tag raises

    def __iter__(self) -> Iterator[T]:  # type: ignore[override]
        return iter(self.value)

    def __len__(self) -> int:
        return len(self.value)

    # For `dict(answer)`, which is how FastAPI encodes an unknown object.
    if not TYPE_CHECKING:  # pragma: no branch

        def keys(self):
            return self.to_dict().keys()

        def __getitem__(self, key):
            return self.to_dict()[key]


Answer: TypeAlias = Noul | Choice[Any] | Score[Any] | Box | Tags[Any]
KINDS: dict[str, type] = {"noul": Noul, "choice": Choice, "score": Score, "box": Box, "tags": Tags}


def answer_shape(kind: str, options: Sequence[Any] = ()) -> Schema:
    """What `to_dict` gives for an answer of `kind`, as pydantic describes data."""
    certainty, value = NUMBER, Schema()
    if kind == "noul":
        value, extra_fields = {"type": "bool"}, {"probability": NUMBER}
    elif kind == "box":
        certainty = {"type": "nullable", "schema": NUMBER}
        value = record(dict.fromkeys(("top", "bottom", "left", "right"), NUMBER))
        extra_fields = {"confidence": certainty}
    else:
        any_option: Schema = {"type": "union", "choices": [{"type": "str"}, {"type": "int"}]}
        value = one_of(*map(key_of, options)) if options else any_option
        probabilities = {"type": "dict", "keys_schema": {"type": "str"}, "values_schema": NUMBER}
        extra_fields = {"confidence": NUMBER, "probabilities": probabilities}
        if kind == "tags":
            value = {"type": "list", "items_schema": value}
            del extra_fields["confidence"]
        if kind == "score":
            extra_fields |= {"expected": NUMBER, "normalized": NUMBER}
    return record({"type": one_of(kind), "value": value, "certainty": certainty, **extra_fields})


def read_answer(options: Sequence[Any], data: Mapping[str, Any]) -> Answer:
    """The answer whose `to_dict` gave `data`. Without `options`, values stay plain."""
    if data["type"] == "noul":
        return Noul(data["probability"])
    if data["type"] == "box":
        return Box(**data["value"], confidence=data["confidence"])
    known = {str(key_of(option)): option for option in options}

    if data["type"] == "tags":
        return Tags({known.get(key, key): share for key, share in data["probabilities"].items()})

    def option(key: object) -> Any:
        return known.get(str(key), key) if known else type(data["value"])(key)

    probabilities = {option(key): share for key, share in data["probabilities"].items()}
    if data["type"] == "choice":
        return Choice(option(data["value"]), data["confidence"], probabilities)
    return Score(option(data["value"]), data["confidence"], probabilities, data["expected"])
