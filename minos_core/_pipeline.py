"""A provider behind its stages: the whole client, less the IO."""

import math
import random as system_random
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar, overload

from minos_core._answers.response import DecisionResponse
from minos_core._chain import Inner, Stage
from minos_core._clock import SYSTEM_CLOCK, Clock
from minos_core._content.image import Image, load_images
from minos_core._effects import Flow, Invoke
from minos_core._errors import DecisionError
from minos_core._limiters.queue import Limiter
from minos_core._providers.base import Metadata, Model, Provider, RawReply, Runtime
from minos_core._providers.http import check_model
from minos_core._providers.system_one import TypeSafe, check_raw_body
from minos_core._questions.question_set import QuestionSet
from minos_core._questions.typed import Questions
from minos_core._request import LISTING, RAW_CALL, DecisionRequest, ServiceRequest, with_snapshot
from minos_core._settings import Frozen, Limits, positive
from minos_core._stages.cache.stage import Cache
from minos_core._stages.logging import Logging
from minos_core._stages.retries import Retries
from minos_core._stages.standard import DEFAULT_RETRIES, standard_stages
from minos_core._stages.telemetry import Telemetry

Q = TypeVar("Q", bound=Questions)
S = TypeVar("S")
DEFAULT_LIMITS = Limits()


class Pipeline(Frozen):
    """Turns calls into flows. Drive one with `next` and `send`; its return value is the outcome."""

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
        self.provider = provider
        self.stages = _check_stages(stages)
        self.timeout = positive("timeout", timeout)
        self.limits = limits
        self.clock = clock
        self.metadata: Metadata = provider.metadata
        self._runtime = Runtime(self.timeout, limits, clock, random)
        self._chain = Inner(self.stages, provider, self._runtime)

    def find(self, kind: type[S]) -> S | None:
        """The outermost stage of a type, if there is one."""
        return next((stage for stage in self.stages if isinstance(stage, kind)), None)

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
    ) -> Flow[DecisionResponse | DecisionError]: ...
    def evaluate(
        self,
        questions: Any,
        state: object,
        *,
        model: str | None = None,
        images: Any = None,
        deadline: float | None = None,
    ) -> Flow[Any]:
        """Ask `questions` about `state`. `deadline` is in seconds from the flow's first step."""
        model = self.metadata.model if model is None else check_model(model)
        if deadline is not None:
            deadline = self._absolute(deadline)
        try:
            asked = QuestionSet.of(questions)
        except DecisionError as error:
            return error
        if images:
            images = yield from load_images(images)
            if isinstance(images, DecisionError):
                return images
        request = DecisionRequest(asked, state, model, images or (), 0, deadline)
        if type(state) is not str:
            request = with_snapshot(request, self.limits.max_depth)
        outcome = yield from self._chain(request)
        if type(outcome) is DecisionResponse:
            return outcome if asked is questions else questions(outcome)
        if not isinstance(outcome, DecisionError | DecisionResponse):
            raise TypeError(f"a stage must return an outcome, not {type(outcome).__name__}")
        return outcome

    def evaluate_raw(
        self, body: Mapping[str, Any], *, deadline: float | None = None
    ) -> Flow[dict[str, Any] | DecisionError]:
        """Send a System One request given as plain data. The answers come back unchecked."""
        plain = check_raw_body(body, self.metadata.model, self.limits.max_depth)
        if isinstance(plain, DecisionError):
            return plain
        count = len(plain["questions"])
        request = ServiceRequest(RAW_CALL, plain.get("model"), count, plain)
        reply = yield from self._serve(request, self.provider._evaluate_raw, deadline)
        return reply.data if isinstance(reply, RawReply) else reply

    def list_models(self, *, deadline: float | None = None) -> Flow[list[Model] | DecisionError]:
        """Ask the provider which models it has."""
        return self._serve(ServiceRequest(LISTING), self.provider._list_models, deadline)

    def close(self) -> Flow[None]:
        """Call `close` or `aclose` on each stage that has one, even if an earlier one fails."""
        return close_each(self.stages)

    def _serve(
        self, request: ServiceRequest, end: Callable[..., Flow[S]], deadline: float | None
    ) -> Flow[S]:
        if deadline is not None:
            request = request.replace(deadline=self._absolute(deadline))
        stages = [Telemetry(), Logging(), *filter(None, [self.find(Retries)])]
        chain: Callable[..., Flow[Any]] = Inner(stages, self.provider, self._runtime, end)
        return chain(request)

    def _absolute(self, seconds: float) -> float | None:
        if isinstance(seconds, bool) or not isinstance(seconds, int | float) or math.isnan(seconds):
            raise ValueError(f"deadline must be a number of seconds, not {seconds!r}")
        return None if seconds == math.inf else self.clock.now() + seconds


def _check_stages(given: Iterable[Stage]) -> tuple[Stage, ...]:
    stages = tuple(given)
    for stage in stages:
        if isinstance(stage, type) or not callable(stage):
            raise ValueError(f"a stage is a function or a callable instance, not {stage!r}")
    if sum(isinstance(stage, Retries) and stage.max_retries > 0 for stage in stages) > 1:
        warnings.warn("one Retries stage around another multiplies the attempts", stacklevel=3)
    return stages


def close_each(stages: Iterable[object]) -> Flow[None]:
    failure = None
    for stage in {id(stage): stage for stage in stages}.values():
        close = getattr(stage, "close", None) or getattr(stage, "aclose", None)
        try:
            if close is not None:
                yield Invoke(close)
        except Exception as error:
            failure = failure or error
    if failure is not None:
        raise failure
