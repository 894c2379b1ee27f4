"""The default order of the stages."""

from collections.abc import Iterable

from minos_core._chain import Stage
from minos_core._limiters.queue import Limiter
from minos_core._stages.cache.stage import Cache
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
) -> list[Stage]:
    """Telemetry, Logging, `routing` (such as `Fallback`), Cache, Retries and RateLimit.

    In this order a cache hit is traced but takes no permit, and every retry takes one.
    """
    stages: list[Stage] = [Telemetry(), Logging(), *routing]
    for name, stage, kind in (("cache", cache, Cache), ("retries", retries, Retries)):
        if stage is not None:
            if not isinstance(stage, kind):
                raise ValueError(f"{name} must be a {kind.__name__}(...) or None, not {stage!r}")
            stages.append(stage)
    if limiter is not None:
        stages.append(RateLimit(limiter))
    return stages
