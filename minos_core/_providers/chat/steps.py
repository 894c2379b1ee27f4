"""Turns a call into one request for each question, and their answers back into one."""

import math
from collections.abc import Callable
from typing import Any

from minos_core._answers.merging import merge_outcomes
from minos_core._answers.response import DecisionResponse, Outcome
from minos_core._effects import Flow
from minos_core._errors import DecisionError, Failure
from minos_core._faults import CIRCUIT_OPEN
from minos_core._providers.chat.prompt import LETTERS, option_texts
from minos_core._questions.question import Question
from minos_core._questions.question_set import QuestionSet
from minos_core._request import DecisionRequest
from minos_core._tasks import gather
from minos_core._usage import NO_USAGE

Ask = Callable[[DecisionRequest], Flow[Outcome]]
ADAPTED = "adapted"  # the code of a failure that taught the provider how to ask
_MOST_ADAPTATIONS = 12
_QUESTIONS_AT_ONCE = 32  # under a blocking client each takes a thread


def ask_each(request: DecisionRequest, ask: Ask) -> Flow[Outcome]:
    paid: list[Outcome] = []

    def part(name: str, question: Question[Any]) -> Flow[Outcome]:
        asked = request.replace(questions=QuestionSet._trusted({name: question}))
        for _ in range(_MOST_ADAPTATIONS):
            paid.append(outcome := (yield from ask(asked)))
            if not isinstance(outcome, DecisionError) or outcome.code != ADAPTED:
                break
        return outcome

    def whole(name: str) -> Flow[Outcome]:
        question = request.questions[name]
        is_wide = len(question.options) > len(LETTERS)
        return _in_two_steps(part, name, question) if is_wide else part(name, question)

    names = list(request.questions)
    outcomes = dict(
        zip(names, (yield from gather(map(whole, names), _QUESTIONS_AT_ONCE)), strict=True)
    )
    barred = [name for name in names if getattr(outcomes[name], "code", None) == CIRCUIT_OPEN]
    if barred and any(isinstance(each, DecisionResponse) for each in outcomes.values()):
        # One question was a breaker's probe, and has opened the way for the rest.
        again = yield from gather(map(whole, barred), _QUESTIONS_AT_ONCE)
        outcomes.update(zip(barred, again, strict=True))
    merged = merge_outcomes(request.questions, outcomes.values())
    # It includes the requests that only taught the provider how to ask, or chose a group.
    usage = sum((outcome.usage for outcome in paid), NO_USAGE)
    if isinstance(merged, DecisionResponse):
        return merged.replace(usage=usage)
    merged.usage = usage
    merged.failures = tuple(
        Failure(str(each.kind), name, each.message)
        for name, each in outcomes.items()
        if isinstance(each, DecisionError)
    )
    return merged


def _like(
    model: DecisionResponse, questions: QuestionSet, answers: dict[str, Any]
) -> DecisionResponse:
    provider = next(iter(model.sources.values())).provider
    return DecisionResponse(
        questions,
        answers,
        provider=provider,
        model=model.model,
        id=model.id,
        request_id=model.request_id,
    )


def _in_two_steps(
    part: Callable[[str, Question[Any]], Flow[Outcome]], name: str, question: Question[Any]
) -> Flow[Outcome]:
    """First the group, then the member. A group is opened only while it could hold the winner."""
    texts, size = option_texts(question), math.ceil(math.sqrt(len(question.options)))
    groups = [range(start, min(start + size, len(texts))) for start in range(0, len(texts), size)]
    criteria = question.criteria

    def pick(options: dict[str, Any]) -> Flow[Outcome]:
        wire = {"type": "choice", "instructions": question.instructions, "criteria": options}
        return part(name, QuestionSet.from_wire({name: wire}, warn=False)[name])

    first = yield from pick(
        {
            f"group {number}": "one of " + " | ".join(texts[at] for at in group)
            for number, group in enumerate(groups, 1)
        }
    )
    if isinstance(first, DecisionError):
        return first
    weighed = list(zip(first[name].probabilities.values(), groups, strict=True))
    shares = [weight / len(group) for weight, group in weighed for _ in group]
    best, keys = 0.0, list(criteria)
    for weight, group in sorted(weighed, key=lambda pair: -pair[0]):
        if weight > best and len(group) > 1:
            second = yield from pick({keys[at]: criteria[keys[at]] for at in group})
            if isinstance(second, DecisionError):
                return second
            shares[group.start : group.stop] = [
                weight * p for p in second[name].probabilities.values()
            ]
        best = max(best, *shares[group.start : group.stop])
    answer = {name: dict(zip(question.options, shares, strict=True))}
    return _like(first, QuestionSet._trusted({name: question}), answer).replace(
        sources=first.sources
    )
