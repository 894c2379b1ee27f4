"""Tries other providers when one fails, or is slow under a deadline."""

from collections.abc import Callable
from functools import partial

from msgspec import structs

from minos_core._answers.response import DecisionResponse, Outcome
from minos_core._chain.inner import Inner
from minos_core._errors import DecisionError, ErrorKind
from minos_core._flow.effects import Flow, Spawn
from minos_core._flow.faults import fault_of
from minos_core._flow.merging import merge_outcomes
from minos_core._flow.probe import is_blocked
from minos_core._flow.request import DecisionRequest
from minos_core._flow.runtime import Metadata
from minos_core._flow.tasks import Task, cancel_newest_first, wait_for_any
from minos_core._pipeline.pipeline import Pipeline
from minos_core._pipeline.routing.route import Route
from minos_core._providers.base import Provider
from minos_core._stages.circuit import Circuit
from minos_core._support.log import emit
from minos_core._support.settings import Frozen, positive
from minos_core._telemetry import counts

_ABOUT_THE_REQUEST = (ErrorKind.Validation, ErrorKind.InvalidQuestions, ErrorKind.Refused)
_FAILURES_TO_OPEN = 5


def _is_providers_fault(error: DecisionError) -> bool:
    return error.kind not in _ABOUT_THE_REQUEST


class Fallback(Frozen, fixed="should_fall_back cooldown identity routes"):
    """A stage that asks other providers, in order, when the first one fails.

    Every provider that is tried receives the state. Under a deadline, each provider gets an equal
    share of the time that is left. When its share ends the next one starts too, and the first
    answer wins.

    Args:
        *providers: The providers to fall back to. Give a `Pipeline` in place of a provider to set
            its retries, cache, limiter or timeout.
        should_fall_back: Says whether an error moves on to the next provider. By default every
            error does, except invalid requests, invalid questions and refusals. A budget error or a
            closed client never does.
        cooldown: Seconds for which a provider that is down is skipped, as by a `CircuitBreaker`. If
            all are down, one is still tried. With None, none is ever skipped. A batch ignores this,
            and probes the provider itself.

    Raises:
        ValueError: There is no provider, or a setting is invalid.
    """

    needs_guard = False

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
        self.routes = tuple(map(Route, providers))
        self.identity = b"fallback" + b"".join(route.identity for route in self.routes)
        # Keyed by route for the fallbacks, and by metadata for the primary provider, because one
        # stage may be used with several primaries.
        self._circuits: dict[Route | Metadata, Circuit] = {}

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        keys: list[Route | Metadata] = [inner.metadata, *self.routes]
        circuits = [self._circuit(key, request) for key in keys]
        return _FallbackCall(self, circuits, request, inner).run()

    def _circuit(self, key: Route | Metadata, request: DecisionRequest) -> Circuit | None:
        if self.cooldown is None:
            return None
        known = self._circuits.get(key)
        known = known or self._circuits.setdefault(key, Circuit(_FAILURES_TO_OPEN, self.cooldown))
        return known.for_call(request.call)


