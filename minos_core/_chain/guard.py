"""Enforces the contracts of a flow on a stage or provider, unless it sets `needs_guard = False`.

The contracts: no effect outlasts the deadline, a failure is returned and not raised, the caller's
state is not changed, and a provider answers the questions that it was asked.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

from msgspec import structs

from minos_core._answers.response import DecisionResponse
from minos_core._chain.traits import needs_guard
from minos_core._errors import DecisionError, DecisionTimeoutError, InvalidResponseError
from minos_core._flow.call import PLAIN_CALL, Call
from minos_core._flow.clock import Clock
from minos_core._flow.effects import Effect, Flow, Invoke, Send, Sleep, Spawn, Wait, finished, relay
from minos_core._flow.request import DecisionRequest, with_own_state
from minos_core._flow.runtime import Runtime
from minos_core._providers.base import Provider

T = TypeVar("T")
Step = Callable[[Any, Any], Flow[Any]]
# Seconds that an effect may run past the deadline. Work that stops at the deadline by itself then
# has time to report its own error.
_GRACE = 0.05


def guard_stage(step: Step, runtime: Runtime, for_call: Callable[[Any, Call], Any]) -> Step:
    """Guard a stage. `for_call` makes the stage's `inner` for a call that is not plain."""

    def guarded(request: Any, inner: Any) -> Flow[Any]:
        if request.call is not PLAIN_CALL:
            inner = for_call(inner, request.call)
        flow = _start(step, request, inner, runtime)
        last_flow: object = inner.last_flow
        if flow is last_flow:  # the stage returned `inner(request)` as it is
            inner.last_flow = None
            return flow
        if request.deadline is not None:
            batch = request.call.batch
            extension = float if batch is None else batch.extension_for(request)
            flow = within_deadline(flow, request.deadline, runtime.clock, extension)
        return _checked_outcome(flow, None)

    return guarded


def guard_provider(provider: Provider, step: Step, runtime: Runtime) -> Step:
    """Guard `step`, which is one of the provider's methods, if it needs that."""
    name = getattr(step, "__name__", "")
    if hasattr(type(provider), name) and not needs_guard(provider, name):
        return step

    def guarded(request: Any, onward: object) -> Flow[Any]:
        flow = _start(step, request, onward, runtime)
        if request.deadline is not None:
            flow = within_deadline(flow, request.deadline, runtime.clock)
        return _checked_outcome(flow, request if type(request) is DecisionRequest else None)

    return guarded


def _start(step: Step, request: Any, onward: object, runtime: Runtime) -> Flow[Any]:
    if type(request) is DecisionRequest:
        request = with_own_state(request, runtime.limits.max_depth)
    try:
        return step(request, onward)
    except DecisionError as error:
        return finished(error)


def _checked_outcome(flow: Flow[Any], asked: DecisionRequest | None) -> Flow[Any]:
    """Return a raised `DecisionError` as a value, and fit a response to the questions `asked`."""
    try:
        outcome = yield from flow
        if asked is None or isinstance(outcome, DecisionError):
            return outcome
        if not isinstance(outcome, DecisionResponse):
            return InvalidResponseError(f"the provider gave a {type(outcome).__name__}")
        if outcome._questions is not asked.questions:
            refitted = DecisionResponse(asked.questions, outcome, usage=outcome.usage)
            sources = tuple(map(outcome.sources.get, refitted)) if outcome._origin.sources else ()
            refitted._origin = structs.replace(outcome._origin, sources=sources)
            return refitted
        return outcome
    except DecisionError as error:
        return error


def within_deadline(
    flow: Flow[T], deadline: float, clock: Clock, extension: Callable[[], float] = float
) -> Flow[T | DecisionError]:
    """Run `flow` with none of its effects, nor its children's, lasting past `deadline`.

    `extension` gives the seconds by which the deadline has been put off. By default that is 0.
    """
    timeout_was_shortened = False

    def perform(effect: Effect) -> Flow[Any]:
        nonlocal timeout_was_shortened
        put_off = extension()
        left = max(0.0, deadline + put_off - clock.now())
        if left == math.inf and not isinstance(effect, Spawn):
            return (yield effect)
        if isinstance(effect, Invoke) and effect.on_done is None:
            if timeout_was_shortened := effect.timeout is None or effect.timeout > left:
                effect = structs.replace(effect, timeout=left)
        elif isinstance(effect, Send) and effect.timeout > left + _GRACE:
            effect = structs.replace(effect, timeout=left)
        elif isinstance(effect, Sleep) and effect.seconds > left:
            return (yield Sleep(left)) or _deadline_error()
        elif isinstance(effect, Wait) and (
            effect.timeout is None or effect.timeout > left + _GRACE
        ):
            interruption = yield Wait(effect.signal, left + _GRACE)
            if interruption or effect.signal.is_set:
                return interruption
            if extension() == put_off:
                return _deadline_error()
            timeout = effect.timeout and effect.timeout - left - _GRACE
            return (yield from perform(Wait(effect.signal, timeout)))
        elif isinstance(effect, Spawn) and not effect.detached:
            effect = Spawn(within_deadline(effect.flow, deadline, clock, extension))
        return (yield effect)

    try:
        return (yield from relay(flow, perform))
    except TimeoutError:
        if not timeout_was_shortened:
            raise
    return _deadline_error()


def _deadline_error() -> DecisionTimeoutError:
    return DecisionTimeoutError("the deadline passed")
