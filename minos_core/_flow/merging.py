"""Puts the outcomes of a call's parts back together."""

import copy
from collections.abc import Iterable
from typing import Any

from msgspec import structs

from minos_core._answers.response import DecisionResponse, Outcome, Source, assemble
from minos_core._errors import DecisionError
from minos_core._flow.faults import fault_of
from minos_core._questions.question_set import QuestionSet
from minos_core._usage import NO_USAGE


def merge_outcomes(
    questions: QuestionSet, parts: Iterable[Outcome], *, failure: DecisionError | None = None
) -> Outcome:
    """Combine the outcomes of all the requests that a call made into one.

    Each answer and its source come from the last response that has one. The usage is that of every
    part that this call paid for, failures included. The model and ids are the first response's.

    Args:
        questions: All the questions of the call.
        parts: The outcome of each request.
        failure: An error to return even if every question has an answer.

    Returns:
        A response, unless `failure` is given or some question has no answer. Then it is a copy of
        `failure` or of a part's error, with the total usage and the answers that did come. An error
        that would affect every call is preferred.

    Raises:
        ValueError: An answer is missing although no part failed.
    """
    parts = list(parts)
    responses = [part for part in parts if isinstance(part, DecisionResponse)]
    errors = [part for part in parts if isinstance(part, DecisionError)]
    answers: dict[str, Any] = {}
    sources: dict[str, Source] = {}
    for response in responses:
        answers |= response
        sources |= response.sources
    # Another call paid for a cached part. Its usage is reported only if this call paid nothing.
    paid = [error.usage for error in errors if error.usage != NO_USAGE]
    paid += [response.usage for response in responses if not response.is_cached]
    if failure is None and answers.keys() >= questions.keys():
        origin = structs.replace(
            responses[0]._origin,
            usage=sum(paid or [response.usage for response in responses], NO_USAGE),
            sources=tuple(sources[name] for name in questions),
            is_cached=not paid,
        )
        return assemble(questions, tuple(answers[name] for name in questions), origin)
    if failure is None and not errors:
        raise ValueError("the parts do not answer every question")
    merged = copy.copy(failure or max(errors, key=_affects_every_call))
    for error in errors:
        answers = {**error.answers, **answers}
    merged.answers = {name: answers[name] for name in questions if name in answers}
    merged.usage = sum(paid, NO_USAGE)
    return merged


def _affects_every_call(error: DecisionError) -> bool:
    """Whether any other state would fail the same way."""
    return fault_of(error).blame in ("setup", "budget", "closed")
