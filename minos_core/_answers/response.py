"""The answers to one call, and what the provider said about them."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, NoReturn, TypeAlias, TypeVar, overload

from msgspec import Struct, structs

from minos_core._answers.checking import BadAnswer, check_given, probability_of_tag
from minos_core._errors import DecisionError, Failure, InvalidResponseError
from minos_core._questions.kinds import KINDS, Answer, answer_shape
from minos_core._questions.question import Question
from minos_core._questions.question_set import QuestionsClass, QuestionSet
from minos_core._questions.tag_nouls import TagNoul
from minos_core._support.pydantic import Schema, Serialisable, core_schema
from minos_core._usage import NO_USAGE, Usage

A = TypeVar("A")
Reason: TypeAlias = Literal["first", "fallback", "escalated", "not_escalated"]


class Source(Struct, frozen=True, gc=False):
    """Who answered a question, and why.

    Attributes:
        provider: The provider's name.
        model: The model, as the provider names it.
        reason: `first` for the first provider's answer, `fallback` or `escalated` for another's,
            and `not_escalated` for an unsure answer whose escalation failed.
        cause: The kind of the failure behind `reason`, if there was one.
        method: How a chat model's probabilities were read: `logprobs` or `verbalized`.
        depth: The `pack` of the job, if the answer shared its request with other rows. Otherwise 1.
        part: If the text was split, where the part that decided starts and ends, in characters.
    """

    provider: str
    model: str | None
    reason: Reason = "first"
    cause: str | None = None
    method: str | None = None
    depth: int = 1
    part: tuple[int, int] | None = None

    def __repr__(self) -> str:
        fields = (f"{name}={value!r}" for name, value in _source_fields(self).items())
        return f"Source({', '.join(fields)})"


class Origin(Struct, frozen=True, gc=False, array_like=True):
    """All of a response but its answers. The order of fields is part of the cache's format."""

    provider: str
    model: str | None = None
    usage: Usage = NO_USAGE
    id: str | None = None
    request_id: str | None = None
    upstream_provider: str | None = None
    sources: tuple[Source, ...] = ()
    is_cached: bool = False


