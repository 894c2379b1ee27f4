"""Answers and errors in System One's own shapes."""

import math
import os
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from types import MappingProxyType
from typing import Any

import msgspec
from starlette.responses import Response

from minos_core import Choice, DecisionError, DecisionResponse, ErrorKind, Noul, Score
from minos_core.authoring import fault_of

CLIENT_DISCONNECTED = 499  # nginx's convention; it only ever appears in a log
# Failed Dependency. The official SDKs retry every 5xx, and so would pay for it again.
_PROVIDER_FAILED = 424
_encode = msgspec.json.Encoder().encode


class HttpError(Exception):
    """Ends a request with an error reply."""

    def __init__(
        self,
        status: int,
        message: str,
        code: str = "invalid_request",
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self.status, self.headers = status, headers
        self.detail: object = {"error_type": code, "message": message}

    def reply(self, request_id: str) -> Response:
        return json_reply({"detail": self.detail}, request_id, self.status, self.headers)


class InvalidFields(HttpError):
    """A 422. Each problem is the path to a field, and what is wrong with it."""

    def __init__(self, *problems: tuple[tuple[str, ...], str]) -> None:
        super().__init__(422, "")
        self.detail = [
            {"type": "value_error", "loc": ["body", *path], "msg": problem}
            for path, problem in problems
        ]


def new_request_id() -> str:
    return os.urandom(16).hex()


def json_reply(
    data: object, request_id: str, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    reply = Response(_encode(data), status, headers)
    reply.raw_headers += (
        (b"content-type", b"application/json"),
        (b"x-typesafe-request-id", request_id.encode()),
    )
    return reply


def reply_data(
    response: DecisionResponse, legends: Mapping[str, Any], model: str | None
) -> dict[str, Any]:
    usage = response.usage
    used = {"input_tokens": usage.input_tokens or 0, "output_tokens": usage.output_tokens or 0}
    cost = 0.0 if response.is_cached else usage.cost
    return {
        "model": response.model or model or "unknown",
        "answers": {name: _answer(response[name], legend) for name, legend in legends.items()},
        "usage": used if cost is None else {**used, "cost": cost},
    }


def _answer(answer: Any, legend: Any) -> dict[str, Any]:
    if type(answer) is Noul:
        return {"type": "noul", "noul": answer.probability}
    wire: dict[str, Any]
    if type(answer) is Choice:
        wire = {"type": "choice", "choice": answer.value}
    elif type(answer) is Score:
        wire = {"type": "score", "score": answer.expected, "legend": legend}
    else:
        return {"type": "box", "box": answer.to_dict()["value"], "confidence": answer.confidence}
    wire["confidence"] = answer.confidence
    wire["probabilities"] = dict(
        zip(answer.probabilities, answer.probabilities.values(), strict=True)
    )
    return wire


def http_error_for(
    error: DecisionError,
    is_callers_model: bool = False,
    owners: Mapping[str, str | None] = MappingProxyType({}),
) -> HttpError:
    """The reply for a failed call. `owners` has the tenant of each budget that has one, by name.

    The error's message is passed on only if the request was at fault. Other messages may hold the
    provider's address or part of a key.
    """
    fault, kind = fault_of(error), error.kind
    if fault.blame == "budget":
        if error.code == "budget_exceeded":
            return HttpError(402, _whose_is_spent(error, owners), "billing_error")
        if error.code == "no_price":
            return HttpError(402, "the budget has no price for this model", "billing_error")
        return HttpError(503, "the budget's ledger cannot be used", "system_overloaded")
    if error.code == "calibration_outdated":
        return HttpError(_PROVIDER_FAILED, error.message, error.code)
    if error.code == "circuit_open" or fault.blame == "closed":
        return HttpError(503, "the provider is down", "system_overloaded", _retry_after(error))
    if fault.blame == "rate_limit" or (fault.should_slow_down and error.retry_after is not None):
        return HttpError(
            429, "there are too many requests", "rate_limit_error", _retry_after(error)
        )
    if kind is ErrorKind.Timeout:
        status = 504 if error.code == "not_sent" else _PROVIDER_FAILED
        return HttpError(status, "there was no answer in time", "timeout_error")
    if fault.blame == "setup" and is_callers_model and _is_about_the_model(error):
        return HttpError(400, "the provider has no such model", "api_usage_error")
    if _is_the_requests_fault(error):
        if error.status == 422 or kind is ErrorKind.InvalidQuestions:
            return InvalidFields(((), error.message))
        code = "refusal" if kind is ErrorKind.Refused else error.code
        return HttpError(400, error.message, code or "invalid_request")
    theirs = "" if error.status is None else f", HTTP {error.status}"
    what = "rejected the gateway's key" if kind is ErrorKind.Unauthorized else "failed"
    return HttpError(_PROVIDER_FAILED, f"the provider {what} ({kind}{theirs})", "upstream_error")


def _whose_is_spent(error: DecisionError, owners: Mapping[str, str | None]) -> str:
    tenant = owners.get((error.detail or {}).get("budget", ""))
    whose = "the gateway's overall budget" if tenant is None else f"the budget of {tenant}"
    if error.retry_after is None:
        return f"{whose} is spent, and does not start again"
    renews_at = datetime.fromtimestamp(round(time.time() + error.retry_after), UTC)
    return f"{whose} is spent, and starts again at {renews_at:%Y-%m-%dT%H:%M:%SZ}"


def _is_about_the_model(error: DecisionError) -> bool:
    is_named = error.status in (400, 404) and "model" in error.message.lower()
    return error.code == "model_not_found" or is_named


def _is_the_requests_fault(error: DecisionError) -> bool:
    if error.kind in (ErrorKind.Unsupported, ErrorKind.InvalidQuestions):
        return bool(error.failures)  # failures point at the request's own questions or images
    is_about_it = error.kind in (ErrorKind.Validation, ErrorKind.Refused) or error.status == 403
    return is_about_it and fault_of(error).blame == "request"


def _retry_after(error: DecisionError) -> dict[str, str]:
    return {"retry-after": str(max(1, math.ceil(error.retry_after or 0)))}
