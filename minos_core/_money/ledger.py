"""What a store must do to keep one total for many processes."""

from collections.abc import Awaitable
from typing import Protocol, runtime_checkable

from msgspec import Struct


class Claim(Struct, frozen=True, kw_only=True):
    """A process's request to a `Ledger` for its share of a budget.

    The share covers all that the process has spent and what it may spend next. A claim replaces the
    process's previous one, so it is idempotent. Amounts are in US dollars, or in requests for a
    `Shadow`.

    Attributes:
        name: The budget's name. Each `name` and `period` has a total of its own.
        period: The period's name, such as `2026-12-29`, `2026-12` or `all`.
        holder: Identifies the process.
        sequence: Increases with each of the holder's claims. Ignore a claim that arrives after a
            later one.
        least: The share to grant even if it exceeds the cap, because it may already be spent.
        most: The share to grant if the cap leaves room.
        cap: The budget's `max_cost`.
        keep_for: Seconds after which the total may be deleted, or None to keep it.
        spent: How much of the share has been spent.
    """

    name: str
    period: str
    holder: str
    sequence: int
    least: float
    most: float
    cap: float
    keep_for: float | None
    spent: float = 0.0


@runtime_checkable
class Ledger(Protocol):
    """Storage through which processes share a budget, such as `minos_client.SqliteLedger`.

    Error messages name a ledger by its `str()`. To report spending without leases, it may also have
    a method `spent(name, period)`, which gives the sum of each holder's last `Claim.spent`.
    """

    def claim(self, claim: Claim, /) -> tuple[float, float] | Awaitable[tuple[float, float]]:
        """In one atomic step, set the holder's share to `max(least, min(most, cap - others))`.

        `others` is the sum of the other holders' shares. The method may block or be async.

        Returns:
            The holder's share, and `others`.

        Raises:
            ValueError: The store is damaged, or of an unknown version.
            Exception: Any other exception means that the store cannot be reached.
        """


def check_ledger(store: object, name: object) -> None:
    if store is not None and not isinstance(store, Ledger):
        raise ValueError(
            'store must be a ledger, such as SqliteLedger("spend.db") or RedisLedger(url)'
        )
    if not isinstance(name, str) or not name or not name.isprintable():
        raise ValueError(f"name must be some printable text, not {name!r}")
