"""Answers a choice that has more options than the provider takes."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from minos_core._answers.merging import merge_outcomes
from minos_core._answers.response import DecisionResponse, Outcome
from minos_core._chain.inner import Inner
from minos_core._chain.traits import Traits, routes_of
from minos_core._effects import Flow, finished
from minos_core._errors import DecisionError, Failure, UnsupportedError
from minos_core._providers.capabilities import capabilities_of
from minos_core._questions.kinds import Choice
from minos_core._questions.question import Question, choice
from minos_core._questions.question_set import QuestionSet
from minos_core._request import DecisionRequest
from minos_core._tasks import gather

_MAX_OPTIONS = 10_000
_GROUPS_AT_ONCE = 8
# Each group sends on this many options: the larger number if the next round has room for them.
_FEWEST_KEPT, _MOST_KEPT = 3, 5


class Rounds:
    """Splits a choice that is too large into groups, and then asks among each group's best few.

    Give it in `routing=`. The groups fit every provider inside it, so put it before a `Fallback`
    or an `Escalate` to cover their providers too. Other questions go with the final round.

    The answer's probabilities and certainty are those of the final round, and an option that did
    not reach it has 0. The usage covers every request. Past 10,000 options the call gets an
    `UnsupportedError`, unsent.
    """

    __slots__ = ()
    traits = Traits(scope="call")
    needs_guard = False

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        counts = {n: len(q.options) for n, q in request.questions.items() if q.kind == "choice"}
        if failures := [
            Failure("MIN203", name, f"{count:,} options, but Rounds takes at most {_MAX_OPTIONS:,}")
            for name, count in counts.items()
            if count > _MAX_OPTIONS
        ]:
            return finished(UnsupportedError(failures=failures))
        limit = _most_options(inner) if counts else _MAX_OPTIONS
        large = [name for name, count in counts.items() if count > limit]
        if not large or limit < 2:
            return inner(request)
        # A pack repeats the options for each row, so it would save next to nothing.
        return _in_rounds(request.with_call(depth=1, min_depth=1), inner, large, limit)


def _most_options(inner: Inner) -> int:
    routed = (route.provider for stage in inner.stages for route in routes_of(stage))
    declared = filter(None, map(capabilities_of, (inner.provider, *routed)))
    return min((able.max_options or _MAX_OPTIONS for able in declared), default=_MAX_OPTIONS)


def _in_rounds(
    request: DecisionRequest, inner: Inner, large: list[str], limit: int
) -> Flow[Outcome]:
    questions = request.questions
    left = {name: questions[name].options for name in large}
    parts: list[Outcome] = []
    while groups := [(name, group) for name in large for group in _groups(left[name], limit)]:
        contests = [(name, group) for name, group in groups if len(group) > 1]
        asks = (_ask_among(request, inner, name, group) for name, group in contests)
        outcomes = yield from gather(asks, _GROUPS_AT_ONCE)
        parts += outcomes
        if errors := [each for each in outcomes if isinstance(each, DecisionError)]:
            return _failed(questions, parts, errors[0], {})
        for (name, group), outcome in zip(contests, outcomes, strict=True):
            assert isinstance(outcome, DecisionResponse)
            room = limit // math.ceil(len(questions[name].options) / limit)
            out = set(group) - set(_best(outcome[name], max(_FEWEST_KEPT, min(room, _MOST_KEPT))))
            left[name] = tuple(option for option in left[name] if option not in out)
    final = {name: _among(questions[name], options) for name, options in left.items()}
    last = yield from inner(request.replace(questions=QuestionSet._trusted({**questions, **final})))
    if isinstance(last, DecisionError):
        others = {name: answer for name, answer in last.answers.items() if name not in left}
        return _failed(questions, [*parts, last], last, others)
    whole = DecisionResponse(questions, {**last, **{name: _widened(last[name]) for name in left}})
    whole._origin = last._origin
    return merge_outcomes(questions, [*parts, whole])


def _groups(options: Sequence[Any], limit: int) -> list[Sequence[Any]]:
    """As few as will fit, and of nearly one size. None if all the options fit one question."""
    count = math.ceil(len(options) / limit)
    edges = [len(options) * place // count for place in range(count + 1)]
    return [options[start:end] for start, end in pairwise(edges)] if count > 1 else []


def _ask_among(
    request: DecisionRequest, inner: Inner, name: str, options: Sequence[Any]
) -> Flow[Outcome]:
    questions = QuestionSet._trusted({name: _among(request.questions[name], options)})
    return (yield from inner(request.replace(questions=questions)))


def _among(question: Question[Any], options: Sequence[Any]) -> Question[Any]:
    table = question._options
    described = {option: table.descriptions[table.by_value[option]] for option in options}
    return choice(question.instructions, described)


def _best(answer: Choice[Any], most: int) -> list[Any]:
    """Never more than half of a group, so that each round makes the list shorter."""
    spread = answer.probabilities
    others = sorted((each for each in spread if each != answer.value), key=lambda o: -spread[o])
    return [answer.value, *others][: max(1, min(most, len(spread) // 2))]


def _widened(answer: Choice[Any]) -> Choice[Any]:
    """As plain data, which a response fits to all of its question's options."""
    return Choice(answer.value, answer.confidence, dict(answer.probabilities))


def _failed(
    questions: QuestionSet, parts: list[Outcome], failure: DecisionError, answers: dict[str, Any]
) -> Outcome:
    error = merge_outcomes(questions, parts, failure=failure)
    assert isinstance(error, DecisionError)
    error.answers = answers  # a group's winner is no answer
    return error
