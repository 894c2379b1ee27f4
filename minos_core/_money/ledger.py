"""What a store must do to keep one total for many processes."""

from collections.abc import Awaitable
from typing import Protocol, runtime_checkable

from msgspec import Struct


class Claim(Struct, frozen=True, kw_only=True):
    """One process's whole share of a total: what it has spent, and what it may spend next.

    It replaces that process's earlier claim, so a claim that arrives twice does no harm.

    Attributes:
        name: The budget's name. Each `name` and `period` has a total of its own.
        period: Such as `2026-12-29`, `2026-12` or `all`.
        holder: Stands for the process.
        sequence: Rises with each of the holder's claims. One that arrives late is ignored.
        least: What the holder gets in any case, because it may already be spent.
        most: What it gets if the cap leaves room.
        cap: The budget's `max_cost`.
        keep_for: Seconds after which the total may be deleted, or None to keep it.
    """

    name: str
    period: str
    holder: str
    sequence: int
    least: float
    most: float
    cap: float
    keep_for: float | None


@runtime_checkable
class Ledger(Protocol):
    """Shared storage for budgets, such as `minos_client.SqliteLedger`. Its `str` names it."""

    def claim(self, claim: Claim, /) -> tuple[float, float] | Awaitable[tuple[float, float]]:
        """In one atomic step, set the holder's share to `max(least, min(most, cap - others))`.

        Give that share, and the total of the others. It may block or be async. Raise `ValueError`
        if the store is damaged or of an unknown version, and anything else if it cannot be reached.
        """


def check_ledger(store: object, name: object) -> None:
    if store is not None and not isinstance(store, Ledger):
        raise ValueError(
            'store must be a ledger, such as SqliteLedger("spend.db") or RedisLedger(url)'
        )
    if not isinstance(name, str) or not name or not name.isprintable():
        raise ValueError(f"name must be some printable text, not {name!r}")
