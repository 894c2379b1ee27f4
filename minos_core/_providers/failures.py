"""Reads an error reply, in any provider's shape, into a `DecisionError`."""

import math
import re
from collections.abc import Mapping
from datetime import UTC
from typing import Any

import msgspec

from minos_core import _errors as errors
from minos_core._flow.effects import HttpResponse, Send
from minos_core._flow.faults import MODERATED
from minos_core._flow.runtime import Runtime
from minos_core._http.limit_headers import read_reset
from minos_core._providers.usage import read_usage
from minos_core._support.credentials import redact

_MAX_MESSAGE = 300
_MAX_ERROR_BODY = 256 * 1024  # a longer one is not parsed, only quoted
_TOO_LARGE_CODES = (
    "max_tokens_exceeded",
    "max_length_exceeded",
    "context_length_exceeded",
    "exceed_context_size_error",
)
_TOO_LARGE = "the request is too large"
# TypeSafe's own error, which other hosts quote inside their messages, escaped or not.
_QUOTED_TOO_LARGE = r'error_type[\\"\s]+:[\\"\s]+max_tokens_exceeded'
_FILTERED_CODES = ("content_filter", "content_policy_violation")
_IN_FLIGHT_BUDGET = "openrouter_in_flight_budget"
_SHOULD_RETRY_VALUES = {"true": True, "false": False}
# Where providers put an error's message and its code. The empty path is the whole body.
_MESSAGE_PATHS = (
    (),
    ("error",),
    ("error", "message"),
    ("message",),
    ("detail",),
    ("detail", "message"),
)
_CODE_PATHS = (
    ("detail", "error_type"),
    ("error", "code"),
    ("error", "type"),
    ("error_type",),
    ("code",),
)
_BY_STATUS: dict[int, type[errors.DecisionError]] = {
    400: errors.ValidationError,
    401: errors.UnauthorizedError,
    403: errors.UnauthorizedError,
    413: errors.ValidationError,
    422: errors.ValidationError,
    429: errors.RateLimitedError,
    503: errors.OverloadedError,
    529: errors.OverloadedError,
}


def error_from_reply(reply: HttpResponse, sent: Send, runtime: Runtime) -> errors.DecisionError:
    """For a provider: the error to return for an HTTP reply that holds no answers.

    The error's kind follows from the status, as for the built-in providers. It has the server's
    message, without the request's credentials, and the time that the server says to wait. A reply
    with a 2xx status gives an `InvalidResponseError`.

    Args:
        reply: What the `Send` gave.
        sent: The `Send`.
        runtime: The one that the provider was given.
    """
    return read_failure(reply, runtime.clock.wall(), sent.headers)


def read_failure(
    reply: HttpResponse, now: float, sent_headers: Mapping[str, str]
) -> errors.DecisionError:
    """The error for a reply that holds no answers. `now` is the Unix time."""
    text = redact(str(reply.body[:_MAX_ERROR_BODY], "utf-8-sig", "replace").strip(), sent_headers)
    detail = _parsed(text)
    is_page = isinstance(detail, str) and detail.startswith("<")
    message = _page_title(text) if is_page else _message(detail)
    code = _code(detail)
    status = reply.status
    if 200 <= status < 300:  # some hosts put the real status in the body
        inner = _field(detail, "error", "code") or _field(detail, "error", "status")
        if not re.fullmatch(r"[45]\d\d", str(inner)):
            is_error = _field(detail, "error") or _field(detail, "errors")
            return _unexpected_body(reply, message if is_error else "", code, detail)
        status = int(inner)
    kind = _BY_STATUS.get(status, errors.ServerError if status >= 500 else errors.HttpError)
    metadata = _field(detail, "error", "metadata")
    if upstream := _parsed(_field(metadata, "raw")):  # what OpenRouter's own provider said
        message = ": ".join(filter(None, [message, _message(upstream)]))
        code = code or (_code(upstream) if status == 400 else None)
    if 300 <= status < 400:
        message = f"redirected to {reply.header('location')}, which is not followed; set base_url"
    elif status == 403 and (is_page or "html" in (reply.header("content-type") or "")):
        kind, message = errors.HttpError, "blocked before the API, by a firewall or a proxy"
    elif status == 403 and (_field(metadata, "reasons") or _field(metadata, "patterns")):
        code = MODERATED  # OpenRouter's moderation or a guardrail, about this one state
    elif status == 400 and code in _FILTERED_CODES:
        kind = errors.RefusedError
    elif status == 402 and _field(metadata, "limit_source") == _IN_FLIGHT_BUDGET:
        kind, code = errors.RateLimitedError, _IN_FLIGHT_BUDGET  # it clears as other calls end
    elif status == 400 and code not in _TOO_LARGE_CODES and re.search(_QUOTED_TOO_LARGE, text):
        code, message = _TOO_LARGE_CODES[0], f"{_TOO_LARGE} for the model"
    elif status == 413 or code in _TOO_LARGE_CODES or "maximum context length" in message:
        code = code or "request_too_large"
        message = _TOO_LARGE + (f": {message}" if message else " for the model")
    error = kind(
        shorten(message) or "the provider gave no reason",
        status=status,
        code=code,
        retry_after=_read_retry_after(reply, now),
        request_id=request_id(reply),
        detail=detail,
        usage=read_usage(_field(detail, "usage")),
    )
    if error.retry_after is None and status == 429:
        error.retry_after = read_reset(reply, now)
    if advice := reply.header("x-should-retry"):
        error.should_retry = _SHOULD_RETRY_VALUES.get(advice.lower())
    return error


