"""The record of the call that a request belongs to. Stages read it; it is never sent."""

from collections.abc import Callable
from typing import Any, Protocol

from msgspec import Struct

from minos_core._answers.response import Outcome
from minos_core._errors import DecisionError
from minos_core._flow.effects import Flow

# A stage. Its request and its `inner` hold a `Call`, so their types cannot be named from here.
Step = Callable[[Any, Any], Flow[Outcome]]


class RetryDelays(Protocol):
    def next_delay(self, error: DecisionError) -> float | None:
        """Seconds until the next attempt, or None if there is to be none."""


class Cap(Protocol):
    """A `Budget`, as a call holds it."""

    @property
    def max_cost(self) -> float: ...
    @property
    def spent(self) -> float: ...


class Destination(Protocol):
    """A `Route`, as a call holds it."""

    def ask(self, request: Any, beside: Any) -> Flow[Outcome]: ...


class Packing(Protocol):
    """What gathers rows into packs."""

    def ask(self, request: Any, inner: Any) -> Flow[Outcome]: ...


class Pacing(Protocol):
    """What decides when a batch's requests are sent, retried, or handed to a fallback."""

    def attempt(self, request: Any, inner: Any) -> Flow[Outcome]: ...
    def retry_policy(self, retries: Any, request: Any, inner: Any) -> RetryDelays: ...
    def would_retry(self, request: Any, inner: Any) -> bool: ...
    def wait_for_permit(self, waiting: Flow[Any], request: Any, inner: Any) -> Flow[Any]: ...
    def extension_for(self, request: Any) -> Callable[[], float]: ...
    def with_time_waited(self, request: Any) -> Any: ...
    def ask_with_fallbacks(
        self, routes: tuple[Destination, ...], request: Any, inner: Any
    ) -> Flow[Outcome]: ...


class Call(Struct, frozen=True, kw_only=True):
    """The call that a request belongs to: `request.call`. Change it with `request.with_call`.

    `request.replace` keeps it, so every part and retry of a call has the same one. It is never
    sent, and only `tenant` is part of the cache's key.

    Attributes:
        rows: In a batch, an opaque object for each row that the request is about.
        batch: In a batch, what paces its requests.
        tenant: A digest of the tenant's name and the credentials that a view gave.
        tenant_name: The `tenant` that a view gave.
        limit: A stage to run around each attempt on any route, for the tenant's own limiter.
        budgets: Each `Budget` that the request's attempts count towards.
        watchers: Functions that are given an `Attempt` as each attempt ends. They must not raise.
        fallbacks: In a batch, each `Route` that may be asked if this provider fails.
        breaker: A stage to run around each attempt at this provider, inside its cache and
            retries. A batch leaves it out, because it tracks each provider's health itself.
        ignores_circuit: Whether to send the request even through an open circuit.
        depth: The most rows that may share a request. An answer from a deeper pack is not reused.
        min_depth: A saved answer from a pack that was less deep than this is not reused.
        packer: What gathers rows into packs, if `depth` is above 1.
        saver: In a job, a stage that saves answers and reuses them. It runs for each provider,
            inside the stages about the call, so it sees each row as it would be sent.
        has_tags: Whether it has tags, so that its questions may be spread over several requests.
        is_trial: Whether it repeats a row only to test packing, so that it is not recorded.
        is_background: Whether no caller waits for it. It may not use the last tenth of a budget.
    """

    rows: tuple[object, ...] = ()
    batch: Pacing | None = None
    tenant: bytes = b""
    tenant_name: str | None = None
    limit: Step | None = None
    budgets: tuple[Cap, ...] = ()
    watchers: tuple[Callable[[Any], object], ...] = ()
    fallbacks: tuple[Destination, ...] = ()
    breaker: Step | None = None
    ignores_circuit: bool = False
    depth: int = 1
    min_depth: int = 1
    packer: Packing | None = None
    saver: Step | None = None
    has_tags: bool = False
    is_trial: bool = False
    is_background: bool = False

    def reuses(self, depth: int) -> bool:
        """Whether this call may reuse a saved answer whose `DecisionResponse.depth` is `depth`."""
        return self.min_depth <= depth <= self.depth


# Every plain call shares this one, so it allocates nothing and skips the chain's own steps.
PLAIN_CALL = Call()
