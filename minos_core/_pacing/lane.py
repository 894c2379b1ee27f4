"""What a batch knows of one provider's health."""

import math
import threading

from minos_core._errors import (
    CIRCUIT_OPEN,
    DecisionError,
    DecisionTimeoutError,
    RateLimitedError,
    is_refusal,
)
from minos_core._limiters.adaptive.limiter import Adaptive
from minos_core._limiters.concurrency import ConcurrencyLimit

# Faults on this many different rows, with no success since, are the provider's.
_WITNESSES = 2
# The patience with a provider that has shown no sign of life, and with one row that fails alone.
_SHORT_PATIENCE = 4.0
_WITH_A_SPARE = 0.3  # long enough to tell an outage from a stumble
# Bare 429s get this much more, so that by default a per-minute window has time to pass.
_FOR_A_WINDOW = 1.25
# Waits that the server asks for use up no patience, but a server may ask for ever.
_MOST_ASKED_WAITS = 120
# Once given up, it probes after this many seconds, or ever more rows further on, in case the
# faults were those of a block of rows.
_PROBE_EVERY, _STRIDE_GROWTH = 1.0, 2
_MOST_LONE_REFUSALS = 4  # that named a wait
_LONGEST_GAP = 10.0  # between attempts; beyond it the batch was idle, not waiting
_REFUSAL_MEMORY = 50  # attempts in the running share of refusals


class Spell:
    """A run of failures, with no success of an attempt that started after the first of them."""

    def __init__(self, number: int, now: float, error: DecisionError) -> None:
        self.first = number
        self.error = error  # the latest
        self.witnesses: dict[int, object] = {}  # the rows that failed, by identity
        self.waited = 0.0  # leaving out the waits that the server asked for
        self.is_given_up = False
        self._probe_at = -math.inf
        self._stride, self._passed_over = 1.0, 0
        self._counted_until = now
        self._asked_waits = 0
        self._longest_gap = _LONGEST_GAP

    def put_off_probing(self, now: float) -> None:
        asked = self.error.retry_after
        is_dear = asked or isinstance(self.error, DecisionTimeoutError)
        self._probe_at = now + max(_PROBE_EVERY, asked or 0.0)
        if is_dear:
            self._stride = math.inf
        elif self._passed_over > self._stride:  # a probe failed, not a row that was under way
            self._stride *= _STRIDE_GROWTH
        self._passed_over = 0

    def passes_over(self, now: float) -> bool:
        """Whether a new row gets the error unsent. If not, it is a probe."""
        self._passed_over += 1
        return now < self._probe_at and self._passed_over <= self._stride

    def extend(self, error: DecisionError, started: float, now: float) -> None:
        self.error = error
        asked = None if error.code == CIRCUIT_OPEN else error.retry_after
        if now >= self._counted_until:
            idle = max(0.0, started - self._counted_until - self._longest_gap)
            self.waited += now - self._counted_until - idle
            self._asked_waits += bool(asked)
        self._counted_until = max(self._counted_until, now + (asked or 0.0))
        self._longest_gap = _LONGEST_GAP + (0.0 if asked else error.retry_after or 0.0)
        if self._asked_waits > _MOST_ASKED_WAITS:
            self.waited = math.inf


class Lane:
    def __init__(self, limiter: Adaptive, patience: float) -> None:
        self.limiter = limiter
        self.probe = ConcurrencyLimit(1)
        self.spell: Spell | None = None
        self.successes = 0
        self.refused_share = 0.0
        self._patience = patience
        self._is_alive = False
        self._last_success = 0
        self._lock = threading.Lock()

    @property
    def is_down(self) -> bool:
        spell = self.spell
        return spell is not None and len(spell.witnesses) >= _WITNESSES

    @property
    def is_broken(self) -> bool:
        """Down with faults, which the limiter does not take for a limit."""
        spell = self.spell
        return spell is not None and self.is_down and not is_refusal(spell.error)

    def succeeded(self, number: int) -> None:
        """Attempt `number` got an answer, or a reply that found fault with the request."""
        with self._lock:
            self.successes += 1
            self.refused_share -= self.refused_share / _REFUSAL_MEMORY
            self._is_alive = True
            self._last_success = max(self._last_success, number)
            if self.spell is not None and number >= self.spell.first:
                self.spell = None

    def failed(
        self,
        number: int,
        error: DecisionError,
        span: tuple[float, float],
        *,
        new_row: object,
        has_spare: bool,
    ) -> None:
        """Attempt `number` met a fault or a refusal. `span` is when it started and ended.

        `new_row` stands for its row, if this is that row's first failure.
        """
        now = span[1]
        with self._lock:
            self._is_alive |= isinstance(error, RateLimitedError)
            if new_row is not None and is_refusal(error):
                self.refused_share += (1 - self.refused_share) / _REFUSAL_MEMORY
            if number < self._last_success:
                return
            spell = self.spell = self.spell or Spell(number, now, error)
            spell.extend(error, *span)
            if new_row is not None and not self.is_down:
                spell.witnesses[id(new_row)] = new_row
            spell.is_given_up |= spell.waited >= self._patience_with(error, has_spare)
            if spell.is_given_up:
                self.limiter._schedule.end_stall(and_pause=True)
                if new_row is not None:  # or a few bad rows could condemn the rest untried
                    spell.put_off_probing(now)
            elif self.is_broken:
                self.limiter._schedule.note_failure(error, now)

    def _patience_with(self, error: DecisionError, has_spare: bool) -> float:
        if has_spare and error.code == CIRCUIT_OPEN:
            return 0.0
        if isinstance(error, RateLimitedError):
            return self._patience * _FOR_A_WINDOW
        if not self.is_down:
            return math.inf
        if has_spare:
            return min(self._patience, _WITH_A_SPARE)
        return self._patience if self._is_alive else min(self._patience, _SHORT_PATIENCE)

    def is_worth_repeating(self, refusal: DecisionError, failures: int) -> bool:
        """False for a 503 that one row has met alone for long enough, with no other to ask."""
        spell = self.spell
        if spell is None or self.is_down or isinstance(refusal, RateLimitedError):
            return True
        if refusal.retry_after and failures >= _MOST_LONE_REFUSALS:
            return False
        return spell.waited < min(self._patience, _SHORT_PATIENCE)
