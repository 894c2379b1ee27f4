"""Puts the outcomes of a call's parts back together."""

import copy
from collections.abc import Iterable
from typing import Any

from msgspec import structs

from minos_core._answers.response import DecisionResponse, Outcome, Source, assemble
from minos_core._errors import DecisionError
from minos_core._faults import affects_every_call
from minos_core._questions.question_set import QuestionSet
from minos_core._usage import NO_USAGE


def merge_outcomes(
    questions: QuestionSet, parts: Iterable[Outcome], *, failure: DecisionError | None = None
) -> Outcome:
    """One outcome for `questions`, from the outcomes of all the requests that a call made.

    Each answer and its source come from the last response that has one. The usage is that of every
    part that this call paid for, failures included. The model and ids are the first response's.

    The result is an error if `failure` is given, or if no response answers some question. It is a
    copy of `failure`, or of the part's error that affects most calls, with the total usage and the
    answers that did come. Raises `ValueError` if an answer is missing although no part failed.
    """
    parts = list(parts)
    responses = [part for part in parts if isinstance(part, DecisionResponse)]
    errors = [part for part in parts if isinstance(part, DecisionError)]
    answers: dict[str, Any] = {}
    sources: dict[str, Source] = {}
    for response in responses:
        answers |= response
        sources |= response.sources
    # A cached part was another call's to pay for, so it counts only if nothing was paid.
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
    merged = copy.copy(failure or max(errors, key=affects_every_call))
    for error in errors:
        answers = {**error.answers, **answers}
    merged.answers = {name: answers[name] for name in questions if name in answers}
    merged.usage = sum(paid, NO_USAGE)
    return merged
