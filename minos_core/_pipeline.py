"""A provider behind its stages: the whole client, less the IO."""

import math
import random as system_random
import warnings
from collections.abc import Callable, Iterable, Mapping
from hashlib import sha256
from typing import Any, TypedDict, TypeVar, Unpack, overload

from msgspec import structs

from minos_core._answers.response import DecisionResponse, Outcome
from minos_core._answers.typed import Questions
from minos_core._call import PLAIN_CALL, Call
from minos_core._chain.builder import budgets_of, build_chain, with_limiting_stage
from minos_core._chain.closing import close_each
from minos_core._chain.guard import within_deadline
from minos_core._chain.inner import Inner, Stage
from minos_core._chain.traits import unwrapped
from minos_core._clock import SYSTEM_CLOCK, Clock
from minos_core._content.image import Image, load_images
from minos_core._credentials import is_credential
from minos_core._effects import Flow, finished
from minos_core._errors import DecisionError
from minos_core._limiters.queue import Limiter
from minos_core._packing.fit import MAX_DEPTH
from minos_core._packing.ranking import Ranked, Ranking, rank_questions
from minos_core._providers.base import Metadata, Model, Provider, Runtime
from minos_core._providers.http import check_model
from minos_core._providers.system_one import TypeSafe, check_raw_body
from minos_core._questions.kinds import Noul, Score
from minos_core._questions.question import Question
from minos_core._questions.question_set import QuestionSet
from minos_core._request import (
    LISTING,
    NO_CONTEXT,
    RAW_CALL,
    Context,
    DecisionRequest,
    ServiceRequest,
    with_snapshot,
)
from minos_core._settings import Frozen, Limits, positive, whole
from minos_core._stages.budget import Budget
from minos_core._stages.cache.stage import Cache
from minos_core._stages.logging import Logging
from minos_core._stages.rate_limit import RateLimit
from minos_core._stages.retries import Retries
from minos_core._stages.standard import DEFAULT_RETRIES, standard_stages
from minos_core._stages.telemetry import Telemetry
from minos_core._tenants import TenantOptions, check_name, check_tenants

Q = TypeVar("Q", bound=Questions)
S = TypeVar("S")
T = TypeVar("T")
DEFAULT_LIMITS = Limits()


class ViewOptions(TypedDict, total=False):
    """The keywords of `with_options`."""

    api_key: str | None
    headers: Mapping[str, str] | None
    extra_body: Mapping[str, Any] | None
    timeout: float
    limiter: Limiter | None
    stages: Iterable[Stage]
    budget: Budget | None
    tenant: str | None


