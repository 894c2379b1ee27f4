"""Keeps to an allowance that the provider announces in its headers."""

import math

from minos_core._providers.limit_headers import Allowance

# A new allowance is taken to last this many seconds, unless a reply says otherwise first.
_UNTIL_A_REPLY = 2.0


class Quota:
    """Attempts are numbered as they start. An allowance says which number is the last to fit."""

    def __init__(self) -> None:
        self._reading: Allowance | None = None
        self._read_from = -1  # the attempt whose reply gave it
        self._read_at = 0.0
        self._cost = 1.0
        self._limit = self._last_allowed = math.inf
        self._resets_at = math.inf
        self._refills = False

    def read(self, reading: Allowance, number: int, cost: float, now: float) -> None:
        """`cost` is what an attempt takes from this allowance: 1, or its tokens."""
        if number < self._read_from:
            return
        earlier = self._reading
        if earlier and earlier.remaining != reading.remaining and earlier.reset != reading.reset:
            # A window's reset draws nearer as it is spent. A bucket's, the time until it is full
            # again, recedes.
            is_spending = reading.remaining < earlier.remaining
            self._refills = is_spending == (reading.reset > earlier.reset)
        # Every reply is late and some resets are rounded up, so a window's earliest is the truest.
        is_same_window = earlier and not self._refills and reading.remaining <= earlier.remaining
        known = self._resets_at if is_same_window and self._resets_at > now else math.inf
        self._resets_at = min(known, now + reading.reset)
        self._reading, self._read_from, self._read_at, self._cost = reading, number, now, cost
        self._limit = reading.limit / cost
        self._last_allowed = number + reading.remaining // cost

    def opens_at(self, number: int) -> float:
        """When attempt `number` may start."""
        reading = self._reading
        if number <= self._last_allowed:
            return -math.inf
        if reading is None:
            return self._resets_at
        spent = reading.limit - reading.remaining
        if self._refills and 0 < spent < math.inf:
            lacking = (number - self._read_from) * self._cost - reading.remaining
            return self._read_at + reading.reset * min(1.0, lacking / spent)
        return self._resets_at

    def started(self, number: int, now: float) -> None:
        if now >= self._resets_at:
            # The allowance is whole again, and replies still on their way speak of the old one.
            self._last_allowed = number - 1 + self._limit
            self._read_from, self._reading, self._resets_at = number, None, now + _UNTIL_A_REPLY
