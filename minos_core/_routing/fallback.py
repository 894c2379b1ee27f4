"""Tries other providers when one fails."""

from collections.abc import Callable

from msgspec import structs

from minos_core._answers.response import DecisionResponse, Outcome, with_extra_usage
from minos_core._chain import Inner
from minos_core._effects import Flow
from minos_core._errors import (
    BUDGET_CODES,
    CIRCUIT_OPEN,
    DecisionError,
    DisposedError,
    ErrorKind,
    affects_every_call,
)
from minos_core._log import emit
from minos_core._pipeline import Pipeline
from minos_core._providers.base import Metadata, Provider
from minos_core._request import DecisionRequest, InsistingContext
from minos_core._routing.route import Route
from minos_core._settings import Frozen, positive
from minos_core._signals import counts
from minos_core._stages.breaker import CircuitBreaker
from minos_core._usage import NO_USAGE, Usage

_ABOUT_THE_REQUEST = (ErrorKind.Validation, ErrorKind.InvalidQuestions, ErrorKind.Refused)


def _is_providers_fault(error: DecisionError) -> bool:
    return error.kind not in _ABOUT_THE_REQUEST


def _is_set_up_wrongly(error: DecisionError) -> bool:
    is_ours = isinstance(error, DisposedError) or error.code in BUDGET_CODES
    return not is_ours and affects_every_call(error)


class _Spare(Route):
    def __init__(self, target: Provider | Pipeline, owner: "Fallback", has_spare: bool) -> None:
        super().__init__(target)
        self._has_spare, self._falls_back = has_spare, owner._falls_back
        self._memory = None if owner.cooldown is None else CircuitBreaker(cooldown=owner.cooldown)

    def _memory_of(self, provider: Metadata) -> CircuitBreaker | None:
        return self._memory


class Fallback(Frozen, fixed="should_fall_back cooldown identity routes"):
    """On a failure, asks each of `providers` in turn. The state reaches every one that is tried.

    Give a `Pipeline` in place of a provider to set its retries, cache, limiter or timeout. Under
    a deadline each provider gets an equal share of the time that is left.

    A provider that is down is passed over for `cooldown` seconds, as by a `CircuitBreaker`; with
    None, each is always tried. If all are out, one is still tried. `should_fall_back` says which
    errors go on to the next: by default, those that are not about the request. A wrong setting
    raises `ValueError`.
    """

    _has_spare = True

    def __init__(
        self,
        *providers: Provider | Pipeline,
        should_fall_back: Callable[[DecisionError], bool] = _is_providers_fault,
        cooldown: float | None = 30.0,
    ) -> None:
        if not providers:
            raise ValueError("Fallback needs at least one provider to fall back to")
        if not callable(should_fall_back):
            raise ValueError("should_fall_back must be a function of the error")
        self.should_fall_back = should_fall_back
        self.cooldown = None if cooldown is None else positive("cooldown", cooldown)
        self._memories: dict[Metadata, CircuitBreaker] = {}  # of each provider that is put first
        self.routes = tuple(
            _Spare(provider, self, number < len(providers))
            for number, provider in enumerate(providers, 1)
        )
        self.identity = b"fallback" + b"".join(route.identity for route in self.routes)

    def _memory_of(self, provider: Metadata) -> CircuitBreaker | None:
        if self.cooldown is None:
            return None
        known = self._memories.get(provider)
        return known or self._memories.setdefault(provider, CircuitBreaker(cooldown=self.cooldown))

    def _falls_back(self, error: DecisionError) -> bool:
        if isinstance(error, DisposedError) or error.code in BUDGET_CODES:
            return False
        return error.code == CIRCUIT_OPEN or self.should_fall_back(error)

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        outcome = yield from inner(_share(request, inner, len(self.routes) + 1))
        first, steps, name = outcome, 0, inner.metadata.provider
        wasted = NO_USAGE  # a failure may have been paid for
        answers: dict[str, object] = {}  # or have answered some questions
        are_all_out = _is_out(outcome)
        for route in self.routes:
            if not isinstance(outcome, DecisionError) or not self._goes_on(outcome, request, inner):
                break
            cause, following = str(outcome.kind), route.metadata.provider
            wasted, answers = wasted + outcome.usage, {**outcome.answers, **answers}
            emit("FallingBack", provider=name, error_kind=cause, next_provider=following)
            about = {"error.type": cause, "minos.fallback.to": following}
            counts.add("fallbacks", 1, request, inner, about)
            outcome = yield from route.ask(_share(request, inner, len(self.routes) - steps), inner)
            steps, name, are_all_out = steps + 1, following, are_all_out and _is_out(outcome)
            if isinstance(outcome, DecisionResponse):
                outcome = _as_fallback(outcome, cause, wasted)
        if are_all_out and self.cooldown is not None:
            name, outcome = yield from self._try_one(request, inner)
        if isinstance(outcome, DecisionError) and isinstance(first, DecisionError):
            wasted, answers = wasted + outcome.usage, {**outcome.answers, **answers}
            if _is_out(outcome) or (_is_set_up_wrongly(outcome) and not _is_set_up_wrongly(first)):
                outcome = first  # or a broken spare would turn one passing fault into a batch's end
            outcome.usage, outcome.answers = wasted, answers
        answered = (
            {} if isinstance(outcome, DecisionError) else {"minos.fallback.answered_by": name}
        )
        counts.annotate_span({"minos.fallback.steps": steps, **answered})
        return outcome

    def _goes_on(self, error: DecisionError, request: DecisionRequest, inner: Inner) -> bool:
        is_late = request.deadline is not None and inner.clock.now() >= request.deadline
        return not is_late and self._falls_back(error)

    def _try_one(self, request: DecisionRequest, inner: Inner) -> Flow[tuple[str, Outcome]]:
        """The provider that was tried longest ago, so that whichever recovers is soon found."""
        request = structs.replace(request, context=InsistingContext(request.context))
        memories = [self._memory_of(inner.metadata), *(route._memory for route in self.routes)]
        tried_at = [memory._tried_at for memory in memories if memory is not None]
        if (place := tried_at.index(min(tried_at))) == 0:
            return inner.metadata.provider, (yield from inner(request))
        route = self.routes[place - 1]
        outcome = yield from route.ask(request, inner)
        if isinstance(outcome, DecisionResponse):
            outcome = _as_fallback(outcome, ErrorKind.Overloaded.value, NO_USAGE)
        return route.metadata.provider, outcome


def _is_out(outcome: Outcome) -> bool:
    return isinstance(outcome, DecisionError) and outcome.code == CIRCUIT_OPEN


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
