"""Turns a call into one request for each question, and their answers back into one."""

import math
from collections.abc import Callable
from typing import Any

from minos_core._answers.response import DecisionResponse, Outcome
from minos_core._errors import DecisionError, Failure
from minos_core._flow.effects import Flow
from minos_core._flow.merging import merge_outcomes
from minos_core._flow.probe import ask_parts
from minos_core._flow.request import DecisionRequest
from minos_core._providers.chat.prompt import LETTERS, option_texts
from minos_core._questions.question import Question
from minos_core._questions.question_set import QuestionSet, unchecked_set
from minos_core._usage import NO_USAGE

Ask = Callable[[DecisionRequest], Flow[Outcome]]
ADAPTED = "adapted"  # an error code: the provider has changed its dialect, so ask again
_MAX_ADAPTATIONS = 12
_QUESTIONS_AT_ONCE = 32  # under a blocking client each takes a thread


def ask_each(request: DecisionRequest, ask: Ask) -> Flow[Outcome]:
    all_outcomes: list[Outcome] = []

    def ask_one(name: str, question: Question[Any]) -> Flow[Outcome]:
        asked = request.replace(questions=unchecked_set({name: question}))
        for _ in range(_MAX_ADAPTATIONS):
            all_outcomes.append(outcome := (yield from ask(asked)))
            if not isinstance(outcome, DecisionError) or outcome.code != ADAPTED:
                break
        return outcome

    def answer(name: str) -> Flow[Outcome]:
        question = request.questions[name]
        is_wide = len(question.options) > len(LETTERS)
        return _in_two_steps(ask_one, name, question) if is_wide else ask_one(name, question)

    names = list(request.questions)
    results = yield from ask_parts(answer, names, _QUESTIONS_AT_ONCE)
    outcomes = dict(zip(names, results, strict=True))
    merged = merge_outcomes(request.questions, outcomes.values())
    # Also count the requests that only changed the dialect or chose a group of options.
    usage = sum((outcome.usage for outcome in all_outcomes), NO_USAGE)
    if isinstance(merged, DecisionResponse):
        return merged.replace(usage=usage)
    merged.usage = usage
    merged.failures = tuple(
        Failure(str(each.kind), name, each.message)
        for name, each in outcomes.items()
        if isinstance(each, DecisionError)
    )
    return merged


def _with_answers(
    response: DecisionResponse, questions: QuestionSet, answers: dict[str, Any]
) -> DecisionResponse:
    provider = next(iter(response.sources.values())).provider
    return DecisionResponse(
        questions,
        answers,
        provider=provider,
        model=response.model,
        id=response.id,
        request_id=response.request_id,
    )


def _in_two_steps(
    ask_one: Callable[[str, Question[Any]], Flow[Outcome]], name: str, question: Question[Any]
) -> Flow[Outcome]:
    """Ask a choice with more options than letters: first which group, then which option in it.

    A group gets the second question only if it could still hold the likeliest option.
    """
    texts, size = option_texts(question), math.ceil(math.sqrt(len(question.options)))
    groups = [range(start, min(start + size, len(texts))) for start in range(0, len(texts), size)]
    criteria = question.criteria

    def pick(options: dict[str, Any]) -> Flow[Outcome]:
        wire = {"type": "choice", "instructions": question.instructions, "criteria": options}
        return ask_one(name, QuestionSet.from_wire({name: wire}, warn=False)[name])

    first = yield from pick(
        {
            f"group {number}": "one of " + " | ".join(texts[at] for at in group)
            for number, group in enumerate(groups, 1)
        }
    )
    if isinstance(first, DecisionError):
        return first
    weighted = list(zip(first[name].probabilities.values(), groups, strict=True))
    probabilities = [weight / len(group) for weight, group in weighted for _ in group]
    best, keys = 0.0, list(criteria)
    for weight, group in sorted(weighted, key=lambda pair: -pair[0]):
        if weight > best and len(group) > 1:
            second = yield from pick({keys[at]: criteria[keys[at]] for at in group})
            if isinstance(second, DecisionError):
                return second
            probabilities[group.start : group.stop] = [
                weight * p for p in second[name].probabilities.values()
            ]
        best = max(best, *probabilities[group.start : group.stop])
    answer = {name: dict(zip(question.options, probabilities, strict=True))}
    return _with_answers(first, unchecked_set({name: question}), answer).replace(
        sources=first.sources
    )
