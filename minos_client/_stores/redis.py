"""A cache store in Redis."""

import math
from collections.abc import Awaitable
from typing import Any

from minos_core.authoring import needs_extra

# Frees a thread that a call has stopped waiting for. Options in the URL override it.
_SOCKET_TIMEOUT = 2.0


class RedisBacked:
    """Holds a redis-py client: its own for a URL, or the app's, which it never closes."""

    def _connect(self, redis: Any) -> None:
        self._is_own = isinstance(redis, str)
        if self._is_own:
            with needs_extra("redis"):
                from redis import Redis
                from redis.backoff import NoBackoff
                from redis.retry import Retry
            redis = Redis.from_url(
                redis,
                socket_timeout=_SOCKET_TIMEOUT,
                socket_connect_timeout=_SOCKET_TIMEOUT,
                retry=Retry(NoBackoff(), 0),  # the caller has a pause of its own
            )
        elif not hasattr(redis, "execute_command"):
            raise ValueError("expected a Redis URL or a redis-py client")
        self._redis = redis

    def close(self) -> None:
        """Close the connections that were opened for a URL. They reopen if it is used again."""
        if self._is_own:
            self._redis.close()


class RedisStore(RedisBacked):
    """Keeps cache entries in Redis. Takes a URL, or a redis-py client, blocking or async."""

    def __init__(self, url: str | Any) -> None:
        self._connect(url)

    def get(self, key: str) -> bytes | Awaitable[bytes | None] | None:
        # NEVER_DECODE, because the app's client may be set to give strings.
        found: bytes | None = self._redis.execute_command("GET", key, NEVER_DECODE=True)
        return found

    def set(self, key: str, value: bytes, ttl: float) -> object:
        return self._redis.set(key, value, px=math.ceil(ttl * 1000))