def _parsed(text: Any) -> Any:
    """An error's JSON as plain data. Anything else is left as it is."""
    try:
        data = msgspec.json.decode(text) if isinstance(text, str) else text
    except (msgspec.DecodeError, RecursionError):
        return text
    return data[0] if isinstance(data, list) and len(data) == 1 else data  # as Gemini wraps it


def is_too_large(error: errors.DecisionError) -> bool:
    return error.code in _TOO_LARGE_CODES or error.message.startswith(_TOO_LARGE)


def _unexpected_body(
    reply: HttpResponse, server_message: str, code: str | None, detail: object
) -> errors.DecisionError:
    content_type = reply.header("content-type") or "no content type"
    message = f"the reply ({content_type}, {len(reply.body)} bytes) is not the expected JSON"
    return errors.InvalidResponseError(
        shorten(f"{message}: {server_message}" if server_message else message),
        status=reply.status,
        code=code,
        request_id=request_id(reply),
        detail=detail,
        usage=read_usage(_field(detail, "usage")),
    )


def request_id(reply: HttpResponse) -> str | None:
    return reply.header("x-typesafe-request-id") or reply.header("x-request-id")


def shorten(message: str) -> str:
    line = " ".join(message[: _MAX_MESSAGE * 10].split())
    line = "".join(character for character in line if character.isprintable())
    return line if len(line) <= _MAX_MESSAGE else line[: _MAX_MESSAGE - 3] + "..."


def _page_title(page: str) -> str:
    title = re.search(r"<title>([^<]{1,200})", page[:4096], re.IGNORECASE)
    return f"an HTML page: {title[1]}" if title else "an HTML page"


def _field(data: Any, *path: str) -> Any:
    for step in path:
        data = data.get(step) if isinstance(data, dict) else None
    return data


def _first_text(data: Any, *paths: tuple[str, ...]) -> str | None:
    for path in paths:
        if (text := _field(data, *path)) and isinstance(text, str):
            return text
    return None


def _message(data: Any) -> str:
    text = _first_text(data, *_MESSAGE_PATHS)
    entries = _field(data, "detail")
    if text is None and isinstance(entries, list):
        return "; ".join(
            _validation_message(entry) for entry in entries[:20] if _field(entry, "msg")
        )
    if text is None and isinstance(listed := _field(data, "errors"), list):  # Cloudflare's
        return "; ".join(filter(None, (_first_text(entry, ("message",)) for entry in listed[:20])))
    return text or ""


def _validation_message(entry: dict[str, Any]) -> str:
    location = entry.get("loc")
    steps = [str(s) for s in location if s != "body"] if isinstance(location, list) else []
    return f"{'.'.join(steps)}: {entry['msg']}" if steps else str(entry["msg"])


def _code(data: Any) -> str | None:
    return _first_text(data, *_CODE_PATHS)


def _read_retry_after(reply: HttpResponse, now: float) -> float | None:
    """Seconds to wait, or None if the server named no usable time."""
    for name, scale in (("retry-after-ms", 1000), ("retry-after", 1)):
        value = reply.header(name)
        if value:
            try:
                seconds = float(value) / scale
            except ValueError:
                seconds = _seconds_until(value, now)
            if 0 <= seconds < math.inf:
                return seconds
    return None


def _seconds_until(date: str, now: float) -> float:
    from email.utils import parsedate_to_datetime  # slow to import, and rarely needed

    try:
        moment = parsedate_to_datetime(date)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - now
    except (ValueError, OverflowError):
        return math.nan
