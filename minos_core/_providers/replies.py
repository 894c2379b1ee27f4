"""Decodes a successful reply from the buffer that it arrived in.

One strict, typed pass reads a valid reply. Only if that fails does a second pass take the answers
one at a time, to tolerate harmless faults and to name the question at fault.
"""

from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Raw, Struct
from msgspec.json import Decoder

from minos_core import _errors as errors
from minos_core._answers.checking import BadAnswer, WireAnswer, check_answer
from minos_core._answers.response import Origin, Outcome, assemble
from minos_core._flow.effects import HttpResponse
from minos_core._providers.failures import request_id, shorten
from minos_core._providers.usage import read_usage, with_upstream_cost
from minos_core._questions.question_set import QuestionSet
from minos_core._usage import NO_USAGE, Usage

T = TypeVar("T")
# msgspec raises the last two for bad UTF-8 in a string and for deep nesting.
UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_NULL = Raw(b"null")
_MAX_LISTED = 5
_KIND_OF_CODE: dict[str, type[errors.DecisionError]] = {
    "refusal": errors.RefusedError,
    "invalid_question": errors.ValidationError,
    "invalid_input": errors.ValidationError,
    "max_length_exceeded": errors.ValidationError,
    "deadline_exceeded": errors.DecisionTimeoutError,
    "unavailable": errors.OverloadedError,
}


class _StrictAnswer(WireAnswer, gc=False):
    type: Literal["noul", "choice", "score", "box"] | None = None  # allocates no new string


class _Reply(Struct, gc=False):
    answers: dict[str, _StrictAnswer]
    model: str | None = None
    usage: Usage = NO_USAGE
    id: str | None = None
    provider: str | None = None


class Envelope(Struct):
    """A reply with each part left undecoded."""

    answers: Raw = _NULL
    model: Raw = _NULL
    usage: Raw = _NULL
    id: Raw = _NULL
    provider: Raw = _NULL

    def origin(self, provider: str, reply: HttpResponse) -> Origin:
        usage = read_usage(decode_or_none(self.usage, dict[str, Any]))
        reply_id = decode_or_none(self.id, str)
        return Origin(
            provider,
            decode_or_none(self.model, str),
            usage,
            reply_id,
            request_id(reply) or reply_id,
            decode_or_none(self.provider, str),
        )


class _FailedAnswer(Struct):
    """The fields of an answer that say why there is none."""

    type: Any = None
    error: Any = None
    message: Any = None


_decode_reply = Decoder(_Reply).decode
_decode_answer = Decoder(WireAnswer).decode


def decode_or_none(data: Raw | bytes | bytearray | memoryview, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(data, type=kind)
    except UNREADABLE:
        return None


def json_body(reply: HttpResponse) -> memoryview:
    body = memoryview(reply.body)
    return body[3:] if bytes(body[:3]) == b"\xef\xbb\xbf" else body


def read_system_one(questions: QuestionSet, reply: HttpResponse, provider: str) -> Outcome | None:
    """The outcome of a 2xx reply, or None if it holds no `answers` object."""
    try:
        sent = _decode_reply(reply.body)
        answers = []  # a plain loop allocates less than map or a comprehension
        for name, question in questions._pairs:
            answers.append(check_answer(question, sent.answers[name]))
    except (*UNREADABLE, KeyError, BadAnswer):
        pass
    else:
        reference = request_id(reply) or sent.id
        usage = (
            sent.usage if sent.usage.cost is None else with_upstream_cost(sent.usage, reply.body)
        )
        origin = Origin(provider, sent.model, usage, sent.id, reference, sent.provider)
        return assemble(questions, tuple(answers), origin)
    envelope = decode_or_none(json_body(reply), Envelope)
    parts = None if envelope is None else decode_or_none(envelope.answers, dict[str, Raw])
    if envelope is None or parts is None:
        return None
    return read_each(questions, parts, _decode_answer, envelope.origin(provider, reply), reply)


def read_each(
    questions: QuestionSet,
    parts: Mapping[str, Raw],
    decode: Callable[[Raw], WireAnswer],
    origin: Origin,
    reply: HttpResponse,
) -> Outcome:
    answers, failures = {}, []
    for name, question in questions.items():
        if name not in parts:
            failures.append(errors.Failure("invalid_answer", name, "the answer is missing"))
            continue
        try:
            answers[name] = check_answer(question, decode(parts[name]))
        except (*UNREADABLE, BadAnswer) as fault:
            failures.append(_failure(name, parts[name], str(fault)))
    if not failures:
        return assemble(questions, tuple(answers.values()), origin)
    error = error_for_answers(failures, answers, reply.status, origin.request_id, origin.usage)
    error.model = origin.model
    return error


def error_for_answers(
    failures: list[errors.Failure],
    answers: Mapping[str, Any],
    status: int | None,
    request_id: str | None,
    usage: Usage,
) -> errors.DecisionError:
    """For a reply in which the questions of `failures` got no answer."""
    # The first permanent failure decides the kind, so that the call is not retried in vain.
    decisive = min(failures, key=lambda f: f.rule in ("deadline_exceeded", "unavailable"))
    listed = [str(failure) for failure in failures[:_MAX_LISTED]]
    if len(failures) > _MAX_LISTED:
        listed.append(f"{len(failures) - _MAX_LISTED} more")
    return _KIND_OF_CODE.get(decisive.rule, errors.InvalidResponseError)(
        "; ".join(listed),
        status=status,
        code=decisive.rule,
        request_id=request_id,
        failures=failures,
        answers=answers,
        usage=usage,
    )


def _failure(name: str, part: Raw, fault: str) -> errors.Failure:
    failed = decode_or_none(part, _FailedAnswer) or _FailedAnswer()
    if failed.type == "refusal":
        return errors.Failure("refusal", name, "the model declined to answer")
    if isinstance(failed.error, str):
        message = (
            failed.message if isinstance(failed.message, str) else "the server could not answer"
        )
        return errors.Failure(shorten(failed.error), name, shorten(message))
    return errors.Failure("invalid_answer", name, shorten(fault))


def raw_origin(data: dict[str, Any]) -> tuple[Origin, list[float]]:
    """The origin and the confidences in a raw call's reply, for telemetry and costs."""
    fields = {name: data.get(name) for name in ("model", "usage", "id")}
    envelope = msgspec.json.decode(msgspec.json.encode(fields), type=Envelope)
    confidences = [
        answer["confidence"]
        for answer in data.get("answers", {}).values()
        if isinstance(answer, dict)
        and answer.get("type") in ("choice", "score")
        and isinstance(answer.get("confidence"), int | float)
    ]
    return envelope.origin("", HttpResponse(200, {}, b"")), confidences
