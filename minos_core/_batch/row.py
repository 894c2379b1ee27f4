"""One row of a batch."""

import math
from typing import Any, NamedTuple, Protocol, cast

from minos_core._answers.response import DecisionResponse
from minos_core._errors import DecisionError
from minos_core._flow.request import DecisionRequest


class ProofWaiter(Protocol):
    """The retry policy of a row that waits to learn if it is bad or the provider is down."""

    @property
    def provider(self) -> object: ...

    def has_proof_of_life(self) -> bool: ...


class Asked(Protocol):
    """A provider, as the rule for stopping a batch sees it."""

    has_answered: bool


class Answered(NamedTuple):
    """Stands in a batch's input for a row whose response is known, so that no stage sees it."""

    response: DecisionResponse


class Row:
    """A row's progress. Any part of the batch may read a field, but only its owner sets it."""

    # Set by the `Backlog`, as are `place` and `state`.
    order = -1  # its position in starting order, which differs from `place` after an outage

    # Set by the `Loop`.
    is_done = False
    outcome: Any = None

    # Set by each `ProviderState`.
    was_sent_in_outage = False  # true if its latest attempt began during an outage
    left_provider_early = False  # it went to a fallback without waiting for its provider
    is_given_up = False  # it failed because an outage outlasted the batch's patience
    setup_errors_from: tuple[Asked, ...] = ()  # those that rejected the key, account or model
    # A row may make several requests at once, so these are keyed by the id of their questions.
    proof_waiters: dict[int, ProofWaiter] | None = None

    # Set by `Admission`.
    requests_queued = 0
    seconds_queued = 0.0
    last_admitted_at = -math.inf

    # Set by the `Pacer`.
    is_on_second_pass = False
    rejections: dict[object, DecisionError] | None = None  # fallbacks' errors, to reuse then

    def __init__(self, place: int = 0, state: object = None) -> None:
        self.place = place  # its index in the input
        self.state = state


def rows_of(request: DecisionRequest) -> tuple[Row, ...]:
    """The rows that a batch's request is about. To anyone but the batch they are opaque."""
    return cast("tuple[Row, ...]", request.call.rows)
