"""Holds users' stages and providers to the contracts that Minos's own keep by themselves."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

from msgspec import structs

from minos_core._answers.response import DecisionResponse
from minos_core._clock import Clock
from minos_core._effects import Effect, Flow, Invoke, Send, Sleep, Spawn, Wait, finished, relay
from minos_core._errors import DecisionError, DecisionTimeoutError, InvalidResponseError
from minos_core._providers.base import Runtime
from minos_core._request import DecisionRequest, with_own_state

T = TypeVar("T")
Step = Callable[[Any, Any], Flow[Any]]
_CORE = os.path.dirname(__file__) + os.sep
# A wait for work that ends at the deadline by itself gets this long to hear of it.
_GRACE = 0.05
_SLIGHT_WAIT = 0.1  # as a share of the time that a call has left


def _is_ours(code: Any) -> bool:
    return code is not None and code.co_filename.startswith(_CORE)


def guard(step: Step, runtime: Runtime, *, answers: bool = False) -> Step:
    """`step`, with its own state, its deadline held and its raised failures as outcomes.

    Set `answers` for a provider, whose response must be to the questions that it was asked.
    """
    if _is_ours(getattr(step, "__code__", None)):
        return step

    def guarded(request: Any, onward: object) -> Flow[Any]:
        if type(request) is DecisionRequest:
            request = with_own_state(request, runtime.limits.max_depth)
        try:
            flow = step(request, onward)
        except DecisionError as error:
            return finished(error)
        if not answers and _is_ours(getattr(flow, "gi_code", None)):
            return flow  # the stage only handed on
        if request.deadline is not None:
            flow = within_deadline(flow, request.deadline, runtime.clock)
        return _outcome(flow, request if answers else None)

    return guarded


def _outcome(flow: Flow[Any], asked: DecisionRequest | None) -> Flow[Any]:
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


def within_deadline(flow: Flow[T], deadline: float, clock: Clock) -> Flow[T | DecisionError]:
    """Run `flow` with none of its effects, nor its children's, lasting past `deadline`."""
    was_cut = False

    def perform(effect: Effect) -> Flow[Any]:
        nonlocal was_cut
        left = max(0.0, deadline - clock.now())
        if isinstance(effect, Invoke) and effect.on_done is None:
            if was_cut := effect.timeout is None or effect.timeout > left:
                effect = structs.replace(effect, timeout=left)
        elif isinstance(effect, Send) and effect.timeout > left + _GRACE:
            effect = structs.replace(effect, timeout=left)
        elif isinstance(effect, Sleep) and effect.seconds > left:
            return (yield Sleep(left)) or _too_late()
        elif isinstance(effect, Wait) and (
            effect.timeout is None or effect.timeout > left + _GRACE
        ):
            interruption = yield Wait(effect.signal, left + _GRACE)
            return interruption or (None if effect.signal.is_set else _too_late())
        elif isinstance(effect, Spawn) and not effect.detached:
            effect = Spawn(within_deadline(effect.flow, deadline, clock))
        return (yield effect)

    try:
        return (yield from relay(flow, perform))
    except TimeoutError:
        if not was_cut:
            raise
    return _too_late()


def excuse_if_hurried(outcome: object, asked_at: float, let_in_at: float, deadline: float) -> None:
    """A timeout says nothing of the provider if a stage of ours held the attempt up for long."""
    if isinstance(outcome, DecisionTimeoutError):
        outcome._was_hurried |= let_in_at - asked_at > (deadline - asked_at) * _SLIGHT_WAIT


def _too_late() -> DecisionTimeoutError:
    return DecisionTimeoutError("the deadline passed")
