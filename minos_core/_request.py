"""What travels down the pipeline."""

from typing import Any, ClassVar, Self, TypeAlias

from msgspec import Struct, structs

from minos_core._content.image import Image
from minos_core._content.plain import encode_state
from minos_core._errors import ValidationError
from minos_core._questions.question_set import QuestionSet


class DecisionRequest(Struct, frozen=True):
    """One call as a stage sees it. `deadline` is an absolute time on `inner.clock.now()`."""

    questions: QuestionSet
    state: Any
    model: str | None = None
    images: tuple[Image, ...] = ()
    attempt: int = 0
    deadline: float | None = None
    # A mutable state with the bytes that it had when the call began.
    _snapshot: tuple[Any, bytes] | None = None

    operation: ClassVar[str] = "evaluate-set"

    @property
    def question_count(self) -> int:
        return len(self.questions)

    def replace(self, **changes: Any) -> Self:
        """A copy with other values, such as a redacted `state` or another `model`."""
        if "questions" in changes:
            changes["questions"] = QuestionSet.of(changes["questions"])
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
    """Fix the state's bytes now, so that every attempt sends the same ones."""
    encoded = state_json(request, max_depth)
    if isinstance(encoded, ValidationError):
        return request  # a stage may yet mend it; if none does, the provider reports it
    return structs.replace(request, _snapshot=(request.state, encoded))


class ServiceRequest(Struct, frozen=True):
    """A raw call or a listing. These pass through the built-in stages only."""

    operation: str
    model: str | None = None
    question_count: int = 0
    body: Any = None
    attempt: int = 0
    deadline: float | None = None

    def replace(self, **changes: Any) -> Self:
        return structs.replace(self, **changes)


RAW_CALL = "evaluate"
LISTING = "list-models"
AnyRequest: TypeAlias = DecisionRequest | ServiceRequest
