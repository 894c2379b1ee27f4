"""Stand-ins for a provider and for time, for the tests of programs that use Minos."""

import copy
import threading
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeAlias

from minos_core._answers.response import DecisionResponse, Outcome
from minos_core._clock import Clock
from minos_core._effects import Flow, finished
from minos_core._errors import DecisionError, InvalidResponseError
from minos_core._providers.base import Metadata, Provider, Runtime
from minos_core._request import DecisionRequest, state_json

__all__ = ["FakeClock", "FakeProvider"]

_Reply: TypeAlias = Mapping[str, Any] | DecisionError
_Step: TypeAlias = _Reply | Callable[[Any], _Reply]


class FakeClock(Clock):
    """A clock on which a sleep takes no real time. `sleeps` lists those that were asked for."""

    _EPOCH = 1_800_000_000.0

    def __init__(self) -> None:
        self.sleeps: list[float] = []
        self._now = 0.0
        self._lock = threading.Lock()

    def now(self) -> float:
        return self._now

    def wall(self) -> float:
        return self._EPOCH + self._now

    def advance(self, seconds: float) -> None:
        with self._lock:
            self._now += seconds

    def real_delay(self, seconds: float) -> float:
        self.sleeps.append(seconds)
        self.advance(seconds)
        return 0.0


class FakeProvider(Provider):
    """Answers without a network, and keeps what it was asked in `requests`.

    Each attempt takes the next step of `script`: an error, answers by question name, or a
    function from the state to either. After the script come the keyword `answers`; without
    those, the last step repeats. Answers take the shorthands of `DecisionResponse`.
    """

    metadata = Metadata("fake", None, "fake")
    needs_guard = False

    def __init__(self, /, *script: _Step, **answers: Any) -> None:
        self.requests: list[DecisionRequest] = []
        self._script = deque(script)
        self._afterwards: _Step = answers if answers or not script else script[-1]

    @property
    def identity(self) -> bytes:
        return b"fake %d" % id(self)

    def with_options(
        self,
        *,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        extra_body: Mapping[str, Any] | None = None,
    ) -> Self:
        """Itself, so that a view with a key of its own works in a test."""
        return self

    def evaluate(self, request: DecisionRequest, runtime: Runtime) -> Flow[Outcome]:
        state = state_json(request, runtime.limits.max_depth)
        if isinstance(state, DecisionError):
            return finished(state)
        self.requests.append(request)
        try:
            step = self._script.popleft()
        except IndexError:
            step = self._afterwards
        reply = step(request.state) if callable(step) else step
        if isinstance(reply, DecisionError):
            return finished(copy.copy(reply))
        try:
            return finished(
                DecisionResponse(request.questions, reply, provider="fake", model=request.model)
            )
        except InvalidResponseError as error:
            # The test is at fault, so this must not look like a failure that it scripted.
            raise AssertionError(f"FakeProvider cannot answer: {error}") from None
