"""A provider and its stages: everything that a client does, except the IO."""

import math
import random as system_random
import warnings
from collections.abc import Callable, Iterable, Mapping
from hashlib import sha256
from inspect import iscoroutinefunction
from typing import Any, TypedDict, TypeVar, Unpack, overload

from msgspec import structs

from minos_core._answers.response import DecisionResponse, Outcome
from minos_core._answers.typed import Questions, as_result
from minos_core._batch.packing.fit import MAX_DEPTH
from minos_core._batch.ranking import Ranked, Ranking, rank_questions
from minos_core._chain.guard import within_deadline
from minos_core._chain.inner import Inner, Stage
from minos_core._chain.traits import budgets_of, unwrapped
from minos_core._content.image import Image
from minos_core._errors import DecisionError
from minos_core._flow.call import PLAIN_CALL, Call, Packing
from minos_core._flow.clock import SYSTEM_CLOCK, Clock
from minos_core._flow.effects import Flow, finished
from minos_core._flow.images import load_images
from minos_core._flow.request import (
    LISTING,
    NO_CONTEXT,
    RAW_CALL,
    Context,
    DecisionRequest,
    ServiceRequest,
    with_snapshot,
)
from minos_core._flow.runtime import Metadata, Runtime
from minos_core._limiters.queue import Limiter
from minos_core._pipeline.builder import build_chain, with_limiting_stage
from minos_core._pipeline.closing import close_each
from minos_core._pipeline.tenants import TenantOptions, check_name, check_tenants
from minos_core._providers.base import Model, Provider
from minos_core._providers.http import check_model
from minos_core._providers.system_one import TypeSafe, check_raw_body
from minos_core._questions.kinds import Noul, Score
from minos_core._questions.question import Question
from minos_core._questions.question_set import QuestionSet
from minos_core._stages.budget import Budget
from minos_core._stages.cache.stage import Cache
from minos_core._stages.logging import Logging
from minos_core._stages.rate_limit import RateLimit
from minos_core._stages.retries import Retries
from minos_core._stages.standard import DEFAULT_RETRIES, standard_stages
from minos_core._stages.telemetry.stage import Telemetry
from minos_core._support.credentials import is_credential
from minos_core._support.settings import Frozen, Limits, positive, whole

Q = TypeVar("Q", bound=Questions)
S = TypeVar("S")
T = TypeVar("T")
DEFAULT_LIMITS = Limits()


class ViewOptions(TypedDict, total=False):
    """The keyword arguments of `with_options`.

    Attributes:
        api_key: Replaces the provider's key.
        headers: Added to the provider's headers.
        extra_body: Added to the provider's extra body fields.
        timeout: Replaces the seconds allowed for one attempt.
        limiter: Replaces the limiter. None removes it.
        stages: Replaces all the stages.
        budget: Covers the view's requests on every route, in addition to any other budget.
        tenant: The name of the tenant that the view's calls are for.
    """

    api_key: str | None
    headers: Mapping[str, str] | None
    extra_body: Mapping[str, Any] | None
    timeout: float
    limiter: Limiter | None
    stages: Iterable[Stage]
    budget: Budget | None
    tenant: str | None


