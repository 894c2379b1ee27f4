"""The one source of time in the core."""

import time


class Clock:
    """The system's time. `minos_core.testing.FakeClock` replaces it in tests."""

    def now(self) -> float:
        """Monotonic time in seconds. Deadlines and limits are measured on it."""
        return time.monotonic()

    def wall(self) -> float:
        """Seconds since the Unix epoch, for what is shared with other machines."""
        return time.time()

    def real_delay(self, seconds: float) -> float:
        """How long a driver must really wait to carry out `Sleep(seconds)`."""
        return seconds


class _SystemClock(Clock):
    now = staticmethod(time.monotonic)  # read several times a call, so skip the Python frame


SYSTEM_CLOCK: Clock = _SystemClock()
