"""The provider. It is System One's own encoder and decoder, with `Send` answered in process."""

import os
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TypeVar

from minos_core import (
    Capabilities,
    ConcurrencyLimit,
    DecisionError,
    DecisionRequest,
    DecisionTimeoutError,
    Flow,
    HttpResponse,
    Invoke,
    Metadata,
    Model,
    Outcome,
    Provider,
    RateLimitedError,
    Runtime,
    Send,
    Signal,
    SystemOne,
    ValidationError,
)
from minos_core.authoring import ServiceRequest, finished
from minos_core.internal import needs_extra

if TYPE_CHECKING:
    from minos_local._similarity.blend import Blend

T = TypeVar("T")
DEFAULT_MODEL = "MoritzLaurer/deberta-v3-base-zeroshot-v2.0"


class Local(Provider):
    """Answers on this machine, with no key and no labels.

    It is for trying things out. Its probabilities are uncalibrated, it is weak where an answer
    must be inferred, and it reads 512 tokens. The first call downloads and loads the model.

    Args:
        model: A DeBERTa-v3 entailment (NLI) model: a name on the Hugging Face hub, or a folder.
        blend: Also weigh how similar the text is to each option of a choice, with a small English
            sentence encoder. That is more accurate, and far quicker with many options. It is on by
            default, except on a Python for which onnxruntime has no build.
    """

    capabilities = Capabilities(max_state_tokens=512, packs=False)

    def __init__(
        self, model: str | os.PathLike[str] | None = None, *, blend: bool | None = None
    ) -> None:
        with needs_extra("local"):
            import huggingface_hub  # noqa: F401 (so that their absence shows now)
            import tokenizers  # noqa: F401

            from minos_local._engine import engine_for
        name = DEFAULT_MODEL if model is None else os.fspath(model)
        self._wire = SystemOne(base_url="http://localhost", model=name)  # never connected to
        self.metadata = Metadata("local", None, name)
        self._engine = engine_for(name)
        self._is_blended = find_spec("onnxruntime") is not None if blend is None else blend
        self._blend: Blend | None = None
        # Calls wait their turn here, where the wait does not count against their timeout.
        self._turns = ConcurrencyLimit(1)

    @property
    def identity(self) -> bytes:
        # Raise the number if the hypotheses are reworded, or the blend's weights change.
        return b"local blend 1" if self._is_blended else b"local 1"

    def load(self) -> None:
        """Download and load everything now. Raises `UnsupportedError` if that fails."""
        self.load_encoder()
        self._engine.load()

    def load_encoder(self) -> None:
        """Download and load only what `blend` adds, to learn whether the blend can run here.

        Raises `UnsupportedError` if the hub cannot be reached, or onnxruntime is missing.
        """
        from minos_local._engine import load_blend

        self._blend = load_blend() if self._is_blended else None

    def evaluate(self, request: DecisionRequest, runtime: Runtime) -> Flow[Outcome]:
        if request.model not in (None, self.metadata.model):
            problem = f"this provider runs {self.metadata.model}; make a Local for another model"
            return ValidationError(problem, code="model_not_found")
        flow = self._wire.evaluate(request, runtime)
        outcome = yield from self._in_process(flow, request.deadline, runtime)
        return outcome if isinstance(outcome, DecisionError) else outcome.replace(provider="local")

    def evaluate_raw(
        self, request: ServiceRequest, runtime: Runtime
    ) -> Flow[dict[str, Any] | DecisionError]:
        return self._in_process(
            self._wire.evaluate_raw(request, runtime), request.deadline, runtime
        )

    def list_models(
        self, request: ServiceRequest, runtime: Runtime
    ) -> Flow[list[Model] | DecisionError]:
        return finished([Model(self._engine.model, self._engine.DESCRIPTION)])

    def _in_process(self, flow: Flow[T], deadline: float | None, runtime: Runtime) -> Flow[T]:
        try:
            effect: Any = next(flow)
            while True:
                effect = flow.send((yield from self._answer(effect, deadline, runtime)))
        except StopIteration as done:
            outcome: T = done.value
            return outcome

    def _answer(
        self, send: Send, deadline: float | None, runtime: Runtime
    ) -> Flow[HttpResponse | DecisionError]:
        deciding = self._decide(send, deadline, runtime)
        reply = yield from self._turns.holding(deciding, runtime.clock, deadline)
        return _too_slow() if isinstance(reply, RateLimitedError) else reply

    def _decide(
        self, send: Send, deadline: float | None, runtime: Runtime
    ) -> Flow[HttpResponse | DecisionError]:
        def left() -> float | None:
            return None if deadline is None else max(0.0, deadline - runtime.clock.now())

        abandoned = Signal()
        try:
            if not self._engine.is_loaded or (self._is_blended and self._blend is None):
                yield Invoke(self.load, (), left())  # a download may outlast any timeout
            remaining = left()
            timeout = runtime.timeout if remaining is None else min(runtime.timeout, remaining)
            arguments = send.body, abandoned, self._blend
            reply: HttpResponse = yield Invoke(self._engine.decide, arguments, timeout)
        except TimeoutError:
            return _too_slow()
        except DecisionError as error:
            return error
        finally:
            abandoned.set()
        return reply


def _too_slow() -> DecisionTimeoutError:
    return DecisionTimeoutError("the local model did not answer in time")
