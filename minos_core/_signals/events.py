"""Every log record that Minos writes."""

import logging
from logging import DEBUG, ERROR, WARNING
from typing import Any

from minos_core._errors import DecisionError, DisposedError, ErrorKind
from minos_core._request import LISTING, AnyRequest

logger = logging.getLogger("minos")
logger.addHandler(logging.NullHandler())

_EVENTS = {
    "EvaluationSucceeded": (1001, DEBUG),
    "EvaluationFailed": (1002, WARNING),
    "AttemptRetrying": (1003, WARNING),
    "ModelsListed": (1004, DEBUG),
    "ModelsListFailed": (1005, WARNING),
    "UnexpectedException": (1006, ERROR),
    "CacheReadFailed": (1007, WARNING),
    "CacheWriteFailed": (1008, WARNING),
    "SharedLimiterFailed": (1100, WARNING),
    "FallingBack": (1101, WARNING),
    "EscalationFailed": (1102, WARNING),
}
# The server's and the transport's own words can quote the request, so these stand in for them.
_FIXED_MESSAGES = {
    ErrorKind.Unauthorized: "The key was not accepted",
    ErrorKind.Validation: "The request was not valid",
    ErrorKind.RateLimited: "A rate limit was reached",
    ErrorKind.Overloaded: "The provider is overloaded",
    ErrorKind.Server: "The provider failed",
    ErrorKind.Http: "The reply had an unexpected status",
    ErrorKind.Network: "The connection failed",
    ErrorKind.Timeout: "The time ran out",
    ErrorKind.InvalidResponse: "The reply did not fit the request",
    ErrorKind.Refused: "The model declined to answer",
    ErrorKind.Unsupported: "The provider cannot take the request",
    ErrorKind.InvalidQuestions: "The questions are not valid",
}


def emit(name: str, exception: BaseException | None = None, /, **fields: object) -> None:
    event_id, level = _EVENTS[name]
    if logger.isEnabledFor(level):
        template = " ".join([name, *(f"{field}=%s" for field in fields)])
        extra = {"event_id": event_id, "event_name": name, **fields}
        logger.log(level, template, *fields.values(), exc_info=exception, extra=extra)


def call_ended(request: AnyRequest, provider: str, outcome: Any, seconds: float) -> None:
    if isinstance(outcome, DecisionError):
        if logger.isEnabledFor(WARNING) and not isinstance(outcome, DisposedError):
            _failed(request, provider, outcome, round(seconds * 1000, 3))
    elif logger.isEnabledFor(DEBUG):
        _succeeded(request, provider, outcome, round(seconds * 1000, 3))


def _succeeded(request: AnyRequest, provider: str, outcome: Any, duration_ms: float) -> None:
    if request.operation == LISTING:
        emit("ModelsListed", provider=provider, model_count=len(outcome), duration_ms=duration_ms)
        return
    emit(
        "EvaluationSucceeded",
        operation=request.operation,
        model=request.model or "unknown",
        provider=provider,
        question_count=request.question_count,
        duration_ms=duration_ms,
        cached=getattr(outcome, "is_cached", False),
    )


def _failed(request: AnyRequest, provider: str, error: DecisionError, duration_ms: float) -> None:
    status = "" if error.status is None else f" (HTTP {error.status})"
    fields = {
        "error_kind": error.kind.value,
        "status_code": error.status,
        "duration_ms": duration_ms,
        "error_message": f"{_FIXED_MESSAGES[error.kind]}{status}.",
    }
    if request.operation == LISTING:
        emit("ModelsListFailed", provider=provider, **fields)
        return
    emit(
        "EvaluationFailed",
        operation=request.operation,
        model=request.model or "unknown",
        request_id=error.request_id,
        **fields,
    )


def attempt_retrying(attempt: int, error: DecisionError) -> None:
    if logger.isEnabledFor(WARNING):
        emit(
            "AttemptRetrying",
            attempt=attempt,
            error_kind=error.kind.value,
            status_code=error.status,
            retry_after=error.retry_after,
        )


def unexpected_exception(operation: str, error: Exception) -> None:
    emit("UnexpectedException", error, operation=operation)
