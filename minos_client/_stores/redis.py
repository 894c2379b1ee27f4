"""A cache store in Redis."""

import math
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from minos_core.internal import needs_extra

T = TypeVar("T")
# Frees a thread that a call has stopped waiting for. Options in the URL override it.
_SOCKET_TIMEOUT = 2.0


def _open(kind: str, url: str) -> Any:
    with needs_extra("redis"):
        import redis
        from redis.backoff import NoBackoff
        from redis.retry import Retry
    return getattr(redis, kind).from_url(
        url,
        socket_timeout=_SOCKET_TIMEOUT,
        socket_connect_timeout=_SOCKET_TIMEOUT,
        retry=Retry(NoBackoff(), 0),  # after a failure, the caller pauses by itself
    )


def parse_reply(reply: Any, parse: Callable[[Any], T]) -> T | Awaitable[T]:
    """`parse(reply)`. An async client's reply is awaitable, and then so is the result."""
    return _parse_awaited(reply, parse) if isinstance(reply, Awaitable) else parse(reply)


async def _parse_awaited(reply: Awaitable[Any], parse: Callable[[Any], T]) -> T:
    return parse(await reply)


class RedisBacked:
    """Holds a redis-py client: its own for a URL, or the app's, which it never closes."""

    def _connect(self, redis: Any) -> None:
        self._url = redis if isinstance(redis, str) else None
        if self._url is None and not hasattr(redis, "execute_command"):
            raise ValueError("expected a Redis URL or a redis-py client")
        self._redis = redis if self._url is None else _open("Redis", self._url)

    def _ask(self, command: Callable[[Any], T]) -> T:
        """Run `command`. If a MOVED reply shows that the URL names a cluster, reconnect to that."""
        asked = self._redis
        try:
            return command(asked)
        except Exception as error:
            if self._url is None or type(error).__name__ != "MovedError":
                raise
        if self._redis is asked:
            self._redis = _open("RedisCluster", self._url)
        return command(self._redis)

    def close(self) -> None:
        """Close the connections that were opened for a URL. They reopen if it is used again."""
        if self._url is not None:
            self._redis.close()


class RedisStore(RedisBacked):
    """A cache store in Redis. Give it to `Cache` as `store`.

    It connects on first use, and closes only the connections that it opened.

    Args:
        url: A Redis URL, or a redis-py client, blocking or async.

    Raises:
        ValueError: `url` is neither.
    """

    def __init__(self, url: str | Any) -> None:
        self._connect(url)

    def get(self, key: str) -> bytes | Awaitable[bytes | None] | None:
        """The bytes stored for `key`, or None. With an async client, the result is awaitable."""
        # NEVER_DECODE, because the app's client may be set to give strings.
        found: bytes | None = self._ask(lambda r: r.execute_command("GET", key, NEVER_DECODE=True))
        return found

    def set(self, key: str, value: bytes, ttl: float) -> object:
        """Store `value` for `ttl` seconds. With an async client, the result is awaitable."""
        return self._ask(lambda redis: redis.set(key, value, px=math.ceil(ttl * 1000)))
