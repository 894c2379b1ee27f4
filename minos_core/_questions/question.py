"""The kinds of question."""

import copy
from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any, Generic, Literal, Self, TypeAlias, TypeVar, overload

from minos_core._questions.content import Content, Findings, read_content
from minos_core._questions.kinds import Box, Choice, Noul, Score, Tags
from minos_core._questions.options import NO_OPTIONS, Options, read_levels, read_options, read_tags

Kind: TypeAlias = Literal["noul", "choice", "score", "box", "tags"]
A_co = TypeVar("A_co", covariant=True)
K = TypeVar("K", bound=str | Enum)
E = TypeVar("E", bound=Enum)


class Question(Generic[A_co]):
    """One question, typed by its answer. Make it with `noul`, `choice`, `score` or the like.

    A faulty question does not raise. Its set does, so that all the faults are reported together.
    """

    __slots__ = ("_findings", "_kind", "_name", "_options", "_wire")

    def __init__(
        self,
        kind: Kind,
        instructions: object,
        criteria: object,
        options: Options,
        name: str | None,
        findings: Findings,
    ) -> None:
        self._kind: Kind = kind
        self._name = name
        self._options = options
        self._findings = findings
        self._wire: dict[str, Any] = {"type": kind}
        if instructions is not None:
            self._wire["instructions"] = read_content(instructions, "instructions", findings)
        if criteria:
            self._wire["criteria"] = criteria

    @property
    def kind(self) -> Kind:
        """`noul`, `choice`, `score`, `tags` or `box`."""
        return self._kind

    @property
    def options(self) -> tuple[Any, ...]:
        """The options, levels or tags, in declared order."""
        return self._options.values

    @property
    def instructions(self) -> Any:
        """What is asked, as plain JSON data, or None."""
        return copy.deepcopy(self._wire.get("instructions"))

    @property
    def criteria(self) -> dict[str, Any]:
        """Each outcome's description, as plain JSON data or None, by its name on the wire.

        A choice has its options' keys and a score "0", "1" and so on, in the order of `options`.
        A noul has "true" and "false". A box has none.
        """
        if self._kind == "noul":
            described = {"true": None, "false": None, **self._wire.get("criteria", {})}
        else:
            described = dict(zip(self._options.keys, self._options.descriptions, strict=True))
        return copy.deepcopy(described)

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type) -> A_co: ...
    def __get__(self, instance: Any, owner: type) -> Any:
        return self if instance is None else instance.response[self]

    def __repr__(self) -> str:
        return f"{self._kind}({self._wire.get('instructions')!r})"


def noul(
    instructions: Content | None = None,
    *,
    true: Content | None = None,
    false: Content | None = None,
    name: str | None = None,
) -> Question[Noul]:
    """A yes/no question. Its answer is a `Noul`.

    A faulty question raises `InvalidQuestionsError` when its set is made, not here.

    Args:
        instructions: What is asked, as text or JSON data. Optional if a side is described.
        true: A description of yes.
        false: A description of no.
        name: Its name in requests and responses. By default, its attribute or key in the set.
    """
    findings: Findings = []
    sides = {
        side: read_content(text, f"the {side} side", findings)
        for side, text in (("true", true), ("false", false))
        if text is not None
    }
    if instructions is None and not sides:
        findings.append(("MIN110", "a noul needs instructions or a described side"))
    return Question("noul", instructions, sides, NO_OPTIONS, name, findings)


def choice(
    instructions: Content | None, options: Iterable[K], *, name: str | None = None
) -> Question[Choice[K]]:
    """A question that picks one option. Its answer is a `Choice`, whose value is the member or key.

    A faulty question raises `InvalidQuestionsError` when its set is made, not here.

    Args:
        instructions: What is asked, as text or JSON data, or None.
        options: An Enum, a mapping from key to description, or a list of keys.
        name: Its name in requests and responses. By default, its attribute or key in the set.
    """
    findings: Findings = []
    table = read_options(options, findings)
    criteria = dict(zip(table.keys, table.descriptions, strict=True))
    return Question("choice", instructions, criteria, table, name, findings)


@overload
def score(  # type: ignore[overload-overlap]
    instructions: Content | None, levels: Mapping[K, Content | None], *, name: str | None = None
) -> Question[Score[K]]: ...
@overload
def score(
    instructions: Content | None, levels: Iterable[E], *, name: str | None = None
) -> Question[Score[E]]: ...
@overload
def score(
    instructions: Content | None, levels: Iterable[Content], *, name: str | None = None
) -> Question[Score[int]]: ...
def score(
    instructions: Content | None, levels: Iterable[Any], *, name: str | None = None
) -> Question[Score[Any]]:
    """A question that rates on ordered levels. Its answer is a `Score`.

    A faulty question raises `InvalidQuestionsError` when its set is made, not here.

    Args:
        instructions: What is asked, as text or JSON data, or None.
        levels: Lowest first: an Enum, a mapping from key to description, or a list of descriptions.
            The answer's value is then the member, the key or the index.
        name: Its name in requests and responses. By default, its attribute or key in the set.
    """
    findings: Findings = []
    table = read_levels(levels, findings)
    return Question("score", instructions, list(table.descriptions), table, name, findings)


def tags(
    instructions: Content | None, options: Iterable[K], *, name: str | None = None
) -> Question[Tags[K]]:
    """A question to which any number of options may apply. Its answer is a `Tags`.

    Providers and stages see a noul for each tag, named `NAME__KEY`. A faulty question raises
    `InvalidQuestionsError` when its set is made, not here.

    Args:
        instructions: What is asked, as text or JSON data, or None.
        options: As for `choice`. A key may not be `none`, or hold `;`, `,` or `|`.
        name: Its name in responses. By default, its attribute or key in the set.
    """
    findings: Findings = []
    table = read_tags(options, findings)
    criteria = dict(zip(table.keys, table.descriptions, strict=True))
    return Question("tags", instructions, criteria, table, name, findings)


def box(instructions: Content | None, *, name: str | None = None) -> Question[Box]:
    """A question that locates something in an image. Its answer is a `Box`.

    A provider that takes no such questions gives `UnsupportedError`.

    Args:
        instructions: What to locate, as text or JSON data, or None.
        name: Its name in requests and responses. By default, its attribute or key in the set.
    """
    return Question("box", instructions, None, NO_OPTIONS, name, [])
