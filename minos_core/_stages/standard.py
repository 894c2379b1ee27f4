"""The default order of the stages."""

from collections.abc import Iterable

from minos_core._chain.inner import Stage
from minos_core._limiters.queue import Limiter
from minos_core._stages.breaker import CircuitBreaker
from minos_core._stages.budget import Budget
from minos_core._stages.cache.stage import Cache
from minos_core._stages.hedge import Hedge
from minos_core._stages.logging import Logging
from minos_core._stages.rate_limit import RateLimit
from minos_core._stages.retries import Retries
from minos_core._stages.telemetry import Telemetry

DEFAULT_RETRIES = Retries()


def standard_stages(
    *,
    retries: Retries | None = DEFAULT_RETRIES,
    cache: Cache | None = None,
    limiter: Limiter | None = None,
    routing: Iterable[Stage] = (),
    breaker: CircuitBreaker | None = None,
    hedge: Hedge | None = None,
    budget: Budget | None = None,
    record: Stage | None = None,
) -> list[Stage]:
    """The stages in their usual order, outermost first. One that is not given costs nothing.

    That is Telemetry, Logging, `record`, `routing` (such as `Fallback`), `cache`, `retries`,
    `breaker`, `hedge`, `budget` and `limiter`. So a cache hit is traced but takes no permit, and
    every retry and hedge takes one. Raises `ValueError` for an argument of the wrong type.
    """
    stages: list[Stage] = [Telemetry(), Logging(), *filter(None, [record]), *routing]
    for name, stage, kind in (
        ("cache", cache, Cache),
        ("retries", retries, Retries),
        ("breaker", breaker, CircuitBreaker),
        ("hedge", hedge, Hedge),
        ("budget", budget, Budget),
    ):
        if stage is not None:
            if not isinstance(stage, kind):
                raise ValueError(f"{name} must be a {kind.__name__}(...) or None, not {stage!r}")
            stages.append(stage)
    if limiter is not None:
        stages.append(RateLimit(limiter))
    return stages
