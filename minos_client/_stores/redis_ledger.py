"""A budget's ledger in Redis. docs/formats.md states the format."""

import math
from collections.abc import Awaitable
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from minos_client._stores.redis import RedisBacked, parse_reply
from minos_core.authoring import Claim

# Amounts are returned as text, because Redis truncates a Lua number to an integer. A reply with one
# element is an error message. A cluster refuses other keys than the budget's own, hence each pcall.
_READ = """
local key, former = KEYS[1], ARGV[1]
local memory = redis.pcall('INFO', 'memory')
local policy = type(memory) == 'string' and string.match(memory, 'maxmemory_policy:(allkeys%S*)')
if policy then
    return {'its maxmemory-policy is ' .. policy .. ', so it may forget what was spent; ' ..
        'use noeviction or a volatile policy'}
end
local kind = redis.call('TYPE', key)['ok']
if kind ~= 'none' and kind ~= 'hash' then
    return {'it is damaged (its key holds something else)'}
end
local found = redis.call('HMGET', key, 'version', 'total', 'spent')
local version, total, spent = found[1], tonumber(found[2] or ''), tonumber(found[3] or '')
if kind == 'none' then
    local old = former ~= '' and redis.pcall('HMGET', former, 'version', 'total', 'released') or {}
    total = tonumber((old[1] == '1' and old[2] or old[3]) or '') or 0
    spent = total
elseif version == '1' then
    spent = total
elseif version and version ~= '2' then
    return {'it has format ' .. version .. ', which this Minos does not know'}
end
local damaged = {'it is damaged (a field is missing, or is not a number of dollars)'}
if not ((version or kind == 'none') and spent and total and total > -1e-6) then return damaged end
local function text(amount) return string.format('%.17g', amount) end
"""
_SPENT = _READ + "return {text(spent), text(total)}"
_CLAIM = (
    _READ
    + """
local holder, sequence, keep_for = 'share:' .. ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[8])
if version ~= '2' then
    redis.call('HSET', key, 'version', '2', 'total', text(total), 'spent', text(spent))
    if version then redis.call('HSET', key, 'released', text(total)) end
    -- A key with an expiry may be evicted, so past periods are listed and removed here.
    redis.call('PERSIST', key)
    local periods, now = 'minos:ledger-periods', tonumber(redis.call('TIME')[1])
    if keep_for then redis.pcall('ZADD', periods, now + keep_for, key) end
    for _, past in ipairs(redis.pcall('ZRANGEBYSCORE', periods, 0, now - 1, 'LIMIT', 0, 100)) do
        redis.pcall('DEL', past)
        redis.pcall('ZREM', periods, past)
    end
end
local own = redis.call('HGET', key, holder) or '0 0 0'
local seen, share, own_spent = string.match(own, '^(%d+) (%S+) ?(%S*)$')
share = tonumber(share or '')
if not share then return damaged end
local others = math.max(0, total - share)
if sequence > tonumber(seen) then
    local least, most, cap = tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6])
    spent = spent - (tonumber(own_spent) or share) + tonumber(ARGV[7])
    share = math.max(least, math.min(most, cap - others))
    redis.call(
        'HSET', key, 'total', text(others + share), 'spent', text(spent),
        holder, string.format('%d %.17g %s', sequence, share, ARGV[7])
    )
end
return {text(share), text(others)}
"""
)
_NO_CAP = 1e300


class RedisLedger(RedisBacked):
    """Keeps budgets' totals in Redis, for several machines. Give it to `Budget` as `store`.

    Its keys have no expiry, and a server that may evict such keys is refused. Redis must also
    persist its data, because a lost total starts again from zero.

    Args:
        url: A Redis URL, or a redis-py client, blocking or async.
        former_name: The name that its budget had in format 1, whose totals it starts from.

    Raises:
        ValueError: `url` is neither.
    """

    def __init__(self, url: str | Any, *, former_name: str | None = None) -> None:
        self._connect(url)
        self._claim, self._spent = map(self._redis.register_script, (_CLAIM, _SPENT))
        self._former_name = former_name

    def __str__(self) -> str:
        if self._url is None:
            return "in Redis"
        parts = urlsplit(self._url)  # without the password, which may be in the query too
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

    def claim(self, claim: Claim) -> tuple[float, float] | Awaitable[tuple[float, float]]:
        """Set one holder's share of a budget atomically. See `minos_core.authoring.Ledger`."""
        amounts = claim.least, claim.most, min(claim.cap, _NO_CAP), claim.spent
        keep_for = "" if claim.keep_for is None else math.ceil(claim.keep_for)
        arguments = claim.holder, claim.sequence, *map(float, amounts), keep_for
        return parse_reply(self._run(self._claim, claim.name, claim.period, *arguments), _amounts)

    def spent(self, name: str, period: str) -> float | Awaitable[float]:
        """What a budget has spent, without its leases. With an async client it is awaitable.

        Raises:
            ValueError: The key is damaged or of an unknown version, or the server may evict it.
        """
        return parse_reply(self._run(self._spent, name, period), lambda reply: _amounts(reply)[0])

    def _run(self, script: Any, name: str, period: str, *arguments: object) -> Any:
        inherits = self._former_name is not None and ":no-price:" not in name
        former = f"minos:ledger:{self._former_name}:{period}" if inherits else ""
        return self._ask(partial(script, [f"minos:ledger:{name}:{period}"], [former, *arguments]))


def _amounts(reply: list[bytes | str]) -> tuple[float, float]:
    if len(reply) == 1:
        raise ValueError(
            reply[0] if isinstance(reply[0], str) else reply[0].decode(errors="replace")
        )
    return float(reply[0]), float(reply[1])
