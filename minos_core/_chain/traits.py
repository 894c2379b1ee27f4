"""What a stage may declare about itself, and how a wrapper passes that on."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, TypeVar

from msgspec import Struct

S = TypeVar("S")
_FORWARDED = ("traits", "identity", "routes", "close", "aclose")


class Traits(Struct, frozen=True, kw_only=True):
    """What the chain's builder needs to know of a stage. Declare it as the attribute `traits`.

    Attributes:
        scope: What the stage handles. `call`: a whole call or row, like `Cache`. `request`: one
            request to a provider with all its attempts, like `Retries`. `attempt`: one attempt,
            like `RateLimit`. Calls are split, and rows are packed, before the `request` stages. A
            batch paces attempts before the `attempt` stages. A stage with `routes` is always
            treated as `call`.
        falls_back: Whether the stage asks its `routes` when the provider fails. If so, a batch
            hands rows to it early in an outage, and does not wait for the provider.
        splits: Whether it may make several requests for one call. Near a budget's cap, a batch
            then finishes the rows that it has begun before it begins more.
        max_depth: The most rows that `pack="auto"` may put in a request.
        is_observer: Whether it only observes. An observer inside a routing stage also observes
            that stage's routes.
        limiter: The limiter that it makes attempts wait for. A view's `limiter` replaces the
            stage, and the cache does not merge calls that have different limiters.
        budget: The budget that it applies. That covers raw calls too, and every route that has no
            budget of its own.
    """

    scope: Literal["call", "request", "attempt"] | None = None
    falls_back: bool = True
    splits: bool = False
    max_depth: int | None = None
    is_observer: bool = False
    limiter: Any = None
    budget: Any = None


_NO_TRAITS = Traits()


def traits_of(stage: object) -> Traits:
    traits = getattr(stage, "traits", None)
    return traits if isinstance(traits, Traits) else _NO_TRAITS


def routes_of(stage: object) -> tuple[Any, ...]:
    """A stage's routes. An attribute of that name which holds something else is ignored."""
    routes = getattr(stage, "routes", ())
    if not isinstance(routes, Sequence):
        return ()
    return tuple(route for route in routes if hasattr(route, "stages"))


def needs_guard(owner: object, method: str) -> bool:
    """Whether to guard `owner.method`: true unless `owner` declares `needs_guard = False`.

    A class's declaration counts only if that class defines the method. So a subclass that overrides
    the method is guarded again.
    """
    if "needs_guard" in getattr(owner, "__dict__", ()):
        return bool(vars(owner)["needs_guard"])
    definer = next(kind for kind in type(owner).__mro__ if method in vars(kind))
    return method in getattr(owner, "__dict__", ()) or bool(vars(definer).get("needs_guard", True))


class _Wrapper:
    def __init__(self, stage: object, function: Callable[[Any, Any], Any]) -> None:
        self.__wrapped__ = stage
        self._function = function
        for name in _FORWARDED:
            if hasattr(stage, name):
                setattr(self, name, getattr(stage, name))

    def __call__(self, request: Any, inner: Any) -> Any:
        return self._function(request, inner)


def wraps_stage(stage: object) -> Callable[[S], S]:
    """Make a decorator for a stage function that calls `stage`, like `functools.wraps`.

    The decorated function gets the `traits`, `identity`, `routes`, `close` and `aclose` of `stage`,
    so the chain treats it as it would treat `stage`. `client.find` still finds `stage`.

    Args:
        stage: The stage that is wrapped.
    """

    def decorate(function: Any) -> Any:
        return _Wrapper(stage, function)

    return decorate


def unwrapped(stage: object) -> object:
    while isinstance(stage, _Wrapper):
        stage = stage.__wrapped__
    return stage


def all_stages(stages: Sequence[object]) -> Iterator[object]:
    """`stages`, and those of all their routes."""
    for stage in stages:
        yield stage
        for route in routes_of(stage):
            yield from all_stages(route.stages)


def max_depth_of(stages: Sequence[object]) -> int | None:
    return min(
        filter(None, (traits_of(each).max_depth for each in all_stages(stages))), default=None
    )


def budgets_of(stages: Sequence[object]) -> tuple[Any, ...]:
    budgets = (traits_of(stage).budget for stage in stages)
    return tuple(dict.fromkeys(budget for budget in budgets if budget is not None))
