"""Simulates a job, to find what it would send and cost."""

import threading
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import msgspec

from minos_core._answers.response import DecisionResponse, Outcome
from minos_core._chain.inner import Inner, Stage
from minos_core._chain.pricing import price_for
from minos_core._chain.traits import Traits, budgets_of, unwrapped
from minos_core._errors import DecisionError, ValidationError
from minos_core._flow.effects import Flow, Send, finished
from minos_core._flow.estimates import Size, is_past_token_limits
from minos_core._flow.request import DecisionRequest
from minos_core._money.prices import cost_of
from minos_core._pipeline.pipeline import Pipeline
from minos_core._pipeline.routing.escalate import Escalate
from minos_core._pipeline.routing.fallback import Fallback
from minos_core._pipeline.routing.route import Route
from minos_core._providers.capabilities import capabilities_of
from minos_core._providers.chat.provider import Chat
from minos_core._providers.failures import is_too_large
from minos_core._questions.kinds import Box, Choice, Score
from minos_core._questions.question import Question
from minos_core._stages.cache.key import cache_key
from minos_core._stages.cache.stage import Cache
from minos_core._stages.long_texts.stage import SplitLong
from minos_core._stages.rounds import Rounds
from minos_core._usage import Usage

_STATES_KEPT = 3
_DRY_RUN_CODE = "dry_run"
_CHAT_BYTES_PER_TOKEN = 4  # of the messages as JSON, which stands in for the chat template


class DryRun:
    """Counts what a batch would send, without sending it.

    Run the batch on this object's `stages`. Each provider builds and checks its requests as usual.
    Caches are read and not written. Every row is taken to be unsure, so the figures are for the
    most that could be escalated. The user's own stages are left out, since they may have effects.

    A row that would be asked gets an error with the `code` `dry_run`.

    Args:
        stages: The stages of the real batch.

    Attributes:
        stages: The stages to run the batch on instead.
        rows: How many distinct rows would be asked about.
        too_long: How many more seem to be past the provider's limit on tokens.
        requests: How many requests that would take.
        tokens: Their estimated input tokens.
        cost: Their estimated cost in US dollars, or None if a price is missing.
        states: The first few states that would be sent.
    """

    def __init__(self, stages: Sequence[Stage]) -> None:
        self.rows = self.too_long = self.requests = self.tokens = 0
        self.cost: float | None = 0.0
        self.states: list[Any] = []
        self._seen: set[object] = set()
        self._lock = threading.Lock()
        keyed: list[Stage] = [
            found if isinstance(found := unwrapped(stage), Cache) else _CacheKeyOnly(stage)
            for stage in stages
        ]
        self.stages: list[Stage] = [*keyed, _RowCounter(self), *self._simulated_stages(stages, ())]

    def _simulated_stages(
        self, stages: Sequence[Stage], outer_budgets: tuple[Any, ...]
    ) -> list[Stage]:
        """Copies of the stages that add requests or routes. Every route ends in a simulation."""
        budgets = budgets_of(stages) or outer_budgets

        def pipeline(route: Route) -> Pipeline:
            return Pipeline(route.provider, stages=self._simulated_stages(route.stages, budgets))

        copies: list[Any] = []
        for stage in map(unwrapped, stages):
            if isinstance(stage, Escalate):
                options = {"send_on_rest": stage.send_on_rest, "require_sure": stage.require_sure}
                copies.append(Escalate(pipeline(stage.routes[0]), stage.threshold, **options))
            elif isinstance(stage, Rounds | SplitLong):
                copies.append(stage)
            elif isinstance(stage, Fallback):
                spares = map(pipeline, stage.routes)
                copies.append(Fallback(*spares, should_fall_back=stage.should_fall_back))
        return [*(_WithoutCacheKey(stage) for stage in copies), _SimulatedProvider(self, budgets)]

    def is_new(self, key: object) -> bool:
        with self._lock:
            is_new = key not in self._seen
            self._seen.add(key)
            return is_new

    def forget(self, key: object) -> None:
        with self._lock:
            self._seen.discard(key)

    def add_row(self, state: object, outcome: Outcome) -> None:
        with self._lock:
            if isinstance(outcome, DecisionError):
                self.too_long += is_too_large(outcome)
                return
            self.rows += 1
            if len(self.states) < _STATES_KEPT:
                self.states.append(state)

    def add_request(self, tokens: int, cost: float | None) -> None:
        with self._lock:
            self.requests += 1
            self.tokens += tokens
            self.cost = None if cost is None or self.cost is None else self.cost + cost