class Pipeline(Frozen, fixed="provider stages timeout limits clock metadata deadline"):
    """A provider and its stages. It turns each call into a flow, and does no IO.

    Drive a flow with `next` and `send`; its return value is the outcome. A pipeline is also how a
    fallback or an escalation gets stages of its own.

    Args:
        provider: Who answers. `TypeSafe()` by default.
        timeout: Seconds for one attempt.
        retries: The `Retries` of the standard stages, or None for no retries.
        cache: The `Cache` of the standard stages.
        limiter: The limiter of the standard stages.
        budget: The `Budget` of the standard stages.
        stages: Replaces the standard stages, outermost first. It excludes the four above.
        limits: Bounds on replies, states and connections.
        clock: The source of time.
        random: The source of jitter. It returns a number from 0 to 1.
        deadline: Seconds for each call that does not give a deadline of its own.
        tenants: Each tenant's options, by name.

    Raises:
        ValueError: A setting is wrong.
    """

    provider: Provider
    stages: tuple[Stage, ...]
    timeout: float
    limits: Limits
    clock: Clock
    metadata: Metadata
    deadline: float | None

    def __init__(
        self,
        provider: Provider | None = None,
        *,
        timeout: float = 60.0,
        retries: Retries | None = DEFAULT_RETRIES,
        cache: Cache | None = None,
        limiter: Limiter | None = None,
        budget: Budget | None = None,
        stages: Iterable[Stage] | None = None,
        limits: Limits = DEFAULT_LIMITS,
        clock: Clock = SYSTEM_CLOCK,
        random: Callable[[], float] = system_random.random,
        deadline: float | None = None,
        tenants: Mapping[str, TenantOptions] | None = None,
    ) -> None:
        if stages is None:
            stages = standard_stages(retries=retries, cache=cache, limiter=limiter, budget=budget)
        elif retries is not DEFAULT_RETRIES or (cache, limiter, budget) != (None, None, None):
            raise ValueError(
                "stages= replaces retries=, cache=, limiter= and budget=; "
                "give those to standard_stages()"
            )
        provider = TypeSafe() if provider is None else provider
        for name, value, kind in (
            ("provider", provider, Provider),
            ("limits", limits, Limits),
            ("clock", clock, Clock),
        ):
            if isinstance(value, type):
                raise ValueError(f"{name} must be an instance; write {value.__name__}()")
            if not isinstance(value, kind):
                raise ValueError(f"{name} must be a {kind.__name__}, not {type(value).__name__}")
        self._assemble(
            provider, stages, Runtime(positive("timeout", timeout), limits, clock, random)
        )
        self._credential_digests: dict[str, bytes] = {}  # of what views gave, by header name
        self._call = PLAIN_CALL
        self.deadline = None if deadline is None else positive("deadline", deadline, math.inf)
        self._tenants = check_tenants(tenants)
        for name in self._tenants:
            self._for_tenant(name)  # a wrong option should raise now, not at first use

    def _assemble(self, provider: Provider, stages: Iterable[Stage], runtime: Runtime) -> None:
        self.provider = provider
        self.stages = _check_stages(stages)
        self.timeout = runtime.timeout
        self.limits = runtime.limits
        self.clock = runtime.clock
        self.metadata = provider.metadata
        self._runtime = runtime
        self._chain = build_chain(self.stages, provider, runtime)

    def with_options(self, **options: Unpack[ViewOptions]) -> "Pipeline":
        """A view: a pipeline that shares this one's stages, with some settings changed.

        Raises:
            TypeError: A keyword is not one of `ViewOptions`.
            ValueError: A setting is wrong.
        """
        if unknown := options.keys() - ViewOptions.__optional_keys__:
            raise TypeError(f"with_options() takes no {', '.join(sorted(unknown))}")
        for name in ("headers", "extra_body"):
            if not isinstance(options.get(name) or {}, Mapping):
                raise ValueError(f"{name} must be a mapping")
        if (tenant := options.pop("tenant", None)) is not None:
            return self._for_tenant(tenant).with_options(**options)
        key, headers = options.get("api_key"), options.get("headers") or {}
        provider, stages = self.provider, options.get("stages", self.stages)
        if key is not None or headers or options.get("extra_body"):
            body = options.get("extra_body")
            provider = provider.with_options(api_key=key, headers=headers, extra_body=body)
        if "limiter" in options:
            limiter = options["limiter"]
            stages = with_limiting_stage(
                list(stages), None if limiter is None else RateLimit(limiter)
            )
        view = object.__new__(Pipeline)
        timeout = positive("timeout", options.get("timeout", self.timeout))
        view._assemble(provider, stages, structs.replace(self._runtime, timeout=timeout))
        view._call, view._tenants, view.deadline = self._call, self._tenants, self.deadline
        if (budget := options.get("budget")) is not None:
            if not isinstance(budget, Budget):
                raise ValueError(f"budget must be a Budget(...) or None, not {budget!r}")
            budgets = tuple(dict.fromkeys((budget, *self._call.budgets)))
            view._call = structs.replace(self._call, budgets=budgets)
        secrets = {name.lower(): value for name, value in headers.items() if is_credential(name)}
        if key is not None:
            secrets["authorization"] = f"Bearer {key.strip()}"
        digests = {name: sha256(f"{name}: {secrets[name]}".encode()).digest() for name in secrets}
        view._set_cache_tenant(self._credential_digests | digests)
        return view

    def _for_tenant(self, name: str) -> "Pipeline":
        if self._call.tenant_name is not None:
            if name != self._call.tenant_name:
                raise ValueError("this view has a tenant already; make the new one from the client")
            return self
        if check_name(name) not in self._tenants and self._tenants:
            raise ValueError(f"the settings have no tenant {name!r}")
        own = self._tenants.get(name, {})
        view = self.with_options(api_key=own.get("api_key"), budget=own.get("budget"))
        if own.get("api_key") is not None:
            view = view.with_options(limiter=None)
        limit = None if (limiter := own.get("limiter")) is None else RateLimit(limiter)
        view._call = structs.replace(view._call, tenant_name=name, limit=limit)
        # The tenant's name goes under " ", which cannot clash with a header's name.
        view._set_cache_tenant(
            view._credential_digests | {" ": sha256(f" {name}".encode()).digest()}
        )
        return view

    def _set_cache_tenant(self, digests: dict[str, bytes]) -> None:
        """Set `Call.tenant`, so that only views with equal credentials share cache entries."""
        self._credential_digests = digests
        if digests:
            tenant = sha256(b"tenant" + b"".join(sorted(digests.values()))).digest()
            self._call = structs.replace(self._call, tenant=tenant)

    def find(self, kind: type[S]) -> S | None:
        """The outermost stage that is an instance of `kind`, or None."""
        return next((s for s in map(unwrapped, self.stages) if isinstance(s, kind)), None)

    def require(self, kind: type[S]) -> S:
        """The outermost stage that is an instance of `kind`. Raises `LookupError` if none is."""
        stage = self.find(kind)
        if stage is None:
            raise LookupError(f"this pipeline has no {kind.__name__} stage")
        return stage

    @overload
    def evaluate(
        self,
        questions: type[Q],
        state: object,
        *,
        model: str | None = None,
        images: Iterable[Image] | None = None,
        deadline: float | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> Flow[Q | DecisionError]: ...
    @overload
    def evaluate(
        self,
        questions: QuestionSet,
        state: object,
        *,
        model: str | None = None,
        images: Iterable[Image] | None = None,
        deadline: float | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> Flow[DecisionResponse | DecisionError]: ...
    def evaluate(
        self,
        questions: Any,
        state: object,
        *,
        model: str | None = None,
        images: Any = None,
        deadline: float | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> Flow[Any]:
        """A flow that asks `questions` about `state`.

        Args:
            questions: A `Questions` class or a `QuestionSet`.
            state: Text, or anything that converts to a JSON object or array.
            model: Replaces the provider's default model.
            images: Images to send with the state.
            deadline: Seconds for the whole call, from the flow's first step.
            context: Values for the stages. They are never sent.

        Returns:
            An instance of the `Questions` class, a `DecisionResponse` for a `QuestionSet`, or a
            `DecisionError`.
        """
        # This frame lives as long as the call. The setup is in _begin, so its locals are freed.
        outcome = yield from self._begin(questions, state, model, images, deadline, context)
        return as_result(questions, outcome)

    def _begin(
        self,
        questions: type[Questions] | QuestionSet,
        state: object,
        model: str | None,
        images: Iterable[Image] | None,
        deadline: float | None,
        context: Mapping[str, Any] | None,
        call: Call | None = None,
    ) -> Flow[Outcome]:
        model = self.metadata.model if model is None else check_model(model)
        if deadline is not None or self.deadline is not None:
            deadline = self._absolute_deadline(deadline)
        try:
            asked = QuestionSet.of(questions)
        except DecisionError as error:
            return finished(error)
        context = NO_CONTEXT if context is None else Context(context)
        call = self._call if call is None else call
        if asked._as_sent is not None:
            asked, call = asked._as_sent, structs.replace(call, has_tags=True)
        request = DecisionRequest(asked, state, model, (), 0, deadline, context, call)
        if type(state) is not str:
            request = with_snapshot(request, self.limits.max_depth)
        return self._with_images(request, images) if images else self._chain(request)

    def _with_images(self, request: DecisionRequest, images: Iterable[Image]) -> Flow[Outcome]:
        loading: Flow[tuple[Image, ...] | DecisionError] = load_images(images)
        if request.deadline is not None:
            loading = within_deadline(loading, request.deadline, self.clock)
        loaded = yield from loading
        if isinstance(loaded, DecisionError):
            return loaded
        return (yield from self._chain(request.replace(images=loaded)))

    def rank(
        self,
        query: object,
        items: Iterable[T],
        *,
        question: Question[Noul] | Question[Score[Any]] | None = None,
        top: int | None = None,
        pack: int | None = 32,
        deadline: float | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> Flow[list[Ranked[T]] | DecisionError]:
        """A flow that scores each of `items` against `query`.

        Args:
            query: Text, or anything like JSON.
            items: The items to rank, each text or anything like JSON.
            question: A noul or a score about one item. By default, how well it answers the query.
            top: How many of the best items to keep. None keeps all.
            pack: The most items that share a request. None sends each one alone.
            deadline: Seconds for the whole ranking.
            context: Values for the stages. They are never sent.

        Returns:
            The items, best first, or a `DecisionError` if one could not be scored.
        """
        if hasattr(items, "columns"):
            raise TypeError(
                'items is a frame; pass a column as a list, such as list(frame["text"])'
            )
        if isinstance(items, str | bytes | Mapping):
            raise TypeError(f"items must be a collection of items, not one {type(items).__name__}")
        depth = 1 if pack is None else whole("pack", pack, most=MAX_DEPTH)
        top = None if top is None else whole("top", top)
        ends_at = self._absolute_deadline(deadline)
        call_context = NO_CONTEXT if context is None else Context(context)

        def begin(questions: QuestionSet, state: object, packer: Packing) -> Flow[Outcome]:
            call = structs.replace(self._call, depth=depth, packer=packer)
            request = DecisionRequest(
                questions, state, self.metadata.model, (), 0, ends_at, call_context, call
            )
            return self._chain(with_snapshot(request, self.limits.max_depth))

        try:
            questions = rank_questions(question)
        except DecisionError as error:
            return error
        ranking = Ranking[T](begin, questions, self.clock)
        ranked = yield from ranking.run(query, list(items))
        return ranked if isinstance(ranked, DecisionError) else ranked[:top]

    def evaluate_raw(
        self, body: Mapping[str, Any], *, deadline: float | None = None
    ) -> Flow[dict[str, Any] | DecisionError]:
        """A flow that sends a System One request given as plain data.

        Retries and budgets apply, but no cache, limiter, routing or stage of your own.

        Returns:
            The reply as plain data, with its answers unchecked, or a `DecisionError`.
        """
        plain = check_raw_body(body, self.metadata.model, self.limits.max_depth)
        if isinstance(plain, DecisionError):
            return plain
        count = len(plain["questions"])
        request = ServiceRequest(RAW_CALL, plain.get("model"), count, plain)
        if budgets := tuple(dict.fromkeys(self._call.budgets + budgets_of(self.stages))):
            request = request.with_call(budgets=budgets)
        return (yield from self._service_call(request, self.provider.evaluate_raw, deadline))

    def list_models(self, *, deadline: float | None = None) -> Flow[list[Model] | DecisionError]:
        """A flow that returns the provider's models, or `UnsupportedError` if it has no listing."""
        return self._service_call(ServiceRequest(LISTING), self.provider.list_models, deadline)

    def close(self, *others: object) -> Flow[None]:
        """A flow that calls `close` or `aclose` once on each stage, routed ones included.

        `others` are closed after the stages. If one fails, the rest are still closed, and then the
        flow raises.
        """
        budgets = [*self._call.budgets, *(each.get("budget") for each in self._tenants.values())]
        return close_each([*self.stages, *budgets, *others])

    def _service_call(
        self, request: ServiceRequest, end: Callable[..., Flow[S]], deadline: float | None
    ) -> Flow[S]:
        """Run a raw call or a listing. Of the stages, it gets only telemetry, logs and retries."""
        request = request.replace(deadline=self._absolute_deadline(deadline))
        if self._call.tenant_name is not None:
            request = request.with_call(tenant_name=self._call.tenant_name)
        stages: list[Stage] = [Telemetry(), Logging(), *filter(None, [self.find(Retries)])]
        chain: Callable[..., Flow[Any]] = Inner(stages, self.provider, self._runtime, end)
        return chain(request)

    def _absolute_deadline(self, seconds: float | None) -> float | None:
        if (seconds := self.deadline if seconds is None else seconds) is None:
            return None
        if isinstance(seconds, bool) or not isinstance(seconds, int | float) or math.isnan(seconds):
            raise ValueError(f"deadline must be a number of seconds, not {seconds!r}")
        return None if seconds == math.inf else self.clock.now() + seconds


def call_of(pipeline: Pipeline) -> Call:
    """The record that each of the pipeline's calls starts with."""
    return pipeline._call


def row_beginner(
    pipeline: Pipeline,
    questions: QuestionSet,
    model: str | None,
    images: tuple[Image, ...],
    deadline: float | None,
    context: Mapping[str, Any] | None,
) -> Callable[[object, Call], Flow[Outcome]]:
    """For a batch: a function that begins the call about one state, with the given record."""
    begin = pipeline._begin
    return lambda state, call: begin(questions, state, model, images, deadline, context, call)


def _check_stages(given: Iterable[Stage]) -> tuple[Stage, ...]:
    stages = tuple(given)
    for stage in stages:
        if isinstance(stage, type) or not callable(stage):
            raise ValueError(f"a stage is a function or a callable instance, not {stage!r}")
        if iscoroutinefunction(stage) or iscoroutinefunction(type(stage).__call__):
            raise ValueError(
                "a stage cannot be async; write it with `def`, and run async code in it with "
                "`yield Invoke(function, args)`"
            )
    if sum(isinstance(stage, Retries) and stage.max_retries > 0 for stage in stages) > 1:
        warnings.warn("one Retries stage around another multiplies the attempts", stacklevel=4)
    return stages
