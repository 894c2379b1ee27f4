"""Keeps to an allowance that the provider announces in its headers."""

import math

from minos_core._http.limit_headers import Allowance

# After a reset, assume that the next one is this many seconds away until a reply gives the time.
_ASSUMED_RESET = 2.0


class Quota:
    """One announced limit, of requests or of tokens.

    Attempts are numbered as they start, so what remains of the limit becomes the number of the last
    attempt that fits.
    """

    def __init__(self) -> None:
        self._reading: Allowance | None = None
        self._read_from_attempt = -1  # the attempt whose reply gave it
        self._read_at = 0.0
        self._cost = 1.0
        self._limit = self._last_allowed = math.inf
        self._resets_at = math.inf
        self._is_bucket = False

    def read(self, reading: Allowance, number: int, cost: float, now: float) -> None:
        """`cost` is what an attempt takes from this allowance: 1, or its tokens."""
        if number < self._read_from_attempt:
            return
        earlier = self._reading
        if earlier and earlier.remaining != reading.remaining and earlier.reset != reading.reset:
            # Tell a fixed window from a token bucket. As a window is used up, its reset gets
            # nearer. A bucket's reset is the time until it is full again, so it gets further away.
            is_spending = reading.remaining < earlier.remaining
            self._is_bucket = is_spending == (reading.reset > earlier.reset)
        # Replies arrive late and some resets are rounded up, so keep a window's earliest reset.
        is_same_window = earlier and not self._is_bucket and reading.remaining <= earlier.remaining
        known = self._resets_at if is_same_window and self._resets_at > now else math.inf
        self._resets_at = min(known, now + reading.reset)
        self._reading, self._read_from_attempt, self._read_at, self._cost = (
            reading,
            number,
            now,
            cost,
        )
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
        if self._is_bucket and 0 < spent < math.inf:
            lacking = (number - self._read_from_attempt) * self._cost - reading.remaining
            return self._read_at + reading.reset * min(1.0, lacking / spent)
        return self._resets_at

    def started(self, number: int, now: float) -> None:
        if now >= self._resets_at:
            # The limit has reset. Ignore replies that are still on their way, as they are out of
            # date.
            self._last_allowed = number - 1 + self._limit
            self._read_from_attempt, self._reading, self._resets_at = (
                number,
                None,
                now + _ASSUMED_RESET,
            )
