"""Answers a choice that has more options than the provider takes."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from minos_core._answers.response import DecisionResponse, Outcome
from minos_core._chain.inner import Inner
from minos_core._chain.traits import Traits, routes_of
from minos_core._errors import DecisionError, Failure, UnsupportedError, ValidationError
from minos_core._flow.effects import Flow, finished
from minos_core._flow.faults import NOT_PACKED
from minos_core._flow.merging import merge_outcomes
from minos_core._flow.probe import ask_parts
from minos_core._flow.request import DecisionRequest
from minos_core._providers.capabilities import capabilities_of
from minos_core._questions.kinds import Choice
from minos_core._questions.question import Question, choice
from minos_core._questions.question_set import QuestionSet, unchecked_set

_MAX_OPTIONS = 10_000
_GROUPS_AT_ONCE = 8
# How many options of each group go on to the next round: as many as fit there, within these bounds.
_MIN_KEPT, _MAX_KEPT = 3, 5


class Rounds:
    """A stage that answers a choice with more options than the provider takes.

    It splits the options into groups, asks about each group, and then asks among the best few of
    each. The request's other questions are sent with the final round.

    Give it in `routing=`. The groups are sized to fit every provider inside this stage, so put it
    before a `Fallback` or an `Escalate` to cover their providers too.

    The answer's probabilities and certainty are those of the final round, and an option that did
    not reach it has 0. The usage covers every request. With more than 10,000 options, nothing is
    sent and the call gets an `UnsupportedError`.
    """

    __slots__ = ()
    traits = Traits(scope="call", splits=True)
    needs_guard = False

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        counts = {n: len(q.options) for n, q in request.questions.items() if q.kind == "choice"}
        if failures := [
            Failure("MIN203", name, f"{count:,} options, but Rounds takes at most {_MAX_OPTIONS:,}")
            for name, count in counts.items()
            if count > _MAX_OPTIONS
        ]:
            return finished(UnsupportedError(failures=failures))
        limit = _option_limit(inner) if counts else _MAX_OPTIONS
        large = [name for name, count in counts.items() if count > limit]
        if not large or limit < 2:
            return inner(request)
        # A pack repeats the options for each row, so packing would save almost nothing.
        if request.call.is_trial:
            return finished(ValidationError("rounds are not packed", code=NOT_PACKED))
        return _in_rounds(request.with_call(depth=1, min_depth=1), inner, large, limit)


def _option_limit(inner: Inner) -> int:
    routed = (route.provider for stage in inner.stages for route in routes_of(stage))
    declared = filter(None, map(capabilities_of, (inner.provider, *routed)))
    return min((each.max_options or _MAX_OPTIONS for each in declared), default=_MAX_OPTIONS)


def _in_rounds(
    request: DecisionRequest, inner: Inner, large: list[str], limit: int
) -> Flow[Outcome]:
    questions = request.questions
    left = {name: questions[name].options for name in large}
    parts: list[Outcome] = []
    while groups := [(name, group) for name in large for group in _groups(left[name], limit)]:
        contests = [(name, group) for name, group in groups if len(group) > 1]
        outcomes = yield from ask_parts(
            lambda contest: _ask_among(request, inner, *contest), contests, _GROUPS_AT_ONCE
        )
        parts += outcomes
        if errors := [each for each in outcomes if isinstance(each, DecisionError)]:
            return _failed(questions, parts, errors[0], {})
        for (name, group), outcome in zip(contests, outcomes, strict=True):
            assert isinstance(outcome, DecisionResponse)
            room = limit // math.ceil(len(questions[name].options) / limit)
            losers = set(group) - set(_best(outcome[name], max(_MIN_KEPT, min(room, _MAX_KEPT))))
            left[name] = tuple(option for option in left[name] if option not in losers)
    final = {name: _narrowed(questions[name], options) for name, options in left.items()}
    last = yield from inner(request.replace(questions=unchecked_set({**questions, **final})))
    if isinstance(last, DecisionError):
        others = {name: answer for name, answer in last.answers.items() if name not in left}
        return _failed(questions, [*parts, last], last, others)
    whole = DecisionResponse(
        questions, {**last, **{name: _as_plain_choice(last[name]) for name in left}}
    )
    whole._origin = last._origin
    return merge_outcomes(questions, [*parts, whole])


def _groups(options: Sequence[Any], limit: int) -> list[Sequence[Any]]:
    """The fewest groups of nearly equal size that fit `limit`. Empty if no split is needed."""
    count = math.ceil(len(options) / limit)
    edges = [len(options) * place // count for place in range(count + 1)]
    return [options[start:end] for start, end in pairwise(edges)] if count > 1 else []


def _ask_among(
    request: DecisionRequest, inner: Inner, name: str, options: Sequence[Any]
) -> Flow[Outcome]:
    questions = unchecked_set({name: _narrowed(request.questions[name], options)})
    return (yield from inner(request.replace(questions=questions)))


def _narrowed(question: Question[Any], options: Sequence[Any]) -> Question[Any]:
    table = question._options
    described = {option: table.descriptions[table.by_value[option]] for option in options}
    return choice(question.instructions, described)


def _best(answer: Choice[Any], most: int) -> list[Any]:
    """The best options of a group: at most half of it, so that each round shortens the list."""
    probabilities = answer.probabilities
    others = sorted(
        (each for each in probabilities if each != answer.value), key=lambda o: -probabilities[o]
    )
    return [answer.value, *others][: max(1, min(most, len(probabilities) // 2))]


def _as_plain_choice(answer: Choice[Any]) -> Choice[Any]:
    """The answer with a plain dict of probabilities, which a response extends to all options."""
    return Choice(answer.value, answer.confidence, dict(answer.probabilities))


def _failed(
    questions: QuestionSet, parts: list[Outcome], failure: DecisionError, answers: dict[str, Any]
) -> Outcome:
    error = merge_outcomes(questions, parts, failure=failure)
    assert isinstance(error, DecisionError)
    error.answers = answers  # leaves out the groups' winners, which are not final answers
    return error
