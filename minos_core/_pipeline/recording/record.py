"""The stage that keeps a record of each decision."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
from msgspec import structs

from minos_core._answers.response import DecisionResponse, Outcome
from minos_core._answers.tags import gather_tags
from minos_core._chain.attempts import Attempt
from minos_core._chain.inner import Inner
from minos_core._chain.traits import Traits
from minos_core._content.plain import encode, to_plain
from minos_core._errors import DisposedError
from minos_core._flow.clock import SYSTEM_CLOCK
from minos_core._flow.effects import Flow, Invoke, Wait
from minos_core._flow.request import DecisionRequest, with_own_state
from minos_core._pipeline.recording.decision import (
    Decision,
    Result,
    Sink,
    describe_questions,
    new_id,
    result_of,
)
from minos_core._pipeline.recording.outbox import Outbox
from minos_core._pipeline.recording.shadow import Shadow
from minos_core._questions.question_set import as_declared
from minos_core._support.log import emit
from minos_core._support.settings import Frozen, whole
from minos_core._telemetry import counts

_PATIENCE, _POLL = 60.0, 1.0  # seconds, for a batch whose records the store does not take
_LOG_INTERVAL = 60.0  # seconds between log records about the same problem


class Record(Frozen, fixed="records redact shadow routes"):
    """A stage that records every decision, including cache hits and failures.

    Records are written in the background, so recording neither delays nor fails a call. The
    exception is a worker that may end abruptly, as RQ's and Celery's do: there a call waits for
    its record. Queued records are written when the client closes or the program ends. A call's
    `context` may give the record's `id`, and its `subject`, such as a customer.

    Args:
        records: Where to write, such as `minos_data.Records(path)`.
        redact: Takes a copy of the state, and returns the state to record. If it raises, the
            decision is not recorded.
        shadow: A second provider to ask, whose answers are only recorded.
        queue_limit: The most records of each tenant that may wait to be written. A batch then waits
            for the store, and any other call's record is dropped.
        keep_state: Whether to record the state. Without it, a record has only the answers.

    Attributes:
        dropped: How many records were never written.

    Raises:
        ValueError: A setting is invalid.
    """

    traits = Traits(falls_back=False)
    needs_guard = False

    def __init__(
        self,
        records: Sink,
        redact: Callable[[Any], Any] | None = None,
        shadow: Shadow | None = None,
        *,
        queue_limit: int = 10_000,
        keep_state: bool = True,
    ) -> None:
        if not callable(getattr(records, "write", None)):
            raise ValueError("records must have a write method, as minos_data.Records(path) does")
        if not (redact is None or callable(redact)) or not isinstance(shadow, Shadow | None):
            raise ValueError("redact must be a function of the state, and shadow a Shadow(...)")
        self.records, self.redact, self.shadow = records, redact, shadow
        self.routes = () if shadow is None else (shadow.route,)
        self.dropped = 0
        self._keeps_state = keep_state
        self._outbox = Outbox(
            records, whole("queue_limit", queue_limit), partial(self._drop, "rejected", 1)
        )
        self._clock = SYSTEM_CLOCK
        self._logged_at: dict[str, float] = {}
        self._trials: dict[str | None, list[Attempt]] = {}

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        tenant = request.call.tenant_name
        if request.call.is_trial:
            return (yield from inner(request.watched_by(partial(self._note_trial, tenant))))
        self._clock = clock = inner.clock
        wall, started = clock.wall(), clock.now()
        attempts: list[Attempt] = []
        try:
            outcome = yield from inner(request.watched_by(attempts.append))
        except BaseException as error:
            if not isinstance(error, Exception) and any(each.was_sent for each in attempts):
                self._note_cancelled(request, inner, wall, clock.now() - started, attempts)
            raise
        if self._trials:
            attempts += self._trials.pop(tenant, ())
        if request.call.saver is not None and not attempts and _is_reused(outcome):
            return outcome  # it was recorded when it was paid for
        try:
            gathered = gather_tags(as_declared(request.questions), outcome)
            result = result_of(gathered, clock.now() - started, attempts)
            decision = self._decision(request, inner, wall, result)
        except Exception as error:
            self._drop("redact", 1, error)
            return outcome
        if request.call.batch is not None and not self._outbox.has_room(tenant):
            yield from self._wait_for_room(tenant)
        is_queued = yield from self._enqueue(decision)
        if (
            is_queued
            and self.shadow
            and isinstance(outcome, DecisionResponse)
            and not outcome.is_cached
        ):
            yield from self.shadow.start(
                request, inner, partial(self._enqueue_shadow, decision, request)
            )
        return outcome

    def _note_cancelled(
        self,
        request: DecisionRequest,
        inner: Inner,
        wall: float,
        latency: float,
        attempts: list[Attempt],
    ) -> None:
        """Its text was sent, and may be charged for. It goes with the next write."""
        try:
            result = result_of(DisposedError(), latency, attempts) | {"error": "Cancelled"}
            if not self._outbox.put(self._decision(request, inner, wall, result)):
                self._drop("queue_full", 1)
        except Exception as error:
            self._drop("redact", 1, error)

    def _wait_for_room(self, tenant: str | None) -> Flow[None]:
        """A batch can afford to wait, unless the store has taken nothing for a long time."""
        outbox, clock = self._outbox, self._clock
        while not outbox.has_room(tenant) and outbox.seconds_full(clock.now()) < _PATIENCE:
            written = outbox.written
            yield from self._start_writer()
            if not outbox.has_room(tenant) and (yield Wait(written, _POLL)):
                return

    def _note_trial(self, tenant: str | None, attempt: Attempt) -> None:
        """A trial of packing is no decision, so its cost goes into the tenant's next record."""
        self._trials.setdefault(tenant, []).append(structs.replace(attempt, reply=None))

    def _decision(
        self, request: DecisionRequest, inner: Inner, wall: float, result: dict[str, Any]
    ) -> Decision:
        depth = inner.runtime.limits.max_depth
        state: object = None
        if self._keeps_state and self.redact is not None:
            state = encode(to_plain(self.redact(with_own_state(request, depth).state), depth))
        elif self._keeps_state:
            state = inner.runtime.state_json(request)
        given_id, subject = request.context.get("id"), request.context.get("subject")
        digest, questions = describe_questions(as_declared(request.questions))
        return Decision(
            id=new_id(wall) if given_id is None else str(given_id),
            subject=None if subject is None else str(subject),
            tenant=request.call.tenant_name,
            time=wall,
            digest=digest,
            questions=questions,
            state=msgspec.json.decode(state) if isinstance(state, bytes) else None,
            images=[image._digest.hex() for image in request.images],
            **result,
        )

    def _enqueue(self, decision: Decision) -> Flow[bool]:
        if not (is_queued := self._outbox.put(decision)):
            self._drop("queue_full", 1)
        yield from self._start_writer()
        return is_queued

    def _start_writer(self) -> Flow[None]:
        if self._outbox.needs_writer(self._clock.now()):
            yield Invoke(
                self._outbox.write, (self._clock,), on_done=self._on_written, at_exit=self.close
            )

    def _enqueue_shadow(
        self,
        decision: Decision,
        request: DecisionRequest,
        outcome: Outcome,
        latency: float,
        attempts: list[Attempt],
    ) -> Flow[None]:
        outcome = gather_tags(as_declared(request.questions), outcome)
        result = Result(**result_of(outcome, latency, attempts))
        yield from self._enqueue(structs.replace(decision, shadow=result))

    def flush(self) -> None:
        """Write the queued records now. It blocks, and logs a failure without raising it."""
        try:
            self._outbox.finish(self._clock)
        except Exception as error:
            self._on_written(error)

    def close(self) -> None:
        """Write the queued records, and count any that cannot be written as dropped.

        The client calls this when it closes. `records` is left open.
        """
        self.flush()
        if lost := self._outbox.discard():
            self._drop("unwritten", lost)

    def _drop(self, reason: str, count: int, error: Exception | None = None) -> None:
        self.dropped += count
        counts.add_plain("records.dropped", count, {"minos.reason": reason})
        if self._should_log(reason):
            emit("RecordsDropped", reason=reason, total=self.dropped, error_type=_type_name(error))

    def _on_written(self, error: BaseException | None) -> None:
        if error is None:
            return
        counts.add_plain("records.write_failures", 1, {})
        if self._should_log("write"):
            emit("RecordWriteFailed", error_type=_type_name(error))

    def _should_log(self, problem: str) -> bool:
        now = self._clock.now()
        if is_due := now >= self._logged_at.get(problem, -math.inf) + _LOG_INTERVAL:
            self._logged_at[problem] = now
        return is_due


def _is_reused(outcome: Outcome) -> bool:
    return isinstance(outcome, DecisionResponse) and outcome.is_cached


def _type_name(error: BaseException | None) -> str | None:
    """Only the error's class name, since its message may quote the state."""
    return None if error is None else type(error).__name__