class Pipeline(Frozen, fixed="provider stages timeout limits clock metadata deadline"):
    """Turns calls into flows. Drive one with `next` and `send`; its return value is the outcome.

    The arguments are those of `minos_client.Client`, but for the transport. It is also how a routed
    provider gets stages of its own. A wrong setting raises `ValueError`.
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
        stages: Iterable[Stage] | None = None,
        limits: Limits = DEFAULT_LIMITS,
        clock: Clock = SYSTEM_CLOCK,
        random: Callable[[], float] = system_random.random,
        deadline: float | None = None,
        tenants: Mapping[str, TenantOptions] | None = None,
    ) -> None:
        if stages is None:
            stages = standard_stages(retries=retries, cache=cache, limiter=limiter)
        elif retries is not DEFAULT_RETRIES or cache is not None or limiter is not None:
            raise ValueError(
                "stages= replaces retries=, cache= and limiter=; give those to standard_stages()"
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
        self._credentials: dict[str, bytes] = {}  # the digest of each that a view gave
        self._call = PLAIN_CALL
        self.deadline = None if deadline is None else positive("deadline", deadline, math.inf)
        self._tenants = check_tenants(tenants)
        for name in self._tenants:
            self._for_tenant(name)  # so that a wrong option shows now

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
        """A pipeline with the same stages and other settings. See `Client.with_options`."""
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
        view._key_by(self._credentials | digests)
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
        # No header's name has a space.
        view._key_by(view._credentials | {" ": sha256(f" {name}".encode()).digest()})
        return view

    def _key_by(self, credentials: dict[str, bytes]) -> None:
        self._credentials = credentials
        if credentials:
            tenant = sha256(b"tenant" + b"".join(sorted(credentials.values()))).digest()
            self._call = structs.replace(self._call, tenant=tenant)

    def find(self, kind: type[S]) -> S | None:
        """The outermost stage of a type, if there is one."""
        return next((s for s in map(unwrapped, self.stages) if isinstance(s, kind)), None)

    def require(self, kind: type[S]) -> S:
        """The outermost stage of a type. Raises `LookupError` if there is none."""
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
        """Ask `questions` about `state`. `deadline` is in seconds from the flow's first step."""
        # This frame lives as long as the call, so the work is in functions that do not.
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
            deadline = self._absolute(deadline)
        try:
            asked = QuestionSet.of(questions)
        except DecisionError as error:
            return finished(error)
        context = NO_CONTEXT if context is None else Context(context)
        call = self._call if call is None else call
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
        """Score each of `items` against `query`, and give them best first. See `Client.rank`."""
        if isinstance(items, str | bytes | Mapping):
            raise TypeError(f"items must be a collection of items, not one {type(items).__name__}")
        depth = 1 if pack is None else whole("pack", pack, most=MAX_DEPTH)
        top = None if top is None else whole("top", top)
        ends_at = self._absolute(deadline)
        told = NO_CONTEXT if context is None else Context(context)

        def begin(questions: QuestionSet, state: object, packer: object) -> Flow[Outcome]:
            call = structs.replace(self._call, depth=depth, packer=packer)
            request = DecisionRequest(
                questions, state, self.metadata.model, (), 0, ends_at, told, call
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
        """Send a System One request given as plain data. The answers come back unchecked."""
        plain = check_raw_body(body, self.metadata.model, self.limits.max_depth)
        if isinstance(plain, DecisionError):
            return plain
        count = len(plain["questions"])
        request = ServiceRequest(RAW_CALL, plain.get("model"), count, plain)
        if budgets := tuple(dict.fromkeys(self._call.budgets + budgets_of(self.stages))):
            request = request.with_call(budgets=budgets)
        return (yield from self._serve(request, self.provider.evaluate_raw, deadline))

    def list_models(self, *, deadline: float | None = None) -> Flow[list[Model] | DecisionError]:
        """Ask the provider which models it has."""
        return self._serve(ServiceRequest(LISTING), self.provider.list_models, deadline)

    def close(self, *others: object) -> Flow[None]:
        """Call `close` or `aclose`, once, on each stage that has one, routed ones included.

        `others` are closed after them. If one fails the rest are still closed, and then it raises.
        """
        budgets = [*self._call.budgets, *(each.get("budget") for each in self._tenants.values())]
        return close_each([*self.stages, *budgets, *others])

    def _serve(
        self, request: ServiceRequest, end: Callable[..., Flow[S]], deadline: float | None
    ) -> Flow[S]:
        request = request.replace(deadline=self._absolute(deadline))
        stages: list[Stage] = [Telemetry(), Logging(), *filter(None, [self.find(Retries)])]
        chain: Callable[..., Flow[Any]] = Inner(stages, self.provider, self._runtime, end)
        return chain(request)

    def _absolute(self, seconds: float | None) -> float | None:
        if (seconds := self.deadline if seconds is None else seconds) is None:
            return None
        if isinstance(seconds, bool) or not isinstance(seconds, int | float) or math.isnan(seconds):
            raise ValueError(f"deadline must be a number of seconds, not {seconds!r}")
        return None if seconds == math.inf else self.clock.now() + seconds


def as_result(questions: object, outcome: object) -> Any:
    """What the caller gets: an instance of its `Questions` class, a response, or an error."""
    if isinstance(outcome, DecisionResponse):
        return questions(outcome) if isinstance(questions, type) else outcome
    if not isinstance(outcome, DecisionError):
        raise TypeError(f"a stage must return an outcome, not {type(outcome).__name__}")
    return outcome


def _check_stages(given: Iterable[Stage]) -> tuple[Stage, ...]:
    stages = tuple(given)
    for stage in stages:
        if isinstance(stage, type) or not callable(stage):
            raise ValueError(f"a stage is a function or a callable instance, not {stage!r}")
    if sum(isinstance(stage, Retries) and stage.max_retries > 0 for stage in stages) > 1:
        warnings.warn("one Retries stage around another multiplies the attempts", stacklevel=4)
    return stages
