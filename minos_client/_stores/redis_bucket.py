"""One token bucket for every process that can reach a Redis server."""

from collections.abc import Awaitable
from functools import partial
from typing import Any

from minos_client._stores.redis import RedisBacked, parse_reply
from minos_core.internal import SharedBucket

# The key holds the moment at which the bucket is full again, in microseconds on Redis's clock.
# No reservation puts that later than `latest`, so a later one means that the clock stepped back.
_RESERVE = """
local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]
local interval, burst = tonumber(ARGV[1]), tonumber(ARGV[2])
local wanted, horizon = tonumber(ARGV[3]), tonumber(ARGV[4])
local full_at = math.max(tonumber(redis.call('GET', KEYS[1])) or 0, now)
local latest = now + burst * interval + horizon
if full_at > latest + 1e6 then full_at = now end
local wait = full_at - now - (burst - 1) * interval
local taken = math.max(0, math.min(wanted, math.floor((horizon - wait) / interval) + 1))
if taken > 0 then
    full_at = full_at + taken * interval
    local lifetime = string.format('%d', math.ceil((full_at - now) / 1000) + 1)
    redis.call('SET', KEYS[1], string.format('%.1f', full_at), 'PX', lifetime)
end
return {taken, math.ceil(wait)}
"""


class RedisTokenBucket(SharedBucket, RedisBacked, fixed="key"):
    """A token bucket in Redis, shared by every process that uses the same `key`.

    While Redis is unreachable, each process limits itself to `rate`.

    Args:
        url: A Redis URL, or a redis-py client, blocking or async.
        rate: Attempts per second, for all processes together.
        burst: As for `TokenBucket`.
        key: The name of the bucket in Redis.
        queue_limit: As for `TokenBucket`.

    Raises:
        ValueError: A setting is invalid.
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
        self._script = self._redis.register_script(_RESERVE)

    def reserve(
        self, count: int, horizon: float
    ) -> tuple[int, float] | Awaitable[tuple[int, float]]:
        """Take tokens atomically, on Redis's clock. See `minos_core.authoring.SharedBucket`."""
        arguments = [1e6 / self.rate, self.burst, count, horizon * 1e6]
        reply = self._ask(partial(self._script, [f"{self.key}:v1"], arguments))
        return parse_reply(reply, _in_seconds)


def _in_seconds(reply: list[int]) -> tuple[int, float]:
    return reply[0], reply[1] / 1e6
