"""One row of a batch."""

from typing import Any


class Row:
    """A row's progress, shared by the loop, the retry policy and each `ProviderState`."""

    order = -1  # its position in starting order, which differs from `place` after an outage
    is_done = False
    outcome: Any = None
    cost = 0.0  # of its attempts so far
    paid_attempts = 0
    was_asked = False
    # The retry policies that need proof of life before their next attempt, or None. A row may make
    # several requests at once, so they are keyed by the id of each request's questions.
    proof_waiters: Any = None
    was_sent_in_outage = False  # true if its latest attempt began during an outage
    left_provider_early = False  # it went to a fallback without waiting for its provider
    is_on_second_pass = False
    rejections: Any = None  # permanent errors from fallbacks, kept to reuse on the second pass
    setup_errors_from: tuple[Any, ...] = ()  # the providers that rejected the key, account or model
    is_given_up = False  # it failed because an outage outlasted the batch's patience

    def __init__(self, place: int = 0, state: object = None) -> None:
        self.place = place  # its index in the input
        self.state = state
