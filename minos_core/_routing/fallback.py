"""Tries other providers when one fails."""

from collections.abc import Callable

from msgspec import structs

from minos_core._answers.response import DecisionResponse, Outcome, with_extra_usage
from minos_core._chain import Inner
from minos_core._effects import Flow
from minos_core._errors import DecisionError, DisposedError, ErrorKind, affects_every_call
from minos_core._log import emit
from minos_core._pipeline import Pipeline
from minos_core._providers.base import Provider
from minos_core._request import DecisionRequest
from minos_core._routing.route import Route
from minos_core._routing.signals import annotate_span
from minos_core._settings import Frozen
from minos_core._usage import NO_USAGE, Usage

_ABOUT_THE_REQUEST = (ErrorKind.Validation, ErrorKind.InvalidQuestions, ErrorKind.Refused)


def _is_providers_fault(error: DecisionError) -> bool:
    return error.kind not in _ABOUT_THE_REQUEST


def _is_set_up_wrongly(error: DecisionError) -> bool:
    return not isinstance(error, DisposedError) and affects_every_call(error)


class Fallback(Frozen, fixed="should_fall_back identity routes"):
    """On a failure, asks each of `providers` in turn. The state reaches every one that is tried.

    Give a `Pipeline` in place of a provider to set its retries, cache, limiter or timeout. Under
    a deadline each provider gets an equal share of the time that is left.
    """

    def __init__(
        self,
        *providers: Provider | Pipeline,
        should_fall_back: Callable[[DecisionError], bool] = _is_providers_fault,
    ) -> None:
        if not providers:
            raise ValueError("Fallback needs at least one provider to fall back to")
        if not callable(should_fall_back):
            raise ValueError("should_fall_back must be a function of the error")
        self.should_fall_back = should_fall_back
        self.routes = tuple(map(Route, providers))
        for route in self.routes[:-1]:
            route._fallback = self
        self.identity = b"fallback" + b"".join(route.identity for route in self.routes)

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        outcome = yield from inner(_share(request, inner, len(self.routes) + 1))
        first, steps, name = outcome, 0, inner.metadata.provider
        wasted = NO_USAGE  # a failure may have been paid for
        for route in self.routes:
            if not isinstance(outcome, DecisionError) or not self._goes_on(outcome, request, inner):
                break
            cause, following = str(outcome.kind), route.metadata.provider
            wasted += outcome.usage
            emit("FallingBack", provider=name, error_kind=cause, next_provider=following)
            outcome = yield from route.ask(_share(request, inner, len(self.routes) - steps), inner)
            steps, name = steps + 1, following
            if isinstance(outcome, DecisionResponse):
                outcome = _as_fallback(outcome, cause, wasted)
        if isinstance(outcome, DecisionError) and isinstance(first, DecisionError):
            wasted += outcome.usage
            if _is_set_up_wrongly(outcome) and not _is_set_up_wrongly(first):
                outcome = first  # or a broken spare would turn one passing fault into a batch's end
            outcome.usage = wasted
        answered = (
            {} if isinstance(outcome, DecisionError) else {"minos.fallback.answered_by": name}
        )
        annotate_span({"minos.fallback.steps": steps, **answered})
        return outcome

    def _goes_on(self, error: DecisionError, request: DecisionRequest, inner: Inner) -> bool:
        is_late = request.deadline is not None and inner.clock.now() >= request.deadline
        return not is_late and not isinstance(error, DisposedError) and self.should_fall_back(error)


def _share(request: DecisionRequest, inner: Inner, providers_left: int) -> DecisionRequest:
    if request.deadline is None:
        return request
    now = inner.clock.now()
    return request.replace(deadline=now + (request.deadline - now) / providers_left)


def _as_fallback(response: DecisionResponse, cause: str, wasted: Usage) -> DecisionResponse:
    sources = {
        name: structs.replace(source, reason="fallback", cause=cause)
        for name, source in response.sources.items()
    }
    return with_extra_usage(response.replace(sources=sources), wasted)
