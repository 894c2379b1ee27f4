"""Every way in which a call can fail. Inside the pipeline these are values, not raised."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from types import MappingProxyType
from typing import Any, ClassVar, Self

from msgspec import Struct

from minos_core._usage import NO_USAGE, Usage


class ErrorKind(StrEnum):
    """The kind of a failure, spelled as in logs, spans and metrics."""

    Unauthorized = "Unauthorized"
    Validation = "Validation"
    RateLimited = "RateLimited"
    Overloaded = "Overloaded"
    Server = "Server"
    Http = "Http"
    Network = "Network"
    Timeout = "Timeout"
    InvalidResponse = "InvalidResponse"
    Refused = "Refused"
    Unsupported = "Unsupported"
    InvalidQuestions = "InvalidQuestions"
    Disposed = "Disposed"
    Other = "Other"


class Failure(Struct, frozen=True):
    """One of several problems in an error.

    Attributes:
        rule: The id of the rule that was broken, such as `MIN101`, or an error code.
        question: The name of the question at fault, or None if it is not one question.
        message: What is wrong.
    """

    rule: str
    question: str | None
    message: str

    def __str__(self) -> str:
        where = "" if self.question is None else f" {self.question!r}"
        return f"{self.rule}{where}: {self.message}"


class DecisionError(Exception):
    """A failed call, and the base class of Minos's errors.

    `message` and `detail` may quote the request, so Minos never logs them.

    Attributes:
        kind: The `ErrorKind`. A subclass of your own has `Other` unless it sets one.
        message: What went wrong. By default, the `failures` or the kind.
        status: The HTTP status, or None if there was none.
        code: The provider's or Minos's code for the failure, or None.
        retry_after: How many seconds to wait before trying again, if that is known.
        request_id: The id to quote to the provider's support.
        detail: The body of the error reply, parsed if it is JSON.
        failures: The separate problems, if there is a list of them.
        answers: The answers that did come, by question name.
        model: The model that gave `answers`.
        usage: What the provider charged in spite of the failure.
        should_retry: The server's own advice on retrying, or None if it gave none.
        retry_at: If the deadline prevented a retry, when it was due, on the client's clock.
    """

    kind: ClassVar[ErrorKind] = ErrorKind.Other
    # Defaults, for a subclass whose own __init__ does not call this one.
    message: str = ""
    status: int | None = None
    code: str | None = None
    retry_after: float | None = None
    request_id: str | None = None
    detail: Any = None
    failures: tuple[Failure, ...] = ()
    answers: Mapping[str, Any] = MappingProxyType({})
    usage: Usage = NO_USAGE
    should_retry: bool | None = None
    retry_at: float | None = None
    model: str | None = None

    def __init__(
        self,
        message: str = "",
        *,
        status: int | None = None,
        code: str | None = None,
        retry_after: float | None = None,
        request_id: str | None = None,
        detail: Any = None,
        failures: Iterable[Failure] = (),
        answers: Mapping[str, Any] | None = None,
        usage: Usage = NO_USAGE,
    ) -> None:
        self.failures = tuple(failures)
        self.message = message or "; ".join(map(str, self.failures)) or str(self.kind)
        self.status = status
        self.code = code
        self.retry_after = retry_after
        self.request_id = request_id
        self.detail = detail
        self.answers = dict(answers or {})
        self.usage = usage
        super().__init__(self.message)

    def __str__(self) -> str:
        message = self.message or super().__str__()
        return message if self.status is None else f"{message} (HTTP {self.status})"

    def __copy__(self) -> Self:
        # Raising writes a traceback onto the error, so each caller needs its own.
        twin = type(self).__new__(type(self), *self.args)
        twin.__dict__.update(self.__dict__, answers=dict(self.answers))
        return twin


class UnauthorizedError(DecisionError):
    """The key is wrong, or may not use this API."""

    kind = ErrorKind.Unauthorized


class ValidationError(DecisionError):
    """The request is at fault. `status` is None if Minos found that out before sending."""

    kind = ErrorKind.Validation


class RateLimitedError(DecisionError):
    """The request was throttled. `status` is None if the client's own limiter did it."""

    kind = ErrorKind.RateLimited


class OverloadedError(DecisionError):
    """The provider has no capacity just now."""

    kind = ErrorKind.Overloaded


class ServerError(DecisionError):
    """The provider failed."""

    kind = ErrorKind.Server


class HttpError(DecisionError):
    """A status that no other kind covers."""

    kind = ErrorKind.Http


class NetworkError(DecisionError):
    """No whole HTTP reply arrived."""

    kind = ErrorKind.Network


class DecisionTimeoutError(DecisionError):
    """An attempt's timeout or the call's deadline passed."""

    kind = ErrorKind.Timeout


class InvalidResponseError(DecisionError):
    """The reply does not answer what was asked."""

    kind = ErrorKind.InvalidResponse


class RefusedError(DecisionError):
    """The model declined the questions in `failures`. `answers` holds the rest."""

    kind = ErrorKind.Refused


class UnsupportedError(DecisionError):
    """The provider cannot take this request. Nothing was sent."""

    kind = ErrorKind.Unsupported


class InvalidQuestionsError(DecisionError):
    """The question set breaks the rules in `failures`."""

    kind = ErrorKind.InvalidQuestions


class DisposedError(DecisionError):
    """The client is closed."""

    kind = ErrorKind.Disposed
