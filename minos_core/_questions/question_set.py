"""A checked, ordered set of questions."""

import copy
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, Protocol, Self

from minos_core._errors import Failure, InvalidQuestionsError
from minos_core._questions.content import Findings
from minos_core._questions.options import check_key
from minos_core._questions.question import Question
from minos_core._questions.tag_nouls import as_nouls, noul_names
from minos_core._questions.wire import question_from_wire

_WARNING_RULES = ("MIN003", "MIN005")


class QuestionWarning(UserWarning):
    """A question that is allowed, but is probably not what was meant."""


class QuestionsClass(Protocol):
    """The type of a `Questions` class. Importing `Questions` here would be circular."""

    __question_set__: "ClassVar[QuestionSet | None]"


class QuestionSet(Mapping[str, Question[Any]]):
    """A checked, ordered, read-only mapping of questions by the names that are sent.

    Build a set once and reuse it, because it caches its encoded form.

    Args:
        questions: Questions by name. A question's own `name=` replaces its key.

    Raises:
        InvalidQuestionsError: With every fault that was found.
        TypeError: `questions` is not a mapping.
    """

    __slots__ = ("_as_sent", "_memo", "_names", "_pairs", "_positions", "_questions")

    def __init__(self, questions: Mapping[str, Question[Any]]) -> None:
        if not isinstance(questions, Mapping):
            raise TypeError("QuestionSet takes a mapping from name to question")
        self._fill(check_questions(questions.items()))

    def _fill(self, named: Mapping[str, Question[Any]]) -> None:
        self._names = tuple(named)
        self._questions = tuple(named.values())
        self._pairs = tuple(named.items())
        self._positions: dict[object, int] = {}
        for position, (name, question) in enumerate(self._pairs):
            self._positions[name] = position
            self._positions.setdefault(question, position)
        # What providers and the cache derive from the set, under keys of their own.
        self._memo: dict[str, Any] = {}
        self._as_sent: QuestionSet | None = None  # if it has tags, the set with their nouls instead
        if any(question._kind == "tags" for question in self._questions):
            sent: dict[str, Question[Any]] = {}
            for name, question in self._pairs:
                sent |= as_nouls(name, question) if question._kind == "tags" else {name: question}
            self._as_sent = QuestionSet._trusted(sent)
            self._as_sent._memo["declared"] = self

    @classmethod
    def _trusted(cls, named: Mapping[str, Question[Any]]) -> Self:
        """A set made without checks. Pickles refer to this method by name."""
        questions = cls.__new__(cls)
        questions._fill(named)
        return questions

    @classmethod
    def from_wire(cls, questions: Mapping[str, Any], *, warn: bool = True) -> Self:
        """Make a set from System One's `questions` object.

        Args:
            questions: Plain data, or `typesafe_sdk`'s own questions, by name.
            warn: Whether to issue `QuestionWarning`s. Turn it off for questions that others wrote.

        Raises:
            InvalidQuestionsError: With every fault that was found.
        """
        if not isinstance(questions, Mapping):
            problem = f"expected an object of questions by name, not {type(questions).__name__}"
            raise InvalidQuestionsError(failures=[Failure("MIN101", None, problem)])
        read = [(name, question_from_wire(wire)) for name, wire in questions.items()]
        return cls._trusted(check_questions(read, warn=warn))

    @staticmethod
    def of(questions: "QuestionSet | type[QuestionsClass]") -> "QuestionSet":
        """The set that a `Questions` class declares. A `QuestionSet` is returned as it is.

        Raises:
            InvalidQuestionsError: The class has no questions.
            TypeError: `questions` is neither of these.
        """
        found = getattr(questions, "__question_set__", questions)
        if type(found) is QuestionSet or isinstance(found, QuestionSet):
            return found
        if found is None and questions is not None:
            raise InvalidQuestionsError(failures=[_NO_QUESTIONS])
        hint = "the questions come first, then the state"
        if isinstance(questions, Mapping):
            hint = "wrap a mapping in QuestionSet(...) or QuestionSet.from_wire(...)"
        raise TypeError(
            f"expected a Questions class or a QuestionSet, not {type(questions).__name__}; {hint}"
        )

    def to_wire(self) -> dict[str, Any]:
        """System One's `questions` object, as a new copy in plain data."""
        return copy.deepcopy(self._wire())

    def _wire(self) -> dict[str, Any]:
        return {name: question._wire for name, question in self._pairs}

    def _position(self, key: object) -> int:
        position = self._positions.get(key)
        if position is not None:
            return position
        if isinstance(key, Question):  # an unpickled set holds copies of the questions
            for position, question in enumerate(self._questions):
                if _same(question, key):
                    return position
        raise KeyError(key)

    def __getitem__(self, name: str) -> Question[Any]:
        return self._questions[self._positions[name]]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, QuestionSet):
            return NotImplemented
        return self._names == other._names and all(map(_same, self._questions, other._questions))

    def __hash__(self) -> int:
        return hash(self._names)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._trusted, (dict(self),)

    def __repr__(self) -> str:
        return f"QuestionSet({dict(self)!r})"


unchecked_set = QuestionSet._trusted  # for questions that have been checked in another set
_NO_QUESTIONS = Failure("MIN101", None, "a set needs at least one question")


def as_sent(questions: QuestionSet) -> QuestionSet:
    """The set that stages and providers see, which has a noul for each tag."""
    return questions._as_sent or questions


def as_declared(questions: QuestionSet) -> QuestionSet:
    """The opposite of `as_sent`."""
    declared: QuestionSet = questions._memo.get("declared", questions)
    return declared


def _same(one: Question[Any], other: Question[Any]) -> bool:
    return (one._wire, one.options, one._name) == (other._wire, other.options, other._name)


def check_questions(
    declared: Iterable[tuple[Any, Any]], failures: Iterable[Failure] = (), *, warn: bool = True
) -> dict[str, Question[Any]]:
    """The questions by wire name, or raises `InvalidQuestionsError` with all their faults.

    Warnings point at the caller's caller, which is the user's code.
    """
    named: dict[str, Question[Any]] = {}
    errors = list(failures)
    for key, question in declared:
        if not isinstance(question, Question):
            problem = (
                f"expected a question such as noul() or choice(), not {type(question).__name__}"
            )
            errors.append(Failure("MIN101", str(key), problem))
            continue
        name = key if question._name is None else question._name
        findings: Findings = list(question._findings)
        if not isinstance(name, str):
            findings.append(("MIN106", "a question's name must be a string"))
        else:
            name = str.__str__(name)
            check_key(name, "the name", findings)
            if name in named:
                findings.append(("MIN106", "two questions have this name"))
            named[name] = question
        for rule, message in findings:
            failure = Failure(rule, str(name), message)
            if rule not in _WARNING_RULES:
                errors.append(failure)
            elif warn:
                warnings.warn(str(failure), QuestionWarning, stacklevel=3)
    sent = Counter(
        each
        for name, question in named.items()
        for each in (noul_names(name, question) if question._kind == "tags" else [name])
    )
    errors += [
        Failure("MIN106", name, "a tag is sent under this name, and so is another question")
        for name, uses in (sent.items() if len(sent) < sent.total() else ())
        if uses > 1
    ]
    if errors or not named:
        raise InvalidQuestionsError(failures=errors or [_NO_QUESTIONS])
    return named
