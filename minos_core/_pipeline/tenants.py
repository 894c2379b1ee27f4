"""A service's customers, each with settings of its own."""

from collections.abc import Mapping
from typing import TypedDict

from minos_core._limiters.queue import Limiter
from minos_core._stages.budget import Budget

_LONGEST_NAME = 200


class TenantOptions(TypedDict, total=False):
    """One tenant's own settings.

    Attributes:
        api_key: The key of the tenant's own account at the first provider. That account has its own
            rate limit, so the client's limiter does not apply to the tenant.
        budget: Covers the tenant's requests on every route, in addition to the client's budget.
        limiter: Limits the tenant's requests on every route, in addition to the client's limiter.
    """

    api_key: str | None
    budget: Budget | None
    limiter: Limiter | None


def check_name(name: object) -> str:
    if not (isinstance(name, str) and name.strip() and name.isprintable()):
        raise ValueError(f"tenant must be a name, not {name!r:.60}")
    if len(name) > _LONGEST_NAME:
        raise ValueError(f"a tenant's name may have at most {_LONGEST_NAME} characters")
    return name


def check_tenants(given: Mapping[str, TenantOptions] | None) -> dict[str, TenantOptions]:
    if not isinstance(given, Mapping | None):
        raise ValueError("tenants must map each name to its options")
    for name, options in (given or {}).items():
        if not isinstance(options, Mapping) or options.keys() - TenantOptions.__optional_keys__:
            raise ValueError(f"the tenant {name!r} may have only api_key, budget and limiter")
    return {check_name(name): options for name, options in (given or {}).items()}
