"""The log records of a call and its attempts."""

from logging import WARNING
from typing import Any

from minos_core._errors import DecisionError, DisposedError, ErrorKind
from minos_core._flow.faults import fault_of
from minos_core._flow.request import LISTING, AnyRequest
from minos_core._flow.runtime import Metadata
from minos_core._support.log import emit, is_logged
from minos_core._telemetry import counts

# A server's or a transport's message may quote the request, so the log gets these instead.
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


def call_ended(request: AnyRequest, provider: str, outcome: Any, seconds: float) -> None:
    if isinstance(outcome, DecisionError):
        if is_logged(WARNING) and not isinstance(outcome, DisposedError):
            _failed(request, provider, outcome, round(seconds * 1000, 3))
    else:
        _succeeded(request, provider, outcome, round(seconds * 1000, 3))


def _succeeded(request: AnyRequest, provider: str, outcome: Any, duration_ms: float) -> None:
    if request.operation == LISTING:
        emit("ModelsListed", provider=provider, model_count=len(outcome), duration_ms=duration_ms)
        return
    emit(
        "EvaluationSucceeded",
        None,
        request.call.tenant_name,
        operation=request.operation,
        model=request.model or "unknown",
        provider=provider,
        question_count=request.question_count,
        duration_ms=duration_ms,
        cached=getattr(outcome, "is_cached", False),
    )


def _failed(request: AnyRequest, provider: str, error: DecisionError, duration_ms: float) -> None:
    status = "" if error.status is None else f" (HTTP {error.status})"
    message = _FIXED_MESSAGES.get(error.kind, "The call failed")
    if fault_of(error).blame == "budget":
        message = "A spending budget stopped the call"
    fields = {
        "error_kind": str(error.kind),
        "status_code": error.status,
        "duration_ms": duration_ms,
        "error_message": f"{message}{status}.",
    }
    if request.operation == LISTING:
        emit("ModelsListFailed", None, request.call.tenant_name, provider=provider, **fields)
        return
    emit(
        "EvaluationFailed",
        None,
        request.call.tenant_name,
        operation=request.operation,
        model=request.model or "unknown",
        request_id=error.request_id,
        **fields,
    )


def attempt_retrying(request: AnyRequest, asked: Metadata, error: DecisionError) -> None:
    counts.add("retries", 1, request, asked, {"error.type": str(error.kind)})
    if is_logged(WARNING):
        emit(
            "AttemptRetrying",
            None,
            request.call.tenant_name,
            attempt=request.attempt,
            error_kind=str(error.kind),
            status_code=error.status,
            retry_after=error.retry_after,
        )
