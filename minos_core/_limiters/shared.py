"""A token bucket whose tokens are kept by a service that many processes reach."""

from abc import abstractmethod
from collections import deque
from collections.abc import Awaitable
from functools import partial

from minos_core._flow.clock import Clock
from minos_core._flow.effects import Flow, Invoke
from minos_core._flow.service_pause import TimedService
from minos_core._limiters.rates import TokenBucket
from minos_core._support.log import emit

_RESERVE_TIMEOUT = 0.5
_COOLDOWN = 2.0
# Permits are reserved this many seconds ahead, so that the service's latency does not limit the
# rate. A permit that is this long overdue is dropped, or saved permits could cause a burst.
_HORIZON = 0.25


class SharedBucket(TokenBucket):
    """The base class of a token bucket that many processes share. Subclasses write `reserve`.

    It takes the arguments of `TokenBucket`, and waits and fails in the same way. While `reserve`
    fails or takes over half a second, each process applies the full rate by itself.
    """

    def __init__(
        self, rate: float, burst: int | None = None, *, queue_limit: int | None = None
    ) -> None:
        self._service = TimedService(_RESERVE_TIMEOUT, _COOLDOWN)
        super().__init__(rate, burst, queue_limit=queue_limit)

    def _reset(self) -> None:
        super()._reset()
        self._due: deque[float] = deque()

    @abstractmethod
    def reserve(
        self, count: int, horizon: float
    ) -> tuple[int, float] | Awaitable[tuple[int, float]]:
        """Take tokens from the shared bucket, in one atomic step. It may block or be async.

        Args:
            count: The most tokens to take. 0 only checks that the service answers.
            horizon: Take only tokens that are due within this many seconds.

        Returns:
            How many tokens were taken, and the seconds until the first available token is due,
            whether or not it was taken. That is negative if tokens have been saved up. Each further
            token is due `1 / rate` later.
        """

    def _take_at_once(self, now: float) -> bool:
        return False  # only the service knows

    def _claim(self, clock: Clock, deadline: float | None) -> Flow[float]:
        due, now = self._due, clock.now()
        while due and due[0] < now - _HORIZON:
            due.popleft()
        # A local bucket is kept too. It avoids asking the service when no token could be due, and
        # it is up to date if the service fails.
        if not due and self._delay(now, 0) <= _HORIZON:
            allowed = self._service.time_for(deadline, now)
            reserved = yield from self._service.call(
                Invoke(self.reserve, (len(self._queue), _HORIZON), allowed),
                allowed,
                clock,
                partial(emit, "SharedLimiterFailed", fallback="limiting locally"),
                test=Invoke(self.reserve, (0, _HORIZON)),
            )
            if reserved is not None:
                taken, wait = reserved
                if not taken:
                    return float(wait)
                due.extend(clock.now() + max(0, wait + n / self.rate) for n in range(taken))
        if not due:
            return (yield from super()._claim(clock, deadline))
        if (delay := due[0] - clock.now()) > 1e-6:
            return delay
        due.popleft()
        with self._lock:
            self._take(clock.now())
        return 0.0
