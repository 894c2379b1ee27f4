"""Sends the questions that a provider was unsure of to a stronger provider."""

import warnings
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any

from msgspec import structs

from minos_core._answers.response import DecisionResponse, Outcome
from minos_core._chain.inner import Inner
from minos_core._chain.traits import Traits
from minos_core._content.plain import encode
from minos_core._errors import DecisionError, DecisionTimeoutError, UnsupportedError
from minos_core._flow.effects import Flow
from minos_core._flow.faults import MODEL_CODES, NOT_SENT, fault_of
from minos_core._flow.merging import merge_outcomes
from minos_core._flow.request import DecisionRequest
from minos_core._pipeline.pipeline import Pipeline
from minos_core._pipeline.routing.route import Route
from minos_core._providers.base import Provider
from minos_core._providers.failures import is_too_large
from minos_core._questions.kinds import mistaken_cutoff
from minos_core._questions.question import Question
from minos_core._questions.question_set import QuestionSet, unchecked_set
from minos_core._questions.tag_nouls import TagNoul
from minos_core._support.log import emit
from minos_core._support.settings import Frozen
from minos_core._telemetry import counts


class Escalate(Frozen, fixed="threshold send_on_rest require_sure identity routes"):
    """A stage that asks a stronger provider the questions that the first was unsure of.

    All of a call's unsure questions go in one request. By default, if that request fails or no time
    is left for it, the first answers are returned. A budget error still fails the call.

    Args:
        provider: The stronger provider, or a `Pipeline` that has its own stages.
        threshold: An answer is unsure if its certainty is under this number, from 0 to 1. Give a
            mapping to set one for each question name. By default, a question that the mapping
            leaves out is never escalated.
        send_on_rest: Also send `provider` the questions that `threshold` leaves out, and those that
            the first provider cannot take.
        require_sure: Fail the call if the second request fails. The error's `answers` holds the
            answers that were sure.

    Raises:
        ValueError: A setting is invalid.
    """

    traits = Traits(falls_back=False)
    needs_guard = False

    def __init__(
        self,
        provider: Provider | Pipeline,
        threshold: float | Mapping[str, float],
        *,
        send_on_rest: bool = False,
        require_sure: bool = False,
    ) -> None:
        self.send_on_rest, self.require_sure = send_on_rest, require_sure
        each = dict(threshold) if isinstance(threshold, Mapping) else {"": threshold}
        if not all(isinstance(name, str) for name in each):
            raise ValueError("each key of threshold must be a question's name, as a string")
        for value in each.values():
            if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1:
                raise ValueError(f"a threshold must be a number from 0 to 1, not {value!r}")
        self.threshold = MappingProxyType(each) if isinstance(threshold, Mapping) else threshold
        problems = {name: mistaken_cutoff(value) for name, value in each.items() if name}
        self._mistaken_for_nouls = {name: text for name, text in problems.items() if text}
        self._route = Route(provider)
        self.routes = (self._route,)
        flags = (b" rest" if send_on_rest else b"") + (b" sure" if require_sure else b"")
        self.identity = self._route.identity + encode(sorted(each.items())) + flags

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        for name, problem in self._mistaken_for_nouls.items():
            if name in request.questions and request.questions[name].kind == "noul":
                raise ValueError(f"Escalate: {name}: {problem}")
        ask_first = self._ask_what_fits if self.send_on_rest else self._ask_all
        first = yield from ask_first(request, inner)
        if isinstance(first, DecisionError):
            return first
        unsure = {
            name: question
            for name, question in request.questions.items()
            if first is None or name not in first or self._is_unsure(name, question, first)
        }
        second: Outcome | None = None
        if unsure and request.deadline is not None and inner.clock.now() >= request.deadline:
            second = DecisionTimeoutError("no time was left to escalate", code=NOT_SENT)
        elif unsure:
            counts.add("escalations", len(unsure), request, inner.metadata)
            second = yield from self._route.ask(_with_questions(unsure, request), inner)
            if isinstance(second, DecisionError):
                name = self._route.metadata.provider
                emit("EscalationFailed", provider=name, error_kind=str(second.kind))
        escalated = len(unsure) if isinstance(second, DecisionResponse) else 0
        skipped = len(unsure) - escalated
        counts.annotate_span(
            {"minos.escalation.escalated": escalated, "minos.escalation.skipped": skipped}
        )
        return self._merge(request.questions, first, second, unsure)

    def _merge(
        self,
        questions: QuestionSet,
        first: DecisionResponse | None,
        second: Outcome | None,
        unsure: Mapping[str, object],
    ) -> Outcome:
        if second is None:
            assert first is not None  # without a first answer, every question is escalated
            return first
        if isinstance(second, DecisionResponse):
            # The route may have its own Escalate. If that failed, keep its `not_escalated` mark.
            settled = [n for n, s in second.sources.items() if s.reason != "not_escalated"]
            second = _with_reason(second, settled, reason="escalated")
            return merge_outcomes(questions, [second] if first is None else [first, second])
        if first is None:
            return second
        has_all_answers = len(first) == len(questions)
        if has_all_answers and not self.require_sure and fault_of(second).blame != "budget":
            first = _with_reason(first, unsure, reason="not_escalated", cause=str(second.kind))
            return merge_outcomes(questions, [first, second])
        error = merge_outcomes(questions, [first, second], failure=second)
        assert isinstance(error, DecisionError)
        error.answers = {**{n: first[n] for n in first if n not in unsure}, **second.answers}
        return error

    def _ask_all(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome | None]:
        named = self.threshold
        is_named = isinstance(named, Mapping) and named
        if is_named and all(
            self._threshold_for(*each) is None for each in request.questions.items()
        ):
            problem = (
                f"Escalate has thresholds for {', '.join(is_named)}, but none of them was asked"
            )
            warnings.warn(problem, stacklevel=1)
        return inner(request)

    def _ask_what_fits(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome | None]:
        """The first provider's answers to some of the questions, or None if it can take none."""
        asked = request.questions.items()
        fitting = {
            name: each for name, each in asked if self._threshold_for(name, each) is not None
        }
        while fitting:
            outcome = yield from inner(_with_questions(fitting, request))
            if not isinstance(outcome, DecisionError):
                return outcome
            is_beyond_it = is_too_large(outcome) or outcome.code == "unreadable"
            if not isinstance(outcome, UnsupportedError) and not is_beyond_it:
                return outcome
            if outcome.code in MODEL_CODES:  # a wrong model name must not go unnoticed
                return outcome
            failed = {failure.question for failure in outcome.failures}
            unfit = (fitting.keys() & failed) or set(fitting)
            fitting = {name: each for name, each in fitting.items() if name not in unfit}
        return None

    def _threshold_for(self, name: str, question: Question[Any]) -> float | None:
        if not isinstance(named := self.threshold, Mapping):
            return named
        return named.get(name, named.get(question.owner) if isinstance(question, TagNoul) else None)

    def _is_unsure(self, name: str, question: Question[Any], response: DecisionResponse) -> bool:
        return bool(
            (response[name].certainty or 0.0) < (self._threshold_for(name, question) or 0.0)
        )


def _with_questions(
    questions: Mapping[str, Question[Any]], request: DecisionRequest
) -> DecisionRequest:
    if len(questions) == len(request.questions):
        return request
    return request.replace(questions=unchecked_set(questions))


def _with_reason(
    response: DecisionResponse, names: Iterable[str], **changes: str
) -> DecisionResponse:
    sources = response.sources
    return response.replace(
        sources={name: structs.replace(sources[name], **changes) for name in names}
    )
