"""What the command needs of this package. It is not public, and may change."""

from minos_gateway._checking import check
from minos_gateway._spending import budgets_in, has_ledger, spending

__all__ = ["budgets_in", "check", "has_ledger", "spending"]
