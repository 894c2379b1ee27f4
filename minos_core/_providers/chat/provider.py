"""The `Chat` provider. Each attempt asks one question."""

from collections.abc import Mapping
from typing import Any, Literal

import msgspec

from minos_core._answers.response import DecisionResponse, Outcome, Source
from minos_core._content.plain import encode
from minos_core._errors import (
    DecisionError,
    InvalidResponseError,
    RefusedError,
    UnsupportedError,
    ValidationError,
)
from minos_core._flow.effects import Flow, HttpResponse, finished
from minos_core._flow.request import DecisionRequest
from minos_core._flow.runtime import Runtime
from minos_core._providers.capabilities import Capabilities
from minos_core._providers.chat import prompt
from minos_core._providers.chat.dialect import LIMIT_FIELDS, Dialect
from minos_core._providers.chat.reading import Completion, NoAnswer, from_logprobs, from_verbalized
from minos_core._providers.chat.steps import ADAPTED, Ask, ask_each
from minos_core._providers.chat.truncation import error_if_cut
from minos_core._providers.failures import is_too_large, request_id
from minos_core._providers.http import HttpProvider, Profile
from minos_core._providers.replies import decode_or_none, json_body
from minos_core._providers.usage import read_usage, with_proxy_cost
from minos_core._usage import NO_USAGE, Usage

_MODES = ("auto", "logprobs", "verbalized")
_BAD_REQUEST_STATUSES = (400, 403, 422)
_RAN_OUT = "max_tokens or model output limit was reached"  # OpenAI's reasoning models, in a 400


