"""A token bucket whose tokens are kept by a service that many processes reach."""

from abc import abstractmethod
from collections import deque
from collections.abc import Awaitable
from functools import partial

from minos_core._clock import Clock
from minos_core._effects import Flow, Invoke
from minos_core._limiters.rates import TokenBucket
from minos_core._log import emit
from minos_core._service_pause import TimedService

_TIMEOUT = 0.5
_PAUSE = 2.0
# Permits are reserved this far ahead, so that a distant service does not set the rate. One that
# is this long overdue is dropped, or permits saved up could leave together.
_HORIZON = 0.25


class SharedBucket(TokenBucket):
    """The base of a fleet's limiter: write `reserve`, and this does the waiting.

    While `reserve` fails or takes over half a second, each process keeps the rate by itself.
    """

    def __init__(
        self, rate: float, burst: int | None = None, *, queue_limit: int | None = None
    ) -> None:
        self._service = TimedService(_TIMEOUT, _PAUSE)
        super().__init__(rate, burst, queue_limit=queue_limit)

    def _reset(self) -> None:
        super()._reset()
        self._due: deque[float] = deque()

    @abstractmethod
    def reserve(
        self, count: int, horizon: float
    ) -> tuple[int, float] | Awaitable[tuple[int, float]]:
        """Take up to `count` tokens that are due within `horizon` seconds, in one atomic step.

        Give how many were taken, and the seconds until the next token was due: under 0 while
        some are saved up. Each of the others is due `1 / rate` later. It may block or be async.
        A `count` of 0 only tests that the service answers.
        """

    def _take_at_once(self, now: float) -> bool:
        return False  # only the service knows

    def _claim(self, clock: Clock, deadline: float | None) -> Flow[float]:
        due, now = self._due, clock.now()
        while due and due[0] < now - _HORIZON:
            due.popleft()
        # The local bucket is kept too. It spares the service the calls that could not succeed,
        # and holds the right number of tokens when the service goes away.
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