class DecisionResponse(Mapping[str, Any], Serialisable):
    """The checked answers to a call: a read-only mapping, indexed by name or by question.

    The constructor is for providers and stages. Its keywords set the properties of the same names,
    and `provider` is the name that `sources` reports.

    Args:
        questions: A `QuestionSet` or a `Questions` class.
        answers: For each question's name, an answer object or a shorthand. A noul takes a
            probability or a bool. A choice or a score takes an option, or a mapping from option to
            probability. Tags take such a mapping too, or a list of those that apply.

    Raises:
        InvalidResponseError: An answer is missing, or does not fit its question.
    """

    __slots__ = ("_answers", "_origin", "_questions")
    _questions: QuestionSet
    _answers: tuple[Answer, ...]
    _origin: Origin

    def __init__(
        self,
        questions: QuestionSet | type[QuestionsClass],
        answers: Mapping[str, Any],
        *,
        provider: str = "unknown",
        model: str | None = None,
        usage: Usage = NO_USAGE,
        id: str | None = None,
        request_id: str | None = None,
        upstream_provider: str | None = None,
        is_cached: bool = False,
    ) -> None:
        self._questions = QuestionSet.of(questions)
        checked, failures = [], []
        for name, question in self._questions.items():
            try:
                if name in answers:
                    given = answers[name]
                elif isinstance(question, TagNoul) and question.owner in answers:
                    given = probability_of_tag(question.tags, question.tag, answers[question.owner])
                else:
                    raise BadAnswer("the answer is missing")
                checked.append(check_given(question, given))
            except BadAnswer as fault:
                failures.append(Failure("invalid_answer", name, str(fault)))
        if failures:
            raise InvalidResponseError(failures=failures, usage=usage, request_id=request_id)
        self._answers = tuple(checked)
        self._origin = Origin(
            provider, model, usage, id, request_id, upstream_provider, (), is_cached
        )

    @property
    def model(self) -> str | None:
        """The model that answered, as the provider names it."""
        return self._origin.model

    @property
    def usage(self) -> Usage:
        """The tokens and the cost, as far as they are known."""
        return self._origin.usage

    @property
    def id(self) -> str | None:
        """The provider's id for the answer."""
        return self._origin.id

    @property
    def request_id(self) -> str | None:
        """The id to quote to the provider's support."""
        return self._origin.request_id

    @property
    def upstream_provider(self) -> str | None:
        """Where a router such as OpenRouter sent the request."""
        return self._origin.upstream_provider

    @property
    def is_cached(self) -> bool:
        """Whether another call paid for these answers."""
        return self._origin.is_cached

    @property
    def depth(self) -> int:
        """The greatest `Source.depth` of its answers: 1 unless one came from a pack."""
        return depth_of(self._origin)

    @property
    def sources(self) -> Mapping[str, Source]:
        """For each question, which provider answered and why."""
        origin = self._origin
        if origin.sources:
            return dict(zip(self, origin.sources, strict=True))
        return dict.fromkeys(self, Source(origin.provider, origin.model))

    def replace(
        self,
        *,
        answers: Mapping[str, Any] | None = None,
        sources: Mapping[str, Source] | None = None,
        usage: Usage | None = None,
        provider: str | None = None,
        is_cached: bool | None = None,
    ) -> "DecisionResponse":
        """A copy with other values, for a stage. `answers` and `sources` may name only some.

        Raises:
            InvalidResponseError: An answer does not fit its question.
            KeyError: A name is not one of the questions.
        """
        for name in (*(answers or ()), *(sources or ())):
            self._questions._position(name)
        changes = {"usage": usage, "provider": provider, "is_cached": is_cached}
        origin = structs.replace(
            self._origin, **{k: v for k, v in changes.items() if v is not None}
        )
        if sources:
            origin = structs.replace(origin, sources=tuple({**self.sources, **sources}.values()))
        checked = DecisionResponse(self._questions, {**self, **answers}) if answers else self
        return assemble(self._questions, checked._answers, origin)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, handler: object) -> Schema:
        answer = {"type": "union", "choices": [answer_shape(kind) for kind in KINDS]}
        shape = {"type": "dict", "keys_schema": {"type": "str"}, "values_schema": answer}
        return core_schema(cls, shape, _cannot_be_read)

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data: the `answers` by name, with the model, usage, ids and sources."""
        return {
            "answers": {name: answer.to_dict() for name, answer in self.items()},
            "model": self.model,
            "usage": structs.asdict(self.usage),
            "id": self.id,
            "request_id": self.request_id,
            "upstream_provider": self.upstream_provider,
            "is_cached": self.is_cached,
            "sources": {name: _source_fields(source) for name, source in self.sources.items()},
        }

    @overload
    def __getitem__(self, key: str) -> Any: ...
    @overload
    def __getitem__(self, key: Question[A]) -> A: ...
    def __getitem__(self, key: object) -> Any:
        return self._answers[self._questions._position(key)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._questions)

    def __len__(self) -> int:
        return len(self._answers)

    def __eq__(self, other: object) -> bool:
        """Equal answers make equal responses, whichever call brought them."""
        if not isinstance(other, DecisionResponse):
            return NotImplemented
        return self._questions._names == other._questions._names and self._answers == other._answers

    def __hash__(self) -> int:
        return hash(self._answers)

    def __reduce__(self) -> tuple[Any, ...]:
        return assemble, (self._questions, self._answers, self._origin)

    def __repr__(self) -> str:
        return f"DecisionResponse({dict(self)!r}, model={self.model!r})"


def sources_of(response: DecisionResponse) -> tuple[Source, ...]:
    """Like `sources`, but quicker. One may stand for all the questions."""
    origin = response._origin
    return origin.sources or (Source(origin.provider, origin.model),)


def depth_of(origin: Origin) -> int:
    depth = 1
    for source in origin.sources:
        if source.depth > depth:
            depth = source.depth
    return depth


def _source_fields(source: Source) -> dict[str, Any]:
    defaults = {"method": None, "depth": 1, "part": None}
    return {
        k: v for k, v in structs.asdict(source).items() if k not in defaults or v != defaults[k]
    }


def _cannot_be_read(data: object) -> NoReturn:
    raise ValueError("a DecisionResponse cannot be read back without its questions; use a class")


Outcome: TypeAlias = DecisionResponse | DecisionError


def assemble(
    questions: QuestionSet, answers: tuple[Answer, ...], origin: Origin
) -> DecisionResponse:
    """A response from answers that have been checked already."""
    response = object.__new__(DecisionResponse)
    response._questions = questions
    response._answers = answers
    response._origin = origin
    return response
