"""Scores a list of items against a query, several to a request, and sorts them."""

import copy
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

from msgspec import Struct

from minos_core._answers.response import DecisionResponse, Outcome
from minos_core._batch.packing.packer import QUERY, Packer
from minos_core._batch.packing.shape import about_item, item_name
from minos_core._batch.packing.stepper import Stepper
from minos_core._errors import DecisionError, DisposedError
from minos_core._flow.clock import Clock
from minos_core._flow.effects import Flow, Signal, Spawn, Wait
from minos_core._flow.probe import is_blocked, is_new_answer
from minos_core._flow.tasks import Task
from minos_core._questions.kinds import Noul
from minos_core._questions.question import Question, score
from minos_core._questions.question_set import QuestionSet, unchecked_set
from minos_core._usage import NO_USAGE

T_co = TypeVar("T_co", covariant=True)
T = TypeVar("T")
_NAME = "relevance"
_RELEVANCE = score(
    "How well does the item answer the query?",
    [
        "It has nothing to do with the query",
        "It is on the query's subject, but does not answer it",
        "It answers part of the query",
        "It answers the query in full",
    ],
)
_MOST_PACKS = 32  # in flight at once
_MOST_SINGLE_ITEMS = 8  # in flight at once, when items are not packed
# Begins the call about one item, given its questions, its state and the packer.
Begin = Callable[[QuestionSet, object, Packer], Flow[Outcome]]


class Ranked(Struct, Generic[T_co], frozen=True):
    """One item in the result of `rank`.

    Attributes:
        index: The item's position in the input.
        item: The item as it was given.
        score: From 0 to 1, where higher is better.
    """

    index: int
    item: T_co
    score: float


def rank_questions(question: Question[Any] | None) -> tuple[QuestionSet, QuestionSet]:
    """Two forms of the ranking question: one that names `item_1`, and one that names no item.

    Raises `ValueError` unless `question` is a noul, a score, or None for the default.
    """
    if question is None:
        return _DEFAULT_QUESTIONS
    if not isinstance(question, Question) or question.kind not in ("noul", "score"):
        raise ValueError("question must be a noul(...) or a score(...) about one item")
    general = QuestionSet({_NAME: question})
    return unchecked_set({name: about_item(question, 0) for name in general}), general


_DEFAULT_QUESTIONS = rank_questions(_RELEVANCE)


class Ranking(Generic[T]):
    """One call of `rank`. Each item is a call through the chain, and those calls are packed."""

    def __init__(
        self, begin: Begin, questions: tuple[QuestionSet, QuestionSet], clock: Clock
    ) -> None:
        self._begin, self._asked = begin, questions[0]
        self._packer = Packer(self._start, self._wake, questions)
        self._stepper = Stepper(clock, self._start, self._end_item, self._wake)
        self._changed = Signal()
        self._outcomes: dict[int, DecisionResponse] = {}
        self._failures: list[tuple[int, DecisionError]] = []
        self._exceptions: list[BaseException] = []
        # A half-open circuit lets one request through as its probe, and blocks the other items.
        self._blocked: list[tuple[int, DecisionError]] = []
        self._has_new_answer = False  # since blocked items were last asked again
        self._to_spawn: deque[tuple[Flow[Any], Task[Any]]] = deque()
        self._is_over = False
        self._lock = threading.RLock()

    def run(self, query: object, items: list[T]) -> Flow[list[Ranked[T]] | DecisionError]:
        waiting = deque(enumerate(items))
        try:
            while True:
                self._changed = changed = Signal()
                self._stepper.resume()
                if self._exceptions:
                    raise self._exceptions[0]
                ended = len(self._outcomes) + len(self._blocked)
                if self._blocked and ended + len(waiting) == len(items):
                    waiting.extendleft((index, items[index]) for index in self._unblock())
                if self._failures:
                    return self._error()
                if len(self._outcomes) == len(items):
                    return self._sorted(items)
                while waiting and self._has_room():
                    index, item = waiting.popleft()
                    state = {QUERY: query, item_name(0): item}
                    self._stepper.run(self._begin, (self._asked, state, self._packer), index)
                if (self._blocked or not waiting) and not self._stepper.busy:
                    self._packer.flush()
                yield from self._spawn_helpers()
                interruption: DecisionError | None = yield Wait(changed)
                if interruption is not None:
                    return interruption
        finally:
            self._close()

    def _unblock(self) -> list[int]:
        """The blocked items to ask again, last first. They fail instead if no probe succeeded."""
        blocked, self._blocked = self._blocked, []
        if not self._has_new_answer:
            self._failures += blocked
        self._has_new_answer = False
        return sorted((index for index, _ in blocked), reverse=True)

    def _has_room(self) -> bool:
        return (
            not (self._failures or self._blocked)
            and self._stepper.has_room(_MOST_SINGLE_ITEMS)
            and self._packer.packs_under_way < _MOST_PACKS
        )

    def _sorted(self, items: list[T]) -> list[Ranked[T]]:
        ranked = [Ranked(n, item, _score(self._outcomes[n])) for n, item in enumerate(items)]
        return sorted(ranked, key=lambda each: -each.score)

    def _error(self) -> DecisionError:
        index, first = min(self._failures, key=lambda failure: failure[0])
        error = copy.copy(first)
        error.message = f"the item at index {index} could not be scored: {first.message}"
        paid = [each.usage for each in list(self._outcomes.values()) if not each.is_cached]
        error.usage = sum((*paid, *(each.usage for _, each in self._failures)), NO_USAGE)
        error.args, error.answers = (error.message,), {}
        return error

    def _end_item(self, index: int, outcome: Any, exception: BaseException | None) -> None:
        if isinstance(outcome, DecisionResponse):
            if is_new_answer(outcome):
                self._has_new_answer = True
            self._outcomes[index] = outcome
        elif is_blocked(outcome):
            self._blocked.append((index, outcome))
        elif isinstance(outcome, DecisionError):
            self._failures.append((index, outcome))
        else:
            problem = f"a stage must return an outcome, not {type(outcome).__name__}"
            self._exceptions.append(exception or TypeError(problem))
        self._wake()

    def _wake(self) -> None:
        self._changed.set()

    def _start(self, flow: Flow[Any]) -> Task[Any]:
        """Queue a flow for `run` to spawn. Any thread may call this, but only `run` can yield."""
        task = Task[Any]()
        with self._lock:
            self._to_spawn.append((flow, task))
        if self._is_over:
            self._close()
        self._wake()
        return task

    def _spawn_helpers(self) -> Flow[None]:
        while self._to_spawn:
            flow, placeholder = self._to_spawn[0]
            task = yield Spawn(flow)
            self._to_spawn.popleft()
            placeholder.cancelled.subscribe(task.cancel)
            task.done.subscribe(partial(self._end_helper, task, placeholder))

    def _end_helper(self, task: Task[Any], placeholder: Task[Any]) -> None:
        try:
            result = task.result()
        except BaseException as exception:
            self._exceptions.append(exception)
            result = DisposedError()
        placeholder.finish(result)
        self._wake()

    def _close(self) -> None:
        """End the helpers that were never spawned. The driver ends the others."""
        with self._lock:
            self._is_over = True
            unstarted, self._to_spawn = self._to_spawn, deque()
        for flow, placeholder in unstarted:
            flow.close()
            placeholder.finish(DisposedError())


def _score(response: DecisionResponse) -> float:
    (answer,) = response.values()
    return float(answer.probability if isinstance(answer, Noul) else answer.normalized)
