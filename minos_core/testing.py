"""Stand-ins for a provider and for time, for the tests of programs that use Minos."""

import copy
import threading
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeAlias

from minos_core._answers.response import DecisionResponse, Outcome
from minos_core._errors import DecisionError, InvalidResponseError
from minos_core._flow.clock import Clock
from minos_core._flow.effects import Flow, finished
from minos_core._flow.request import DecisionRequest, state_json
from minos_core._flow.runtime import Metadata, Runtime
from minos_core._providers.base import Provider

__all__ = ["FakeClock", "FakeProvider"]

_Reply: TypeAlias = Mapping[str, Any] | DecisionError
_Step: TypeAlias = _Reply | Callable[[Any], _Reply]


class FakeClock(Clock):
    """A clock on which a sleep takes no real time. `now()` starts at 0.

    Attributes:
        sleeps: The seconds of each sleep so far.
    """

    _EPOCH = 1_800_000_000.0

    def __init__(self) -> None:
        self.sleeps: list[float] = []
        self._now = 0.0
        self._lock = threading.Lock()

    def now(self) -> float:
        """The seconds that have been slept or advanced."""
        return self._now

    def wall(self) -> float:
        """A fixed Unix time, plus `now()`."""
        return self._EPOCH + self._now

    def advance(self, seconds: float) -> None:
        """Move the time forward."""
        with self._lock:
            self._now += seconds

    def real_delay(self, seconds: float) -> float:
        """Record a sleep and advance the time by it. Returns 0, so the driver does not wait."""
        self.sleeps.append(seconds)
        self.advance(seconds)
        return 0.0


class FakeProvider(Provider):
    """A provider that gives scripted answers, without a network.

    Answers may use the shorthands of `DecisionResponse`.

    Args:
        *script: One step for each attempt, in order: an error, answers by question name, or a
            function from the state to either.
        **answers: The answers once the script has run out. Without them, its last step repeats.

    Attributes:
        requests: The request of each attempt so far.
    """

    metadata = Metadata("fake", None, "fake")
    needs_guard = False

    def __init__(self, /, *script: _Step, **answers: Any) -> None:
        self.requests: list[DecisionRequest] = []
        self._script = deque(script)
        self._default_step: _Step = answers if answers or not script else script[-1]

    @property
    def identity(self) -> bytes:
        """Unique to this object, so that two fakes share no cache entry."""
        return b"fake %d" % id(self)

    def with_options(
        self,
        *,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        extra_body: Mapping[str, Any] | None = None,
    ) -> Self:
        """Ignore the options and return this object, so that views work in tests."""
        return self

    def evaluate(self, request: DecisionRequest, runtime: Runtime) -> Flow[Outcome]:
        """Take the next step. Raises `AssertionError` if its answers do not fit the questions."""
        state = state_json(request, runtime.limits.max_depth)
        if isinstance(state, DecisionError):
            return finished(state)
        self.requests.append(request)
        try:
            step = self._script.popleft()
        except IndexError:
            step = self._default_step
        reply = step(request.state) if callable(step) else step
        if isinstance(reply, DecisionError):
            return finished(copy.copy(reply))
        if not isinstance(reply, Mapping):
            raise AssertionError(f"FakeProvider needs answers by name, for {[*request.questions]}")
        try:
            return finished(
                DecisionResponse(request.questions, reply, provider="fake", model=request.model)
            )
        except InvalidResponseError as error:
            # The test is at fault, so this must not look like a failure that it scripted.
            raise AssertionError(f"FakeProvider cannot answer: {error}") from None
