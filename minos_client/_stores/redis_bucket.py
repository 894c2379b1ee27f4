"""One token bucket for every process that can reach a Redis server."""

from typing import Any

from minos_client._stores.redis import RedisBacked
from minos_core import Clock, Flow, Invoke, TokenBucket
from minos_core._outage import Outage
from minos_core._signals import events

_TIMEOUT = 0.5
_PAUSE = 2.0
# The key holds the moment at which the bucket is full again, in microseconds on Redis's clock.
# The script takes a token and gives 0, or gives the microseconds until there is one.
_TAKE = """
local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]
local interval, burst = tonumber(ARGV[1]), tonumber(ARGV[2])
local full_at = math.max(tonumber(redis.call('GET', KEYS[1])) or 0, now)
local wait = full_at - now - (burst - 1) * interval
if wait >= 1 then return math.ceil(wait) end
full_at = full_at + interval
local lifetime = string.format('%d', math.ceil((full_at - now) / 1000) + 1)
redis.call('SET', KEYS[1], string.format('%.1f', full_at), 'PX', lifetime)
return 0
"""


class RedisTokenBucket(TokenBucket, RedisBacked):
    """Holds all users of one `key` to `rate` attempts a second, in bursts of up to `burst`.

    Takes a URL or a redis-py client. While Redis is away, each process keeps the rate by itself.
    """

    def __init__(
        self,
        url: str | Any,
        rate: float,
        burst: int | None = None,
        *,
        key: str = "minos:rate",
        queue_limit: int | None = None,
    ) -> None:
        super().__init__(rate, burst, queue_limit=queue_limit)
        self.key = key
        self._connect(url)
        self._script = self._redis.register_script(_TAKE)
        self._outage = Outage(_PAUSE)

    def _take_at_once(self, now: float) -> bool:
        return False  # only Redis knows

    def _claim(self, clock: Clock) -> Flow[float]:
        # The local bucket is kept too. It spares Redis the calls that could not succeed, and
        # holds the right number of tokens when Redis goes away.
        with self._lock:
            delay = self._delay(clock.now(), 0)
        if delay <= 1e-6 and self._outage.may_try(clock.now()):
            arguments = [f"{self.key}:v1"], [1e6 / self.rate, self.burst]
            try:
                microseconds: int = yield Invoke(self._script, arguments, _TIMEOUT)
            except Exception as error:
                if self._outage.failed(clock.now()):
                    events.emit("SharedLimiterFailed", error, fallback="limiting locally")
            else:
                self._outage.succeeded()
                if microseconds == 0:
                    with self._lock:
                        self._take(clock.now())
                return microseconds / 1e6
        return (yield from super()._claim(clock))
