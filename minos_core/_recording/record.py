"""The stage that keeps a record of each decision."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
from msgspec import structs

from minos_core._answers.response import DecisionResponse, Outcome
from minos_core._chain.attempts import Attempt
from minos_core._chain.inner import Inner
from minos_core._chain.traits import Traits
from minos_core._clock import SYSTEM_CLOCK
from minos_core._content.plain import encode, to_plain
from minos_core._effects import Flow, Invoke
from minos_core._log import emit
from minos_core._recording.decision import Decision, Result, Sink, described, new_id, result_of
from minos_core._recording.outbox import Outbox
from minos_core._recording.shadow import Shadow
from minos_core._request import DecisionRequest, with_own_state
from minos_core._settings import Frozen, whole
from minos_core._signals import counts

_TELL_EVERY = 60.0  # seconds between log records of one trouble


class Record(Frozen, fixed="records redact shadow routes"):
    """Keeps each decision in `records`, cache hits and failures too, and never delays or fails one.

    The call's `context` may give its `id` and its `subject`, such as a customer. `redact` makes the
    state that is kept from a copy of the one that is sent; if it raises, nothing is kept. Up to
    `queue_limit` of each tenant's wait to be written, and `dropped` counts those that never were.
    Closing the client, or the end of the program, writes what is waiting. In a `multiprocessing`
    pool's worker each call waits for its record. A wrong setting raises `ValueError`.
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
    ) -> None:
        if not callable(getattr(records, "write", None)):
            raise ValueError("records must have a write method, as minos_data.Records(path) does")
        if not (redact is None or callable(redact)) or not isinstance(shadow, Shadow | None):
            raise ValueError("redact must be a function of the state, and shadow a Shadow(...)")
        self.records, self.redact, self.shadow = records, redact, shadow
        self.routes = () if shadow is None else (shadow.route,)
        self.dropped = 0
        self._outbox = Outbox(
            records, whole("queue_limit", queue_limit), partial(self._drop, "rejected", 1)
        )
        self._clock = SYSTEM_CLOCK
        self._told_at: dict[str, float] = {}

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        if request.call.is_trial:
            return (yield from inner(request))
        self._clock = clock = inner.clock
        wall, started = clock.wall(), clock.now()
        attempts: list[Attempt] = []
        outcome = yield from inner(request.watched_by(attempts.append))
        try:
            result = result_of(outcome, clock.now() - started, attempts)
            decision = self._decision(request, inner, wall, result)
        except Exception as error:
            self._drop("redact", 1, error)
            return outcome
        is_kept = yield from self._keep(decision)
        if (
            is_kept
            and self.shadow
            and isinstance(outcome, DecisionResponse)
            and not outcome.is_cached
        ):
            yield from self.shadow.start(request, inner, partial(self._keep_shadow, decision))
        return outcome

    def _decision(
        self, request: DecisionRequest, inner: Inner, wall: float, result: dict[str, Any]
    ) -> Decision:
        depth = inner.runtime.limits.max_depth
        if self.redact is not None:
            state: object = encode(
                to_plain(self.redact(with_own_state(request, depth).state), depth)
            )
        else:
            state = inner.runtime.state_json(request)
        given_id, subject = request.context.get("id"), request.context.get("subject")
        digest, questions = described(request.questions)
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

    def _keep(self, decision: Decision) -> Flow[bool]:
        if not (is_kept := self._outbox.put(decision)):
            self._drop("queue_full", 1)
        if self._outbox.needs_writer(self._clock.now()):
            yield Invoke(
                self._outbox.write, (self._clock,), on_done=self._on_written, at_exit=self.close
            )
        return is_kept

    def _keep_shadow(
        self, decision: Decision, outcome: Outcome, latency: float, attempts: list[Attempt]
    ) -> Flow[None]:
        result = Result(**result_of(outcome, latency, attempts))
        yield from self._keep(structs.replace(decision, shadow=result))

    def close(self) -> None:
        """Write what is waiting. The client calls this, and `records` stays open."""
        try:
            self._outbox.finish(self._clock)
        except Exception as error:
            self._on_written(error)
        if lost := self._outbox.discard():
            self._drop("unwritten", lost)

    def _drop(self, reason: str, count: int, error: Exception | None = None) -> None:
        self.dropped += count
        counts.add_plain("records.dropped", count, {"minos.reason": reason})
        if self._is_news(reason):
            emit("RecordsDropped", reason=reason, total=self.dropped, error_type=_kind(error))

    def _on_written(self, error: BaseException | None) -> None:
        if error is None:
            return
        counts.add_plain("records.write_failures", 1, {})
        if self._is_news("write"):
            emit("RecordWriteFailed", error_type=_kind(error))

    def _is_news(self, trouble: str) -> bool:
        now = self._clock.now()
        if is_news := now >= self._told_at.get(trouble, -math.inf) + _TELL_EVERY:
            self._told_at[trouble] = now
        return is_news


def _kind(error: BaseException | None) -> str | None:
    """Only its class, since its words may quote the state."""
    return None if error is None else type(error).__name__
