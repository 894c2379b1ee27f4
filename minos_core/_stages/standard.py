"""The default order of the stages."""

from collections.abc import Iterable

from minos_core._chain.inner import Stage
from minos_core._chain.traits import routes_of, traits_of
from minos_core._limiters.queue import Limiter
from minos_core._stages.breaker import CircuitBreaker
from minos_core._stages.budget import Budget
from minos_core._stages.cache.stage import Cache
from minos_core._stages.calibration.stage import Calibration
from minos_core._stages.hedge import Hedge
from minos_core._stages.logging import Logging
from minos_core._stages.rate_limit import RateLimit
from minos_core._stages.retries import Retries
from minos_core._stages.telemetry.stage import Telemetry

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
    calibration: Calibration | None = None,
) -> list[Stage]:
    """Build the list of stages in their usual order, outermost first.

    The order is `Telemetry`, `Logging`, `record`, `routing`, `cache`, `retries`, `breaker`,
    `hedge`, `budget` and `limiter`. So a cache hit is traced but takes no permit, and every retry
    and hedge takes one. An argument that is None adds no stage.

    Args:
        retries: The retry settings. The default is `Retries()`.
        cache: A `Cache`.
        limiter: A limiter, which is wrapped in a `RateLimit` stage.
        routing: Stages such as `Fallback`, `Escalate`, `SplitLong` and `Rounds`, outermost first.
        breaker: A `CircuitBreaker`.
        hedge: A `Hedge`.
        budget: A `Budget`.
        record: A stage that records decisions, such as `Record`.
        calibration: A `Calibration`. It goes just inside any `Escalate`, which then sees corrected
            answers, and outside the rest of `routing`.

    Raises:
        ValueError: An argument has the wrong type.
    """
    routing = list(routing)
    if calibration is not None:
        if not isinstance(calibration, Calibration):
            raise ValueError("calibration must be a Calibration; read one with its from_dict")
        escalating = (
            n for n, s in enumerate(routing, 1) if routes_of(s) and not traits_of(s).falls_back
        )
        routing.insert(max(escalating, default=0), calibration)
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
