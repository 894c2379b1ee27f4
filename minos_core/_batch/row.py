"""One row of a batch."""

from typing import Any


class Row:
    """The loop, the retry policy and the providers' states each note here what the others need."""

    order = -1  # among the rows that have started, which differs from `place` after an outage
    is_done = False
    outcome: Any = None
    cost = 0.0  # of its attempts so far
    paid_attempts = 0
    was_asked = False
    # The retry policies that must have proof of life before their next attempt. A row may make
    # several requests at once, so they are kept by the id of each request's questions.
    doubts: Any = None
    was_sent_in_outage = False  # of its latest attempt
    left_provider_early = False  # for a fallback, before its provider had been waited for
    is_on_second_pass = False
    rejections: Any = None  # the final errors that it got from spares, once it has left early
    refused_by: tuple[Any, ...] = ()  # each provider that blamed the key, the account or the model
    is_given_up = False  # it failed because its provider outlasted the batch's patience

    def __init__(self, place: int = 0, state: object = None) -> None:
        self.place = place  # in the input
        self.state = state
