"""A provider's run of failures."""

import math

from minos_core._errors import DecisionError
from minos_core._faults import fault_of

# Waits that the server asks for use up no patience, but a server may ask for ever.
_MOST_ASKED_WAITS = 120
_LONGEST_GAP = 10.0  # between attempts; beyond it the batch was idle, not waiting
# Seconds between probes while rows are not waiting for the provider. With a fallback they grow
# with the outage, since no row is lost meanwhile.
_PROBE_EVERY, _LONGEST_PROBE_GAP, _PROBE_GAP_SHARE = 1.0, 30.0, 0.25
_MOST_ROWS_REMEMBERED = 1000


class FailureStreak:
    """Failures with no success of any attempt that started after the first of them."""

    def __init__(self, first_attempt: int, now: float, error: DecisionError) -> None:
        self.first_attempt = first_attempt
        self.error = error  # the latest
        self.fault = fault_of(error)
        self.failed_rows: set[object] = set()
        self.new_failed_rows: set[object] = set()  # those that had not failed before
        self.waited = 0.0  # seconds, leaving out the waits that the server asked for
        self.is_outage = False  # the failures are taken to be the provider's, not the rows'
        self.is_confirmed = False  # by more than rows, which may all be bad
        self.was_tested = False
        self.is_passed_over = False  # rows that have a fallback go there at once
        self.is_given_up = False  # rows get the error at once
        self.probe_at = -math.inf
        self.asked_until = now  # the end of the last failure, or of the wait that it asked for
        self._began = now
        self._asked_waits = 0

    def add(self, error: DecisionError, started: float, now: float) -> None:
        gap = _LONGEST_GAP + (0.0 if self._asked_wait() else self.error.retry_after or 0.0)
        self.error, self.fault = error, fault_of(error)
        if now >= self.asked_until:
            idle = max(0.0, started - self.asked_until - gap)
            self.waited += now - self.asked_until - idle
            self._asked_waits += bool(self._asked_wait())
        self.asked_until = max(self.asked_until, now + self._asked_wait())
        if self._asked_waits > _MOST_ASKED_WAITS:
            self.waited = math.inf

    def add_row(self, row: object, is_new: bool) -> None:
        if len(self.failed_rows) < _MOST_ROWS_REMEMBERED:
            self.failed_rows.add(row)
            if is_new:
                self.new_failed_rows.add(row)

    def put_off_probing(self, started: float, now: float, has_fallback: bool) -> None:
        gap = max(_PROBE_EVERY, self._asked_wait())
        if has_fallback:
            grown = max((now - self._began) * _PROBE_GAP_SHARE, now - started)
            gap = max(gap, min(grown, _LONGEST_PROBE_GAP))
        self.probe_at = now + gap

    def _asked_wait(self) -> float:
        return (self.error.retry_after or 0.0) if self.fault.should_slow_down else 0.0