class _CacheKeyOnly:
    """Adds a stage's identity to the cache's key, without running the stage."""

    needs_guard = False

    def __init__(self, stage: object) -> None:
        self.identity = getattr(stage, "identity", None)

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        return inner(request)


class _WithoutCacheKey:
    """Runs a stage, but hides its identity. A `_CacheKeyOnly` has put that in the key already."""

    needs_guard = False
    traits = Traits(scope="call")

    def __init__(self, stage: Stage) -> None:
        self._stage = stage

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        return self._stage(request, inner)


class _RowCounter:
    """Counts each distinct row. It returns an error, so that no made-up answer is cached."""

    needs_guard = False
    traits = Traits(scope="call")

    def __init__(self, totals: DryRun) -> None:
        self._totals = totals

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        if self._totals.is_new(key := cache_key(request, inner)):
            outcome = yield from inner(request)
            if isinstance(outcome, DecisionResponse) and outcome.is_cached:  # it was saved
                self._totals.forget(key)
                return outcome
            self._totals.add_row(request.state, outcome)
            if isinstance(outcome, DecisionError):
                outcome.answers = {}
                return outcome
        return ValidationError("this is a dry run", code=_DRY_RUN_CODE)


class _SimulatedProvider:
    """Has the provider build its request, counts that, and makes up unsure answers."""

    needs_guard = False
    traits = Traits(scope="request")

    def __init__(self, totals: DryRun, budgets: tuple[Any, ...]) -> None:
        self._totals, self._budgets = totals, budgets

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        first_step = _first_step(request, inner)
        if isinstance(first_step, DecisionError):
            return finished(first_step)
        depth, limits = inner.runtime.limits.max_depth, capabilities_of(inner.provider)
        if limits and is_past_token_limits(
            request, depth, limits.max_tokens, limits.max_state_tokens
        ):
            return finished(ValidationError("the request is too long", code="max_tokens_exceeded"))
        tokens = Size(request, depth).likely
        if isinstance(inner.provider, Chat) and isinstance(first_step, Send) and not request.images:
            messages = msgspec.json.decode(first_step.body, type=dict[str, msgspec.Raw])["messages"]
            tokens = len(messages) / _CHAT_BYTES_PER_TOKEN
        budgets = request.call.budgets + self._budgets
        price = price_for(budgets, inner.metadata.provider, request.model)
        self._totals.add_request(round(tokens), cost_of(Usage(round(tokens)), price))
        answers = {name: _unsure_answer(question) for name, question in request.questions.items()}
        return finished(DecisionResponse(request.questions, answers))


def _first_step(request: DecisionRequest, inner: Inner) -> object:
    """The effect that the provider would begin with, or the error that it gives before any."""
    if capabilities_of(inner.provider) is None:
        return None  # a provider of the user's own may do its work without any effect
    try:
        with closing(inner.provider.evaluate(request, inner.runtime)) as flow:
            return next(flow)
    except StopIteration as done:
        return done.value
    except DecisionError as error:
        return error


def _unsure_answer(question: Question[Any]) -> object:
    if question.kind == "noul":
        return 0.5
    if question.kind == "box":
        return Box(0, 1, 0, 1, 0)
    first = question.options[0]
    probabilities: Any = {first: 1.0}
    return (
        Choice(first, 0.0, probabilities)
        if question.kind == "choice"
        else Score(first, 0.0, probabilities, 0)
    )
