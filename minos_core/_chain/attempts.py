"""The provider's end of the chain, where each attempt is counted and reported, once."""

from collections.abc import Sequence
from types import FunctionType
from typing import Any

from msgspec import Struct, structs

from minos_core._chain.guard import Step
from minos_core._chain.meter import count_cost, reserve
from minos_core._chain.pricing import Quote
from minos_core._errors import DecisionError, UnsupportedError, ValidationError
from minos_core._flow.effects import Flow, HttpResponse
from minos_core._flow.faults import CONNECT_FAILED, fault_of
from minos_core._flow.runtime import Metadata, Runtime
from minos_core._money.account import Reservation
from minos_core._providers.base import Provider


class Attempt(Struct):
    """One attempt at a provider, as it is reported to a watcher. See `DecisionRequest.watched_by`.

    Attributes:
        request: What was asked: a `DecisionRequest`, or a `ServiceRequest` for a raw call.
        metadata: The metadata of the provider that was asked.
        started: When it began, on the client's clock.
        timeout: The seconds that it was allowed.
        outcome: What the provider returned, or the exception that ended it, such as a cancellation.
        reply: The last HTTP reply, if one came.
        was_sent: Whether the request may have reached the provider.
        cost: What it cost in US dollars, or None if that is unknown.
        is_estimated: Whether Minos calculated `cost`, because the provider did not report it.
    """

    request: Any
    metadata: Metadata
    started: float
    timeout: float
    outcome: Any = None
    reply: HttpResponse | None = None
    was_sent: bool = False
    cost: float | None = 0.0
    is_estimated: bool = False

    def __repr__(self) -> str:
        return f"Attempt({self.metadata.provider}, was_sent={self.was_sent}, cost={self.cost})"


def last_reply(attempts: list[Attempt]) -> HttpResponse | None:
    """The reply of the last attempt that got one. A hedged request has several attempts."""
    return next((each.reply for each in reversed(attempts) if each.reply is not None), None)


def reported(evaluate: Step, provider: Provider, request: Any, runtime: Runtime) -> Flow[Any]:
    """Make one attempt within the call's budgets, and tell the call's watchers how it went."""
    if request.call.budgets:
        return _within_budgets(evaluate, provider, request, runtime)
    return _attempt(evaluate, provider, request, runtime, None, ())


def _within_budgets(
    evaluate: Step, provider: Provider, request: Any, runtime: Runtime
) -> Flow[Any]:
    reservations: list[Reservation] = []
    quote, outcome = Quote(request, provider, runtime), None
    try:
        try:
            outcome = (yield from reserve(reservations, quote, request, runtime)) or (
                yield from _attempt(evaluate, provider, request, runtime, quote, reservations)
            )
        finally:
            _release(reservations, was_cancelled=outcome is None)
    except KeyboardInterrupt:  # it may have come during the release
        _release(reservations, was_cancelled=True)
        raise
    for reservation in reservations:
        if reservation.account.should_settle(reservation):
            yield from reservation.account.settle(request.deadline)
    return outcome


def _release(reservations: Sequence[Reservation], was_cancelled: bool) -> None:
    for reservation in reservations:
        reservation.account.release(reservation, was_cancelled)


def _attempt(
    evaluate: Step,
    provider: Provider,
    request: Any,
    runtime: Runtime,
    quote: Quote | None,
    reservations: Sequence[Reservation],
) -> Flow[Any]:
    attempt = Attempt(request, provider.metadata, runtime.clock.now(), runtime.timeout)
    if request.deadline is not None:
        attempt.timeout = min(attempt.timeout, request.deadline - attempt.started)
    try:
        return (yield from _run_and_record(evaluate, attempt, runtime))
    finally:
        count_cost(attempt, provider, quote, reservations, runtime)
        _report(attempt)


def _report(attempt: Attempt) -> None:
    watchers = attempt.request.call.watchers
    # Skip the copy for a single plain function, such as the metrics' watcher: it keeps nothing.
    if len(watchers) > 1 or (watchers and type(watchers[0]) is not FunctionType):
        attempt.request = unwatched(attempt.request)
    for watcher in watchers:
        watcher(attempt)


def unwatched(request: Any) -> Any:
    """`request` without its watchers, so that a watcher can keep it without a reference cycle."""
    return structs.replace(request, call=structs.replace(request.call, watchers=()))


def _run_and_record(evaluate: Step, attempt: Attempt, runtime: Runtime) -> Flow[Any]:
    """Run the provider's flow, and fill in the attempt's `reply`, `outcome` and `was_sent`."""
    # Stepped by hand, because `relay` would add generators to every row of a batch.
    flow = None
    try:
        flow = evaluate(attempt.request, runtime)
        effect = next(flow)
        attempt.was_sent = True
        while True:
            try:
                answer = yield effect
            except BaseException as error:
                effect = flow.throw(error)
            else:
                if isinstance(answer, HttpResponse):
                    attempt.reply = answer
                del effect  # the request's body is not needed while the reply is decoded
                effect = flow.send(answer)
    except StopIteration as done:
        attempt.outcome = outcome = done.value
        attempt.was_sent = attempt.reply is not None or not _was_stopped_before_sending(outcome)
        return outcome
    except BaseException as error:
        attempt.outcome = error
        raise
    finally:
        if flow is not None:
            flow.close()


def _was_stopped_before_sending(outcome: object) -> bool:
    if not isinstance(outcome, DecisionError) or outcome.status is not None:
        return False
    return (
        isinstance(outcome, ValidationError | UnsupportedError)
        or outcome.code == CONNECT_FAILED
        or fault_of(outcome).blame in ("client", "setup", "rate_limit")
    )