class Chat(HttpProvider, fixed="mode"):
    """Any chat model behind an OpenAI-compatible API. Its probabilities are uncalibrated.

    Each question is a request of its own. The arguments not listed here are those of `SystemOne`.

    Args:
        base_url: The server's URL, including its `/v1`. Required.
        api_key: The key, if the server needs one. By default `MINOS_API_KEY`.
        mode: Where probabilities come from. `logprobs` reads those of the answer's first token,
            and `verbalized` has the model write numbers. `auto` uses logprobs if there are any.
        extra_body: More fields for each request. None as a value removes one of Minos's own.
        capabilities: Pass `{"images": True}` for a model that takes images.

    Raises:
        ValueError: A setting is wrong.
    """

    _profile = Profile(
        name="chat",
        path="/chat/completions",
        listing_path="/models",
        key_variable="MINOS_API_KEY",
        needs_key=False,
        capabilities=Capabilities(max_options=255, max_levels=len(prompt.LETTERS), packs=False),
    )
    _state_field = "messages"
    needs_guard = False

    def __init__(
        self,
        *,
        base_url: str | None = None,
        model: str | None = None,
        api_key: str | None = None,
        mode: Literal["auto", "logprobs", "verbalized"] = "auto",
        path: str | None = None,
        headers: Mapping[str, str] | None = None,
        extra_body: Mapping[str, Any] | None = None,
        capabilities: Capabilities | Mapping[str, Any] | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        if mode not in _MODES:
            raise ValueError(f"mode must be one of {', '.join(_MODES)}, not {mode!r}")
        self.mode = mode
        self._dialects: dict[str | None, Dialect] = {}  # by model
        self._accepted_dialects: dict[str | None, Dialect] = {}  # the last that worked
        super().__init__(
            api_key=api_key,
            base_url=base_url,
            model=model,
            path=path,
            headers=headers,
            extra_body=extra_body,
            capabilities=capabilities,
            env=env,
        )

    @property
    def identity(self) -> bytes:
        """The settings that can change an answer, including the mode and the prompt's version."""
        return super().identity + f" {self.mode} {prompt.VERSION}".encode()

    def split(self, request: DecisionRequest, ask: Ask) -> Flow[Outcome]:
        """Ask each question in a request of its own, and merge the answers."""
        unsupported = self.capabilities.check(request)
        return finished(unsupported) if unsupported else ask_each(request, ask)

    def evaluate(self, request: DecisionRequest, runtime: Runtime) -> Flow[Outcome]:
        """Make one attempt at a request that has exactly one question."""
        state = runtime.state_json(request)
        if not isinstance(state, bytes):
            return state
        dialect = self._dialects.setdefault(request.model, Dialect(self.mode != "verbalized"))
        [question] = request.questions.values()
        letters = prompt.LETTERS[: len(question.options) or 2]
        text = msgspec.json.decode(state) if state.startswith(b'"') else state.decode()
        messages = prompt.messages(
            question, text, request.images, verbalized=not dialect.has_logprobs
        )
        body = {
            "model": request.model,
            **dialect.fields(letters),
            **self._extra_body,
            "messages": messages,
        }
        sent = encode({name: value for name, value in body.items() if value is not None})
        send = self._send("POST", self._url, self._headers, sent, request, runtime)
        reply = yield from self._exchange(send, runtime)
        was_accepted = self._accepted_dialects.get(request.model) == dialect
        limit = _limit_in(body)
        if isinstance(reply, DecisionError) and _RAN_OUT in reply.message:
            return self._after_running_out(request, dialect, limit, reply.usage)
        if isinstance(reply, DecisionError):
            better = _after_error(dialect, reply, was_accepted, limit, encode(messages).decode())
            return reply if better == dialect else self._adapt(request, dialect, better, NO_USAGE)
        completion = decode_or_none(json_body(reply), Completion)
        if completion is None:
            return self._failure(reply, runtime)
        usage = with_proxy_cost(read_usage(completion.usage), reply)
        if cut := error_if_cut(text, usage):
            return cut
        if completion.ran_out_while_thinking and not completion.is_refusal:
            return self._after_running_out(request, dialect, limit, usage)
        has_no_answer = completion.is_refusal or (was_accepted and not completion.text)
        if dialect.has_logprobs and not completion.has_logprobs and not has_no_answer:
            without = msgspec.structs.replace(dialect, has_logprobs=False)
            return self._adapt(request, dialect, without, usage)
        self._accepted_dialects[request.model] = dialect
        return _read(request, letters, dialect, completion, reply, usage)

    def _after_running_out(
        self, request: DecisionRequest, dialect: Dialect, limit: int | None, usage: Usage
    ) -> DecisionError:
        better = dialect.with_more_thinking()
        if better == dialect or limit is None or self._extra_body.keys() & LIMIT_FIELDS:
            return _out_of_tokens(limit, usage)
        return self._adapt(request, dialect, better, usage)

    def output_limit(self, request: DecisionRequest) -> int | None:
        """The most tokens that the reply to `request` may have, or None if no limit is sent."""
        dialect = self._dialects.get(request.model) or Dialect(self.mode != "verbalized")
        options = max(len(question.options) for question in request.questions.values())
        return _limit_in(dialect.fields(prompt.LETTERS[: options or 2]) | self._extra_body)

    def _adapt(
        self, request: DecisionRequest, tried: Dialect, better: Dialect, usage: Usage
    ) -> DecisionError:
        """Switch to the `better` dialect. The `ADAPTED` error makes `ask_each` ask again."""
        if self.mode == "logprobs" and not better.has_logprobs:
            problem = "this server gives no logprobs for the model; use the mode auto or verbalized"
            return UnsupportedError(problem, usage=usage)
        if self._dialects[request.model] == tried:  # another request may have changed it already
            self._dialects[request.model] = better
        return ValidationError(
            "the server rejects every form of the request", code=ADAPTED, usage=usage
        )

    def _advice_on_404(self) -> str:
        return "" if self.base_url.endswith("/v1") else "; base_url usually ends in /v1"


def _limit_in(body: Mapping[str, Any]) -> int | None:
    limits = (body.get(name) for name in LIMIT_FIELDS)
    return max((each for each in limits if isinstance(each, int) and each > 0), default=None)


def _after_error(
    dialect: Dialect, error: DecisionError, was_accepted: bool, limit: int | None, prompt_sent: str
) -> Dialect:
    """The dialect to try next. It is unchanged if the error is not about the dialect."""
    if error.status not in _BAD_REQUEST_STATUSES or isinstance(error, RefusedError):
        return dialect
    if dialect.thinking_tokens and not was_accepted and str(limit) in error.message:
        return dialect.with_less_thinking()
    # An error may quote the prompt. If the state mentions a field such as logprobs, that would look
    # like a rejection of the field.
    may_be_an_echo = was_accepted and dialect.after_error(prompt_sent) != dialect
    return dialect if may_be_an_echo or is_too_large(error) else dialect.after_error(error.message)


def _out_of_tokens(limit: int | None, usage: Usage) -> UnsupportedError:
    """Other rows would probably run out too, so use a kind of error that stops a batch."""
    which = "the server's token limit" if limit is None else f"its limit of {limit} tokens"
    return UnsupportedError(
        f"the model reached {which} before it answered, probably because it kept thinking; "
        "set a higher max_tokens in extra_body, or choose another model",
        code="token_limit",
        usage=usage,
    )


def _read(
    request: DecisionRequest,
    letters: str,
    dialect: Dialect,
    completion: Completion,
    reply: HttpResponse,
    usage: Usage,
) -> Outcome:
    [(name, question)] = request.questions.items()
    reported: dict[str, Any] = {"usage": usage, "request_id": request_id(reply)}
    if completion.is_refusal:
        return RefusedError(
            f"the model declined to answer {name!r}", status=reply.status, **reported
        )
    try:
        if dialect.has_logprobs:
            method, probabilities = "logprobs", from_logprobs(completion.alternatives(), letters)
        else:
            method, probabilities = "verbalized", from_verbalized(completion.text, letters)
    except NoAnswer as fault:
        return InvalidResponseError(f"{name!r}: {fault}", status=reply.status, **reported)
    answer = (
        dict(zip(question.options, probabilities, strict=True))
        if question.options
        else probabilities[0]
    )
    model = completion.model or request.model
    response = DecisionResponse(
        request.questions,
        {name: answer},
        provider="chat",
        model=model,
        id=completion.id,
        **reported,
    )
    return response.replace(sources={name: Source("chat", model, method=method)})
