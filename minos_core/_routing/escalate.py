"""Puts the questions that a provider was unsure of to a stronger one."""

import warnings
from collections.abc import Mapping
from types import MappingProxyType

from msgspec import structs

from minos_core._answers.response import DecisionResponse, Outcome, assemble, with_extra_usage
from minos_core._chain import Inner
from minos_core._content.plain import encode
from minos_core._effects import Flow
from minos_core._errors import BUDGET_CODES, DecisionError, ErrorKind
from minos_core._log import emit
from minos_core._pipeline import Pipeline
from minos_core._providers.base import Provider
from minos_core._questions.question_set import QuestionSet
from minos_core._request import DecisionRequest
from minos_core._routing.route import Route
from minos_core._settings import Frozen
from minos_core._signals import counts
from minos_core._usage import NO_USAGE


class Escalate(Frozen, fixed="threshold identity routes"):
    """Asks `provider`, in one request, the questions whose certainty is under `threshold`.

    `threshold` is one number, or one per question name; a question that is left out is never
    escalated. If the second request fails or no time is left, the first answers stand.
    """

    def __init__(
        self, provider: Provider | Pipeline, threshold: float | Mapping[str, float]
    ) -> None:
        each = dict(threshold) if isinstance(threshold, Mapping) else {"": threshold}
        if not all(isinstance(name, str) for name in each):
            raise ValueError("thresholds are by the question's name, which is a string")
        for value in each.values():
            if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1:
                raise ValueError(f"a threshold must be a number from 0 to 1, not {value!r}")
        self.threshold = MappingProxyType(each) if isinstance(threshold, Mapping) else threshold
        self._route = Route(provider)
        self.routes = (self._route,)
        self.identity = self._route.identity + encode(sorted(each.items()))

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        named = self.threshold
        if isinstance(named, Mapping) and named and named.keys().isdisjoint(request.questions):
            problem = f"Escalate has thresholds for {', '.join(named)}, but none of them was asked"
            warnings.warn(problem, stacklevel=1)
        first = yield from inner(request)
        if isinstance(first, DecisionError):
            return first
        unsure = {name: request.questions[name] for name in first if self._is_unsure(name, first)}
        escalated = 0
        if unsure and request.deadline is not None and inner.clock.now() >= request.deadline:
            first = _left_standing(first, unsure, ErrorKind.Timeout)
        elif unsure:
            counts.add("escalations", len(unsure), request, inner)
            subset = request.replace(questions=QuestionSet._trusted(unsure))
            second = yield from self._route.ask(subset, inner)
            if isinstance(second, DecisionError) and second.code in BUDGET_CODES:
                return _with_sure_answers(second, first, unsure)
            if isinstance(second, DecisionError):
                name = self._route.metadata.provider
                emit("EscalationFailed", provider=name, error_kind=str(second.kind))
                first = with_extra_usage(_left_standing(first, unsure, second.kind), second.usage)
            else:
                first, escalated = _merge(first, second), len(unsure)
        counts.annotate_span(
            {
                "minos.escalation.escalated": escalated,
                "minos.escalation.skipped": len(unsure) - escalated,
            }
        )
        return first

    def _is_unsure(self, name: str, response: DecisionResponse) -> bool:
        threshold = self.threshold
        least = threshold.get(name, 0.0) if isinstance(threshold, Mapping) else threshold
        return bool((response[name].certainty or 0.0) < least)


def _with_sure_answers(
    error: DecisionError, first: DecisionResponse, unsure: Mapping[str, object]
) -> DecisionError:
    error.answers = {**{name: first[name] for name in first if name not in unsure}, **error.answers}
    error.usage += NO_USAGE if first.is_cached else first.usage
    return error


def _left_standing(
    first: DecisionResponse, unsure: Mapping[str, object], cause: ErrorKind
) -> DecisionResponse:
    changes = {"reason": "not_escalated", "cause": str(cause)}
    sources = first.sources
    return first.replace(
        sources={name: structs.replace(sources[name], **changes) for name in unsure}
    )


def _merge(first: DecisionResponse, second: DecisionResponse) -> DecisionResponse:
    answers, sources = {**first, **second}, dict(first.sources)
    for name, source in second.sources.items():
        sources[name] = structs.replace(source, reason="escalated")
    # A cached half was paid for by another call, so it counts only if both halves are cached.
    paid = [response.usage for response in (first, second) if not response.is_cached]
    origin = structs.replace(
        first._origin,
        usage=sum(paid or [first.usage, second.usage], NO_USAGE),
        sources=tuple(sources.values()),
        is_cached=not paid,
    )
    return assemble(first._questions, tuple(answers.values()), origin)
