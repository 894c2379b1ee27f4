"""A budget's ledger in Redis. docs/formats.md states the format."""

import math
from collections.abc import Awaitable
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from minos_client._stores.redis import RedisBacked, parse_reply
from minos_core.authoring import Claim

# Amounts are returned as text, because Redis truncates a Lua number to an integer. A reply with one
# element is an error message.
_CLAIM = """
local key, holder, sequence = KEYS[1], 'share:' .. ARGV[1], tonumber(ARGV[2])
local kind = redis.call('TYPE', key)['ok']
if kind == 'none' then
    redis.call('HSET', key, 'version', '1', 'total', '0')
elseif kind ~= 'hash' then
    return {'it is damaged (its key holds something else)'}
end
local found = redis.call('HMGET', key, 'version', 'total', holder)
if found[1] and found[1] ~= '1' then
    return {'it has format ' .. found[1] .. ', which this Minos does not know'}
end
local seen, share = string.match(found[3] or '0 0', '^(%d+) (%S+)$')
local total = tonumber(found[2] or '')
share = tonumber(share or '')
if not (found[1] and share and total and total > -1e-6) then
    return {'it is damaged (a field is missing, or is not a number of dollars)'}
end
local others = math.max(0, total - share)
if sequence > tonumber(seen) then
    local least, most, cap = tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5])
    share = math.max(least, math.min(most, cap - others))
    redis.call(
        'HSET', key, 'total', string.format('%.17g', others + share),
        holder, string.format('%d %.17g', sequence, share)
    )
    if ARGV[6] ~= '' then redis.call('EXPIRE', key, ARGV[6]) end
end
return {string.format('%.17g', share), string.format('%.17g', others)}
"""
_NO_CAP = 1e300


class RedisLedger(RedisBacked):
    """Keeps budgets' totals in Redis, for several machines. Give it to `Budget` as `store`.

    Redis must persist its data and not evict it, because a lost total starts again from zero.

    Args:
        url: A Redis URL, or a redis-py client, blocking or async.

    Raises:
        ValueError: `url` is neither.
    """

    def __init__(self, url: str | Any) -> None:
        self._connect(url)
        self._script = self._redis.register_script(_CLAIM)

    def __str__(self) -> str:
        if self._url is None:
            return "in Redis"
        parts = urlsplit(self._url)  # without the password, which may be in the query too
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

    def claim(self, claim: Claim) -> tuple[float, float] | Awaitable[tuple[float, float]]:
        """Set one holder's share of a budget atomically. See `minos_core.authoring.Ledger`."""
        amounts = claim.least, claim.most, min(claim.cap, _NO_CAP)
        ttl = "" if claim.keep_for is None else math.ceil(claim.keep_for)
        key = f"minos:ledger:{claim.name}:{claim.period}"
        arguments = [claim.holder, claim.sequence, *map(float, amounts), ttl]
        reply = self._ask(partial(self._script, [key], arguments))
        return parse_reply(reply, _amounts)


def _amounts(reply: list[bytes | str]) -> tuple[float, float]:
    if len(reply) == 1:
        raise ValueError(
            reply[0] if isinstance(reply[0], str) else reply[0].decode(errors="replace")
        )
    return float(reply[0]), float(reply[1])
