"""Budget periods, named so that all processes agree on them."""

from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple, TypeAlias

from minos_core._support.settings import positive

Period: TypeAlias = float | Literal["day", "month"] | None


class Span(NamedTuple):
    name: str  # part of the ledger's format
    ends_at: float  # in Unix seconds


def check_period(period: object) -> Period:
    if period is None or period == "day" or period == "month":
        return period
    if isinstance(period, str):
        raise ValueError(f'period must be "day", "month" or a number of seconds, not {period!r}')
    return positive("period", period)  # type: ignore[arg-type]


def span_at(period: Period, wall: float) -> Span:
    """The period that holds the time `wall`. Those in seconds are counted from the Unix epoch."""
    if period is None:
        return Span("all", float("inf"))
    if not isinstance(period, str):
        number = int(wall // period)
        return Span(f"{period:g}s-{number}", (number + 1) * period)
    day = datetime.fromtimestamp(wall, UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    if period == "day":
        return Span(f"{day:%Y-%m-%d}", (day + timedelta(days=1)).timestamp())
    next_month = (day.replace(day=1) + timedelta(days=32)).replace(day=1)
    return Span(f"{day:%Y-%m}", next_month.timestamp())