class _FallbackCall:
    """The state of one call. A provider's `place` is 0 for the primary, then 1, 2 and so on."""

    def __init__(
        self,
        stage: Fallback,
        circuits: list[Circuit | None],
        request: DecisionRequest,
        inner: Inner,
    ) -> None:
        self._stage, self._circuits = stage, circuits
        self._request, self._inner = request, inner
        self._names = [inner.metadata.provider, *(each.metadata.provider for each in stage.routes)]
        self._outcomes: dict[int, Outcome] = {}  # by place
        self._causes: dict[int, str] = {}  # why each later provider was asked
        self._winner: int | None = None

    def run(self) -> Flow[Outcome]:
        deadline = self._request.deadline
        if deadline is None:
            yield from self._ask_in_turn()
        elif interruption := (yield from self._ask_overlapping(deadline)):
            return interruption
        if all(map(is_blocked, self._outcomes.values())):
            yield from self._probe_one()
        answered_by = None if self._winner is None else self._names[self._winner]
        attributes = {
            "minos.fallback.steps": len(self._causes),
            "minos.fallback.answered_by": answered_by,
        }
        counts.annotate_span(
            {name: value for name, value in attributes.items() if value is not None}
        )
        return self._result()

    def _ask_in_turn(self) -> Flow[None]:
        for place in range(len(self._names)):
            if place:
                self._report_fallback(place)
            self._note(place, (yield from self._ask(place, self._request)))
            if not self._may_try_next():
                break

    def _ask_overlapping(self, deadline: float) -> Flow[DecisionError | None]:
        """Start each provider when the one before it fails, or has used its share of the time."""
        clock, count = self._inner.clock, len(self._names)
        tasks: list[Task[Outcome]] = []
        is_next_due, share_ends_at = True, deadline
        try:
            while True:
                if is_next_due:
                    if tasks:
                        self._report_fallback(len(tasks))
                    share_ends_at = clock.now() + (deadline - clock.now()) / (count - len(tasks))
                    tasks.append((yield Spawn(self._ask(len(tasks), self._request))))
                running = [task for place, task in enumerate(tasks) if place not in self._outcomes]
                has_next = len(tasks) < count and self._may_try_next()
                left = max(0.0, share_ends_at - clock.now()) if has_next else None
                if interruption := (yield from wait_for_any(running, left)):
                    return interruption
                ended_before = len(self._outcomes)
                for place, task in enumerate(tasks):
                    if task.done.is_set and place not in self._outcomes:
                        self._note(place, task.result())
                is_share_over = len(self._outcomes) == ended_before
                is_next_due = (
                    len(tasks) < count
                    and self._may_try_next()
                    and clock.now() < deadline
                    and (is_share_over or len(tasks) - 1 in self._outcomes)
                )
                if is_share_over and not is_next_due:
                    count = len(tasks)  # the deadline has passed, so start no more
                if not is_next_due and self._is_decided(len(tasks)):
                    return None
        finally:
            cancel_newest_first(tasks)

    def _is_decided(self, started: int) -> bool:
        """Whether one has answered, or no provider is running whose answer could still count."""
        if self._winner is not None:
            return True
        for place in range(started):
            if place not in self._outcomes:
                return False
            if not self._falls_back(self._outcomes[place]):
                break
        return True

    def _probe_one(self) -> Flow[None]:
        """Every circuit is open. Probe the provider tried longest ago, in case it has recovered."""
        tried_at = [circuit.tried_at for circuit in self._circuits if circuit is not None]
        if tried_at:
            place = tried_at.index(min(tried_at))
            outcome = yield from self._ask(place, self._request.with_call(ignores_circuit=True))
            self._outcomes = {}
            self._note(place, outcome)

    def _ask(self, place: int, request: DecisionRequest) -> Flow[Outcome]:
        circuit, breaker = self._circuits[place], None
        if circuit is not None:
            breaker = partial(circuit.run, was_overtaken=lambda: (self._winner or 0) > place)
        if place == 0:
            return (yield from self._inner(request.with_call(breaker=breaker)))
        return (yield from self._stage.routes[place - 1].ask(request, self._inner, breaker=breaker))

    def _note(self, place: int, outcome: Outcome) -> None:
        self._outcomes[place] = outcome
        if self._winner is None and isinstance(outcome, DecisionResponse):
            self._winner = place

    def _may_try_next(self) -> bool:
        return all(map(self._falls_back, self._outcomes.values()))

    def _falls_back(self, outcome: Outcome) -> bool:
        if not isinstance(outcome, DecisionError):
            return False
        if fault_of(outcome).blame in ("closed", "budget"):
            return False
        return is_blocked(outcome) or self._stage.should_fall_back(outcome)

    def _report_fallback(self, place: int) -> None:
        before = self._outcomes.get(place - 1)
        cause = str(before.kind if isinstance(before, DecisionError) else ErrorKind.Timeout)
        self._causes[place], following = cause, self._names[place]
        emit(
            "FallingBack",
            provider=self._names[place - 1],
            error_kind=cause,
            next_provider=following,
        )
        attributes = {"error.type": cause, "minos.fallback.to": following}
        counts.add("fallbacks", 1, self._request, self._inner.metadata, attributes)

    def _result(self) -> Outcome:
        outcomes = [self._outcomes[place] for place in sorted(self._outcomes)]
        errors = [outcome for outcome in outcomes if isinstance(outcome, DecisionError)]
        if self._winner is None:
            failure = errors[-1] if _should_report_last(errors[-1], errors[0]) else errors[0]
            return merge_outcomes(self._request.questions, errors, failure=failure)
        response = self._outcomes[self._winner]
        if self._winner and isinstance(response, DecisionResponse):
            changes = {"reason": "fallback", "cause": self._causes[self._winner]}
            response = response.replace(
                sources={n: structs.replace(s, **changes) for n, s in response.sources.items()}
            )
        return merge_outcomes(self._request.questions, [*errors, response]) if errors else response


def _should_report_last(last: DecisionError, first: DecisionError) -> bool:
    """Whether to return the last provider's error rather than the first's.

    An open circuit says nothing new. And a fallback's setup error, such as a wrong key, would end a
    whole batch although the primary's failure may be transient.
    """
    is_fallback_misconfigured = fault_of(last).blame == "setup" and fault_of(first).blame != "setup"
    return not is_blocked(last) and not is_fallback_misconfigured
