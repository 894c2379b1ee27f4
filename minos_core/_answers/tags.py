"""Gathers the answers to a tags question's nouls into one."""

import copy
from collections.abc import Mapping
from typing import Any

from msgspec import structs

from minos_core._answers.response import DecisionResponse, Outcome, Source, assemble
from minos_core._questions.kinds import Probabilities, Tags
from minos_core._questions.question_set import QuestionSet
from minos_core._questions.tag_nouls import noul_names


def gather_tags(declared: QuestionSet, outcome: Outcome) -> Outcome:
    """`outcome` is about the questions as they were sent."""
    if declared._as_sent is None:
        return outcome
    if not isinstance(outcome, DecisionResponse):
        error = copy.copy(outcome)
        error.answers = _gathered(declared, outcome.answers)
        return error
    origin = outcome._origin
    if origin.sources:
        sources = outcome.sources
        gathered = (
            _source_of(noul_names(name, question), sources, outcome)
            if question._kind == "tags"
            else sources[name]
            for name, question in declared._pairs
        )
        origin = structs.replace(origin, sources=tuple(gathered))
    return assemble(declared, tuple(_gathered(declared, outcome).values()), origin)


def _gathered(declared: QuestionSet, given: Mapping[str, Any]) -> dict[str, Any]:
    answers = {}
    for name, question in declared._pairs:
        if question._kind != "tags":
            answers[name] = given.get(name)
        elif None not in (nouls := [given.get(each) for each in noul_names(name, question)]):
            chances = tuple(noul.probability for noul in nouls)  # type: ignore[union-attr]
            answers[name] = Tags[Any](Probabilities(question._options, chances))
    return {name: answer for name, answer in answers.items() if answer is not None}


def _source_of(names: list[str], sources: Mapping[str, Source], given: DecisionResponse) -> Source:
    """The least ordinary of the tags' sources, or else that of the likeliest tag."""

    def rank(name: str) -> tuple[object, ...]:
        source = sources[name]
        return bool(source.cause), source.reason != "first", source.depth, given[name].probability

    return sources[max(names, key=rank)]
