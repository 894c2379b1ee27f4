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
    """One fault among several: a rule's id or a provider's code, and the question at fault."""

    rule: str
    question: str | None
    message: str

    def __str__(self) -> str:
        where = "" if self.question is None else f" {self.question!r}"
        return f"{self.rule}{where}: {self.message}"


class DecisionError(Exception):
    """A failed call. `message` and `detail` may quote the request, so Minos never logs them.

    `answers` holds the answers that did come, and `usage` what the provider charged in spite of
    the failure. A subclass of your own has the kind `Other` unless it names one.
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
    _missed_retry_at: float | None = None  # when there would have been one, but for the deadline
    _is_transient: bool | None = None  # the server's own word on that
    _was_hurried = False  # a timeout, after waiting for a permit had used up its time
    _is_lasting = False  # by the server's type for it, whatever its code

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
    """The request is at fault. `status` is None if it was refused before sending."""

    kind = ErrorKind.Validation


class RateLimitedError(DecisionError):
    """Too many requests. `status` is None if the client's own limiter said so."""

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


# Codes that neither waiting nor another state can cure.
BUDGET_CODES = frozenset({"budget_exceeded", "no_price"})
LASTING_CODES = BUDGET_CODES | {
    "insufficient_quota",
    "billing_error",
    "model_not_found",
    "model_required",
    "model_unavailable",
}
MODERATED = "moderated"
CIRCUIT_OPEN = "circuit_open"
NOT_SENT = "not_sent"  # a timeout that the provider had no part in
_TRANSIENT = (RateLimitedError, OverloadedError, ServerError, NetworkError, DecisionTimeoutError)


def is_transient(error: DecisionError) -> bool:
    """Whether the same request may well succeed later: what `Retries` retries by default.

    True for 408, 429, 5xx, network faults and timeouts, unless the server says that trying again
    is useless, or the quota or the budget is spent.
    """
    if error.code in LASTING_CODES or error._is_lasting:
        return False
    if error._is_transient is not None:
        return error._is_transient
    return isinstance(error, _TRANSIENT) or error.status == 408


def is_refusal(error: DecisionError) -> bool:
    """Whether the request was turned away for now, because there are too many."""
    return isinstance(error, RateLimitedError | OverloadedError) and is_transient(error)


def affects_every_call(error: DecisionError) -> bool:
    """Whether any other state would fail the same way, so that a batch should stop."""
    if error.code == MODERATED or is_transient(error):
        return False
    return (
        isinstance(
            error, UnauthorizedError | UnsupportedError | InvalidQuestionsError | DisposedError
        )
        or error.status in (301, 302, 307, 308, 402, 404, 405)
        or error.code in LASTING_CODES
        or error._is_lasting
        # TypeSafe has no code of its own for an unknown model.
        or (error.code == "api_usage_error" and "model" in error.message.lower())
    )
