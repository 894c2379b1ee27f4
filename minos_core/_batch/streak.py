"""A provider's run of failures."""

import math

from minos_core._errors import DecisionError
from minos_core._flow.faults import fault_of

# Waiting for `Retry-After` uses no patience. After this many such waits, patience runs out anyway.
_MAX_RETRY_AFTER_WAITS = 120
_LONGEST_GAP = 10.0  # seconds between attempts; any more is idle time, and uses no patience
# Seconds between probes of a skipped provider. With a fallback no row is lost meanwhile, so the
# interval grows to a share of the outage's length.
_PROBE_GAP, _LONGEST_PROBE_GAP, _PROBE_GAP_SHARE = 1.0, 30.0, 0.25
_MOST_ROWS_REMEMBERED = 1000


class FailureStreak:
    """A run of failures. It ends when an attempt that started after its first one succeeds."""

    def __init__(self, first_attempt: int, now: float, error: DecisionError) -> None:
        self.first_attempt = first_attempt
        self.error = error  # the latest
        self.fault = fault_of(error)
        self.failed_rows: set[object] = set()
        self.new_failed_rows: set[object] = set()  # those that had not failed before
        self.waited = 0.0  # seconds of patience used, which leaves out `Retry-After` waits
        self.is_outage = False  # the failures are taken to be the provider's, not the rows'
        self.is_confirmed = False  # by a test request, or by a circuit that other calls opened
        self.was_tested = False
        self.is_passed_over = False  # rows that have a fallback go there at once
        self.is_given_up = False  # rows get the error at once
        self.probe_at = -math.inf
        self.retry_at = now  # when the last failure happened, plus its `Retry-After`
        self._began = now
        self._retry_after_count = 0

    def add(self, error: DecisionError, started: float, now: float) -> None:
        gap = _LONGEST_GAP + (0.0 if self._retry_after() else self.error.retry_after or 0.0)
        self.error, self.fault = error, fault_of(error)
        if now >= self.retry_at:
            idle = max(0.0, started - self.retry_at - gap)
            self.waited += now - self.retry_at - idle
            self._retry_after_count += 1 if self._retry_after() else 0
        self.retry_at = max(self.retry_at, now + self._retry_after())
        if self._retry_after_count > _MAX_RETRY_AFTER_WAITS:
            self.waited = math.inf

    def add_row(self, row: object, is_new: bool) -> None:
        if len(self.failed_rows) < _MOST_ROWS_REMEMBERED:
            self.failed_rows.add(row)
            if is_new:
                self.new_failed_rows.add(row)

    def schedule_probe(self, started: float, now: float, has_fallback: bool) -> None:
        gap = max(_PROBE_GAP, self._retry_after())
        if has_fallback:
            grown = max((now - self._began) * _PROBE_GAP_SHARE, now - started)
            gap = max(gap, min(grown, _LONGEST_PROBE_GAP))
        self.probe_at = now + gap

    def _retry_after(self) -> float:
        return (self.error.retry_after or 0.0) if self.fault.should_slow_down else 0.0
