"""The requests that pass through the stages to the provider."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, ClassVar, Self, TypeAlias

import msgspec
from msgspec import Struct, structs

from minos_core._content.image import Image
from minos_core._content.plain import encode_state
from minos_core._errors import ValidationError
from minos_core._flow.call import PLAIN_CALL, Call
from minos_core._questions.question_set import QuestionSet


class Context(Mapping[str, Any]):
    """A call's `context=`, read-only. Values may identify a person, so its repr omits them."""

    __slots__ = ("_values",)

    def __init__(self, values: Mapping[str, Any]) -> None:
        if not isinstance(values, Mapping):
            raise ValueError(f"context must be a mapping, not {type(values).__name__}")
        self._values = dict(values)

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __hash__(self) -> int:
        return hash(frozenset(self._values))

    def __repr__(self) -> str:
        return f"Context({', '.join(map(str, self))})"


NO_CONTEXT = Context({})


class _Request(Struct, frozen=True):
    def with_call(self, **changes: Any) -> Self:
        """A copy with these fields of its `call` changed. An unknown one raises `TypeError`."""
        request: Any = self
        return structs.replace(self, call=structs.replace(request.call, **changes))

    def watched_by(self, watcher: Callable[[Any], object]) -> Self:
        """A copy whose attempts are also reported to `watcher`, each once, as an `Attempt`."""
        request: Any = self
        return self.with_call(watchers=(*request.call.watchers, watcher))


class DecisionRequest(_Request, frozen=True):
    """One call as a stage sees it. It is immutable: use `replace`.

    Attributes:
        questions: What is asked.
        state: What it is asked about. A stage gets its own copy, so a change to it is sent, and
            does not reach the caller's object.
        model: The model to ask, or None for the provider's default.
        images: The images, with their bytes loaded.
        attempt: 0 for the first attempt, and one more for each retry.
        deadline: When the call must end, as a time on `inner.clock.now()`, or None.
        context: What the caller gave for the stages. It is never sent, logged or in a cache key.
        call: The `Call` that the request belongs to.
    """

    questions: QuestionSet
    state: Any
    model: str | None = None
    images: tuple[Image, ...] = ()
    attempt: int = 0
    deadline: float | None = None
    context: Mapping[str, Any] = NO_CONTEXT
    call: Call = PLAIN_CALL
    # A mutable state with the bytes that it had when the call began.
    _snapshot: tuple[Any, bytes] | None = None

    operation: ClassVar[str] = "evaluate-set"

    @property
    def question_count(self) -> int:
        """How many questions are asked."""
        return len(self.questions)

    def replace(self, **changes: Any) -> Self:
        """A copy with other values, such as a redacted `state` or another `model`."""
        if "questions" in changes:
            changes["questions"] = QuestionSet.of(changes["questions"])
        if "context" in changes:
            changes["context"] = Context(changes["context"])
        if "state" in changes:
            changes["_snapshot"] = None
        return structs.replace(self, **changes)

    def __repr__(self) -> str:
        return (
            f"DecisionRequest({self.question_count} questions, model={self.model!r}, "
            f"attempt={self.attempt})"
        )


def state_json(request: DecisionRequest, max_depth: int) -> bytes | ValidationError:
    snapshot = request._snapshot
    if snapshot is not None and snapshot[0] is request.state:
        return snapshot[1]
    return encode_state(request.state, max_depth)


def with_snapshot(request: DecisionRequest, max_depth: int) -> DecisionRequest:
    """Encode the state now, so that every attempt sends the same bytes even if it changes."""
    encoded = state_json(request, max_depth)
    if isinstance(encoded, ValidationError):
        return request  # a stage may still fix the state; if none does, the provider reports it
    return structs.replace(request, _snapshot=(request.state, encoded))


def with_own_state(request: DecisionRequest, max_depth: int) -> DecisionRequest:
    """For a user's stage: a request with a private copy of the state as it was at the snapshot.

    The snapshot is dropped, since the stage may change the copy.
    """
    if request._snapshot is None:
        return request
    fixed = state_json(request, max_depth)
    with suppress(Exception):  # some states, such as a mapping proxy, cannot be copied
        state = copy.deepcopy(request.state)
        if encode_state(state, max_depth) == fixed:
            return request.replace(state=state)
    return request.replace(state=msgspec.json.decode(request._snapshot[1]))


class ServiceRequest(_Request, frozen=True):
    """A raw call or a model listing, as a provider gets it.

    Attributes:
        operation: `evaluate` for a raw call, or `list-models`.
        model: The model that a raw call asks, or None.
        question_count: How many questions a raw call has.
        body: A raw call's System One request as plain data. None for a listing.
        attempt: 0 for the first attempt, and one more for each retry.
        deadline: When the call must end, as a time on `runtime.clock.now()`, or None.
        call: The `Call` that the request belongs to.
    """

    operation: str
    model: str | None = None
    question_count: int = 0
    body: Any = None
    attempt: int = 0
    deadline: float | None = None
    call: Call = PLAIN_CALL

    def replace(self, **changes: Any) -> Self:
        """A copy with these fields changed. An unknown one raises `TypeError`."""
        return structs.replace(self, **changes)


RAW_CALL = "evaluate"
LISTING = "list-models"
AnyRequest: TypeAlias = DecisionRequest | ServiceRequest
