"""The options of a choice and the levels of a score, however they were declared."""

from collections import Counter
from collections.abc import Iterable, Mapping, Set
from enum import Enum
from itertools import pairwise
from operator import itemgetter
from typing import Any

from msgspec import Struct

from minos_core._questions.content import Criterion, Findings, read_content

MAX_OPTIONS = 255
MAX_LEVELS = 10


class Options(Struct, frozen=True):
    """Options or levels in declared order. `keys` go on the wire; `values` go in answers."""

    keys: tuple[str, ...]
    values: tuple[Any, ...]
    descriptions: tuple[Any, ...]
    by_key: dict[str, int]  # the position of each
    by_value: dict[Any, int]
    in_order: Any  # an itemgetter of all the keys, or None if there are fewer than two


def _options(keys: Iterable[str], values: Iterable[Any], descriptions: Iterable[Any]) -> Options:
    keys, values = tuple(keys), tuple(values)
    by_key = {key: position for position, key in enumerate(keys)}
    by_value = {value: position for position, value in enumerate(values)}
    in_order = itemgetter(*keys) if len(keys) > 1 else None
    return Options(keys, values, tuple(descriptions), by_key, by_value, in_order)


NO_OPTIONS = _options((), (), ())


def key_of(value: Any) -> Any:
    """An answer's value as plain data.

    An Enum member gives its key: its value if it is a string, as in a `StrEnum`, and otherwise its
    name in lower case. Anything else keeps its value.
    """
    if type(value) is str:
        return value
    if isinstance(value, Enum):
        return value.value if isinstance(value, str) else str(value.name).lower()
    return str.__str__(value) if isinstance(value, str) else value


def read_options(declared: object, findings: Findings) -> Options:
    if isinstance(declared, Set) and not _keeps_order(declared):
        declared = sorted(declared, key=lambda option: str(key_of(option)))
    entries = _entries(declared, findings)
    if entries is None:
        return NO_OPTIONS
    if not entries:
        findings.append(("MIN001", "a choice needs at least one option"))
    elif len(entries) > MAX_OPTIONS:
        problem = f"{len(entries)} options; providers take {MAX_OPTIONS} without the Rounds stage"
        findings.append(("MIN005", problem))
    keys = _keys(entries, findings)
    if keys is None:
        return NO_OPTIONS
    descriptions = [
        read_content(description, f"the description of {key!r}", findings)
        for key, (_, description) in zip(keys, entries, strict=True)
    ]
    return _options(keys, [value for value, _ in entries], descriptions)


def read_tags(declared: object, findings: Findings) -> Options:
    """Tags share one cell of a table, and are read from it in any letter case."""
    found: Findings = []
    tags = read_options(declared, found)
    findings += [each for each in found if each[0] != "MIN005"]  # there is no most
    spellings = [" ".join(key.replace("_", " ").casefold().split()) for key in tags.keys]
    uses = Counter(spellings)
    for key, spelling in zip(tags.keys, spellings, strict=True):
        if spelling == "none" or uses[spelling] > 1 or key[:1] == "[" or set(key) & set(";,|"):
            findings.append(("MIN106", f"the tag {key!r} would be ambiguous in a table's cell"))
    return tags


def read_levels(declared: object, findings: Findings) -> Options:
    if isinstance(declared, Set) and not _keeps_order(declared):
        findings.append(("MIN102", "levels need an order, and a set has none"))
        return NO_OPTIONS
    entries = _entries(declared, findings)
    if entries is None:
        return NO_OPTIONS
    if not entries:
        findings.append(("MIN002", "a score needs at least one level"))
    elif not 2 <= len(entries) <= MAX_LEVELS:
        findings.append(("MIN005", f"{len(entries)} levels; providers take 2 to {MAX_LEVELS}"))
    values = [value for value, _ in entries]
    if isinstance(declared, Mapping) or any(isinstance(value, Enum) for value in values):
        names = _keys(entries, findings)
        if names is None:
            return NO_OPTIONS
        _require_ascending(values, findings)
        texts = [n if text is None else text for n, (_, text) in zip(names, entries, strict=True)]
    else:
        texts, values = values, list(range(len(values)))
    descriptions = []
    for index, text in enumerate(texts):
        if text is None:
            findings.append(("MIN104", f"level {index} has no description"))
        descriptions.append(read_content(text, f"level {index}", findings))
    return _options(map(str, range(len(values))), values, descriptions)


def _keeps_order(declared: object) -> bool:
    return isinstance(declared, type({}.keys()))


def _entries(declared: object, findings: Findings) -> list[tuple[Any, Any]] | None:
    """Each option with its description, or None if `declared` is no collection."""
    if isinstance(declared, str | bytes) or not isinstance(declared, Iterable):
        found = type(declared).__name__
        findings.append(("MIN102", f"expected an Enum, a mapping or a list, not a bare {found}"))
        return None
    if isinstance(declared, Mapping):
        return [
            (value, _own_description(value) if text is None else text)
            for value, text in declared.items()
        ]
    if isinstance(declared, type) and issubclass(declared, Enum):
        findings.extend(
            ("MIN106", f"{name} is an alias of {member.name}, because their values are equal")
            for name, member in declared.__members__.items()
            if name != member.name
        )
    return [(value, _own_description(value)) for value in declared]


def _own_description(value: object) -> object:
    """An Enum member's value describes it, unless that value is its key, as in a `StrEnum`."""
    is_plain_member = isinstance(value, Enum) and not isinstance(value, str)
    if is_plain_member and isinstance(text := getattr(value, "value", None), str | Criterion):
        return text
    return None


def _keys(entries: list[tuple[Any, Any]], findings: Findings) -> list[str] | None:
    wrong_types = [value for value, _ in entries if not isinstance(value, str | Enum)]
    if wrong_types:
        findings.append(("MIN102", f"{wrong_types[0]!r} is neither a string nor an Enum member"))
        return None
    keys: list[str] = [key_of(value) for value, _ in entries]
    for key in keys:
        check_key(key, "an option's key", findings)
    if len(set(keys)) < len(keys):
        findings.extend(
            ("MIN106", f"the key {key!r} is used {uses} times")
            for key, uses in Counter(keys).items()
            if uses > 1
        )
    return keys


def check_key(key: str, what: str, findings: Findings) -> None:
    if not key.strip():
        findings.append(("MIN106", f"{what} is empty"))
    elif not key.isascii():
        read_content(key, what, findings)


def _require_ascending(levels: list[Any], findings: Findings) -> None:
    numbers = [
        level.value
        for level in levels
        if isinstance(level, Enum) and isinstance(level.value, int | float)
    ]
    if any(low >= high for low, high in pairwise(numbers)):
        findings.append(("MIN103", f"levels go lowest first, but their values are {numbers}"))
