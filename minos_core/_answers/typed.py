"""Question sets declared as classes."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self

from msgspec import ValidationError, convert, structs

from minos_core._answers.response import DecisionResponse, Origin, assemble
from minos_core._answers.tags import gather_tags
from minos_core._errors import DecisionError, Failure, InvalidResponseError
from minos_core._questions.kinds import answer_shape, read_answer
from minos_core._questions.question import Question
from minos_core._questions.question_set import QuestionSet, check_questions, unchecked_set
from minos_core._support.pydantic import Schema, Serialisable, core_schema, record


class Questions(Serialisable):
    """The base class for a set of questions that is declared as a class.

    Declare each question as a class attribute. A subclass inherits its parent's questions. A call
    returns an immutable instance, on which each attribute is that question's answer.

    Args:
        response: The answers to this class's questions.

    Raises:
        InvalidQuestionsError: When a subclass is defined with a faulty question.
        ValueError: `response` answers other questions.
    """

    __slots__ = ("_response",)
    __question_set__: ClassVar[QuestionSet | None] = None
    __question_attributes__: ClassVar[tuple[str, ...]] = ()
    _response: DecisionResponse

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        members: dict[str, object] = {}
        for base in reversed(cls.__mro__):
            members.update(vars(base))
        declared = {name: m for name, m in members.items() if isinstance(m, Question)}
        failures = [
            Failure("MIN101", name, "this question is inside a tuple; remove the trailing comma")
            for name, member in members.items()
            if isinstance(member, tuple) and len(member) == 1 and isinstance(member[0], Question)
        ]
        if members["response"] is not vars(Questions)["response"]:
            problem = 'the attribute is reserved; call it something else, with name="response"'
            failures.append(Failure("MIN101", "response", problem))
        cls.__question_attributes__ = tuple(declared)
        cls.__question_set__ = None  # a base class may hold only methods
        if declared or failures:
            cls.__question_set__ = unchecked_set(check_questions(declared.items(), failures))

    def __init__(self, response: DecisionResponse) -> None:
        asked = self.__question_set__
        if response._questions is not asked and response._questions != asked:
            raise ValueError(f"the response does not answer {type(self).__name__}")
        object.__setattr__(self, "_response", response)

    @property
    def response(self) -> DecisionResponse:
        """The answers by name, with the model, usage and ids."""
        return self._response

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data, as `response.to_dict()` gives it."""
        return self._response.to_dict()

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """The instance whose `to_dict()` gave `data`, for a result that has travelled as JSON.

        Raises:
            ValueError: `data` is not such a dict, or does not answer this class's questions.
        """
        try:
            answers = cls._from_answers(data["answers"]).response._answers
            about = {name: data[name] for name in Origin.__struct_fields__ if name in data}
            sources = [data["sources"][name] for name in QuestionSet.of(cls) if "sources" in data]
            provider = sources[0]["provider"] if sources else "unknown"
            about |= {"provider": provider, "sources": sources}
            fields = structs.fields(Origin)
            origin = Origin(
                **{f.name: convert(about[f.name], f.type) for f in fields if f.name in about}
            )
        except (LookupError, TypeError, AttributeError, ValidationError) as error:
            raise ValueError(f"this is not the to_dict() of a {cls.__name__}: {error!r}") from None
        return cls(assemble(QuestionSet.of(cls), answers, origin))

    @classmethod
    def _from_answers(cls, data: Mapping[str, Any]) -> Self:
        asked = QuestionSet.of(cls)
        answers = {name: read_answer(asked[name].options, data[name]) for name in asked}
        try:
            return cls(DecisionResponse(asked, answers))
        except InvalidResponseError as error:
            raise ValueError(error.message) from None

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return iter(self._response.items())

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, handler: object) -> Schema:
        if cls.__question_set__ is None:  # a base class, so accept an instance of any subclass
            schema = DecisionResponse.__get_pydantic_core_schema__(source, handler)
            schema["python_schema"] = {"type": "is-instance", "cls": cls}
            return schema
        asked = cls.__question_set__

        shapes = {name: answer_shape(each.kind, each.options) for name, each in asked.items()}
        return core_schema(cls, record(shapes), cls._from_answers)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable")

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Questions) or type(other) is not type(self):
            return NotImplemented
        return self._response == other._response

    def __hash__(self) -> int:
        return hash(self._response)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._response,)

    def __repr__(self) -> str:
        answers = (f"{name}={getattr(self, name)!r}" for name in self.__question_attributes__)
        return f"{type(self).__name__}({', '.join(answers)})"


def as_result(questions: Any, outcome: object) -> Any:
    """What the caller gets: an instance of its `Questions` class, a response, or an error."""
    if not isinstance(outcome, DecisionResponse) and not isinstance(outcome, DecisionError):
        raise TypeError(f"a stage must return an outcome, not {type(outcome).__name__}")
    asked: Any = getattr(questions, "__question_set__", questions)
    if asked is not None and asked._as_sent is not None:
        outcome = gather_tags(asked, outcome)
    is_typed = isinstance(questions, type) and isinstance(outcome, DecisionResponse)
    return questions(outcome) if is_typed else outcome
