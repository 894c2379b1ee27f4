"""Joins a list of stages to a provider. This is the one place that reads their `Traits`.

    call stages → [save, split or pack] → request stages → [gate, limit] → attempt stages → [report]

The builder adds the steps in brackets, and one before each stage that falls back. These steps act
only on what `request.call` says, so a plain call skips all of them but a provider's split.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from minos_core._answers.response import Outcome
from minos_core._chain.guard import guard_provider
from minos_core._chain.inner import (
    ChainStep,
    Inner,
    Stage,
    applies_a_budget,
    chains_to,
    stages_with_inners,
)
from minos_core._chain.meter import error_if_spent
from minos_core._chain.traits import budgets_of, routes_of, traits_of
from minos_core._flow.effects import Flow, finished
from minos_core._flow.merging import merge_outcomes
from minos_core._flow.probe import ask_parts
from minos_core._flow.request import DecisionRequest
from minos_core._flow.runtime import Runtime
from minos_core._providers.base import Provider
from minos_core._providers.capabilities import capabilities_of
from minos_core._questions.question_set import unchecked_set

_AT_ONCE = 8  # requests of one call


def build_chain(stages: Sequence[Stage], provider: Provider, runtime: Runtime) -> Inner:
    requests_begin, attempts_begin = _scope_boundaries(stages)
    joined: list[Stage | ChainStep] = []
    for stage in stages[:requests_begin]:
        if (routes := routes_of(stage)) and traits_of(stage).falls_back:
            joined.append(ChainStep(partial(_offer_fallbacks, routes)))
        joined.append(stage)
    joined.append(_SAVE)
    if type(provider).split is not Provider.split:
        joined.append(_Split(provider, runtime))
    else:
        joined.append(_PACK)
    joined += [*stages[requests_begin:attempts_begin], _GATE, _LIMIT, *stages[attempts_begin:]]
    return Inner(joined, provider, runtime)


def _scope_boundaries(stages: Sequence[Stage]) -> tuple[int, int]:
    """The indexes at which the request-scoped stages and the attempt-scoped stages begin."""
    requests_begin, attempts_begin = len(stages), None
    for place, stage in reversed(list(enumerate(stages))):
        scope = "call" if hasattr(stage, "routes") else traits_of(stage).scope
        if scope == "call":
            break
        if scope is not None:
            requests_begin = place
        if scope == "request" and attempts_begin is None:
            attempts_begin = place + 1
    return requests_begin, requests_begin if attempts_begin is None else attempts_begin


def _offer_fallbacks(
    routes: tuple[Any, ...], request: DecisionRequest, inner: Inner
) -> Flow[Outcome]:
    batch = request.call.batch
    return inner(request) if batch is None else batch.ask_with_fallbacks(routes, request, inner)


class _Split:
    needs_guard = False

    def __init__(self, provider: Provider, runtime: Runtime) -> None:
        self._split = guard_provider(provider, provider.split, runtime)

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        call = request.call
        # The provider may build new requests for the parts, so put the call's record back on them.
        return self._split(
            request, lambda part: inner(part if part.call is call else part.replace(call=call))
        )


def _gate(request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
    """Decides whether and when an attempt may go on to the stages that are about attempts."""
    call = request.call
    # Checked before any permit is taken, so that a spent budget wastes none of a shared limit.
    if call.budgets and (rejection := error_if_spent(call.budgets, request, inner.metadata)):
        return finished(rejection)
    if call.batch is not None:
        return call.batch.attempt(request, inner)
    return inner(request) if call.breaker is None else call.breaker(request, inner)


def _limit(request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
    limit = request.call.limit
    return inner(request) if limit is None else limit(request, inner)


def _pack(request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
    if request.call.has_tags and (limits := capabilities_of(inner.provider)):
        most = limits.max_questions
        if most is not None and len(request.questions) > most:
            return _in_groups(request, inner, most)
    packer = request.call.packer
    return inner(request) if packer is None else packer.ask(request, inner)


def _in_groups(request: DecisionRequest, inner: Inner, most: int) -> Flow[Outcome]:
    """Ask about more tags than fit in one request. Each of its requests is too full to pack."""
    questions, memo_key = request.questions, f"groups of {most}"
    if memo_key not in questions._memo:
        pairs, starts = questions._pairs, range(0, len(questions), most)
        questions._memo[memo_key] = [unchecked_set(dict(pairs[at : at + most])) for at in starts]
    parts = yield from ask_parts(
        lambda group: inner(request.replace(questions=group)), questions._memo[memo_key], _AT_ONCE
    )
    return merge_outcomes(questions, parts)


def _save(request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
    saver = request.call.saver
    return inner(request) if saver is None else saver(request, inner)


_GATE, _LIMIT, _PACK, _SAVE = map(ChainStep, (_gate, _limit, _pack, _save))


def without_observers(stages: Sequence[Stage]) -> tuple[Stage, ...]:
    return tuple(stage for stage in stages if not traits_of(stage).is_observer)


def with_limiting_stage(stages: Sequence[Stage], limiting: Stage | None) -> list[Stage]:
    """`stages`, with `limiting` in place of every stage that declares a limiter."""
    places = [place for place, stage in enumerate(stages) if traits_of(stage).limiter is not None]
    others = [stage for place, stage in enumerate(stages) if place not in places]
    if limiting is not None:
        others.insert(places[0] if places else len(others), limiting)
    return others


def route_chain(
    route: object, stages: Sequence[Stage], provider: Provider, runtime: Runtime, beside: Inner
) -> Inner:
    """The chain to a route's provider. `beside` is the `inner` of the stage that has the route.

    The chain has the route's own `stages` and the observers in `beside`. It also has the budgets in
    `beside`, unless the route has a budget of its own.
    """
    observers, budgets = [], []
    for stage, inner in stages_with_inners(beside):
        traits = traits_of(stage)
        if traits.is_observer:
            observers.append(stage)
        elif traits.budget is not None or applies_a_budget(inner):
            budgets.append(stage)
    # Keyed by the number of budgets, because that can grow: a budget that is applied inside a plain
    # function is discovered only when a call first passes through it.
    chains = chains_to(route, beside)
    if len(budgets) not in chains:
        shared = [] if budgets_of(stages) else budgets
        _, place = _scope_boundaries(stages)
        joined = [*observers, *stages[:place], *shared, *stages[place:]]
        chains[len(budgets)] = build_chain(joined, provider, runtime)
    return chains[len(budgets)]
