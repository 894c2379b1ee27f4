"""The providers that speak System One."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import msgspec

from minos_core._answers.response import Outcome
from minos_core._content.image import Image, as_base64, as_data_url
from minos_core._content.plain import NotJson, encode, to_plain
from minos_core._errors import DecisionError, InvalidResponseError, ValidationError
from minos_core._flow.effects import Flow, HttpResponse
from minos_core._flow.request import ServiceRequest
from minos_core._flow.runtime import Runtime
from minos_core._providers.capabilities import ALL_KINDS, Capabilities, override
from minos_core._providers.endpoint import merge_headers
from minos_core._providers.http import Profile
from minos_core._providers.replies import decode_or_none, json_body, read_system_one
from minos_core._providers.usage import read_usage, with_proxy_cost
from minos_core._providers.whole_set import WholeSetProvider
from minos_core._questions.question_set import QuestionSet
from minos_core._usage import Usage

_JEV_TOKENS, _JEV_STATE_TOKENS, _LONG_CONTEXT_TOKENS = 64_000, 32_000, 262_000
_LONG_CONTEXT = "typesafe-danger-zone-long-context"
JEV_ON_TEXT = Capabilities(
    max_options=255,
    max_levels=10,
    max_tokens=_JEV_TOKENS,
    max_state_tokens=_JEV_STATE_TOKENS,
    packs=True,
)


class SystemOne(WholeSetProvider):
    """Any server that speaks System One. It reads no environment variable.

    Args:
        api_key: Sent as a bearer token.
        base_url: The server's URL. Required, except in a subclass that has a default.
        model: The default model.
        path: Replaces the default path under `base_url`.
        headers: Sent with every request.
        extra_body: More fields for the body of every decision request.
        capabilities: What the server takes. A `Capabilities` replaces all the defaults, and a
            mapping changes only the fields that it names.
        env: Replaces `os.environ`, for subclasses that read variables.

    Raises:
        ValueError: A setting is wrong. The message never quotes the key.
    """

    _profile = Profile(name="custom", capabilities=Capabilities(packs=True))
    _state_field = "state"
    needs_guard = False

    def _precompute(self) -> None:
        super()._precompute()
        # At any other URL there may be a proxy, which reports the cost in a header.
        self._is_cost_in_usage = self.base_url == self._profile.base_url

    def _encode_questions(self, questions: QuestionSet) -> bytes:
        return encode(questions._wire())

    def _encode_state(self, state: bytes, images: tuple[Image, ...], questions: bytes) -> bytes:
        return self._with_images(state, images, questions) if images else state

    def _with_images(self, state: bytes, images: tuple[Image, ...], questions: bytes) -> bytes:
        # The server puts each image in place of its placeholder, which the request must hold.
        assets = {
            image.placeholder: {
                "type": "image",
                "format": image.format,
                "data_base64": as_base64(image),
            }
            for image in images
        }
        placed = [name for name in assets if name.encode() in state or name.encode() in questions]
        unplaced = [image.placeholder for image in images if image.placeholder not in placed]
        shown: object = [msgspec.Raw(state), *unplaced] if unplaced else msgspec.Raw(state)
        if state.startswith(b'"'):
            shown = "\n\n".join(filter(None, [msgspec.json.decode(state), *unplaced]))
        return b'%b,"assets":%b' % (encode(shown), encode(assets))

    def _read(self, questions: QuestionSet, reply: HttpResponse) -> Outcome | None:
        outcome = read_system_one(questions, reply, self.metadata.provider)
        if outcome is None or self._is_cost_in_usage:
            return outcome
        usage = self._with_host_cost(outcome.usage, reply)
        if isinstance(outcome, DecisionError):
            outcome.usage = usage
            return outcome
        return outcome if usage is outcome.usage else outcome.replace(usage=usage)

    def _with_host_cost(self, usage: Usage, reply: HttpResponse) -> Usage:
        """`usage`, with any cost that the host reports elsewhere in the reply."""
        return with_proxy_cost(usage, reply)

    def _raw_request(self, body: dict[str, Any]) -> bytes:
        return encode(body)

    def _unwrapped(self, reply: HttpResponse) -> HttpResponse:
        """The System One reply itself. A host that wraps it overrides this."""
        return reply

    def evaluate_raw(
        self, request: ServiceRequest, runtime: Runtime
    ) -> Flow[dict[str, Any] | DecisionError]:
        """Send `request.body`. Returns the reply as plain data, unchecked, or a `DecisionError`."""
        body = {**self._extra_body, **request.body}
        needs_image_headers = "assets" in body or any(
            isinstance(question, dict) and question.get("type") == "box"
            for question in body["questions"].values()
        )
        headers = self._image_headers() if needs_image_headers else self._headers
        send = self._send("POST", self._url, headers, self._raw_request(body), request, runtime)
        reply = yield from self._exchange(send, runtime)
        if isinstance(reply, DecisionError):
            return reply
        data = decode_or_none(json_body(self._unwrapped(reply)), dict[str, Any])
        if data is None or not isinstance(data.get("answers"), dict):
            return self._failure(reply, runtime)
        try:
            to_plain(data, runtime.limits.max_depth)
        except NotJson as fault:
            return InvalidResponseError(fault.describe("reply"), status=reply.status)
        usage = read_usage(data.get("usage"))
        if (cost := self._with_host_cost(usage, reply).cost) != usage.cost:
            reported = data.get("usage")
            data["usage"] = {**(reported if isinstance(reported, dict) else {}), "cost": cost}
        return data


def check_raw_body(
    body: Mapping[str, Any], model: str | None, max_depth: int
) -> dict[str, Any] | ValidationError:
    """A plain copy of a raw request, with `model` filled in if it names none."""
    try:
        plain = to_plain(body, max_depth + 1)
    except NotJson as fault:
        return ValidationError(fault.describe("body"))
    if not isinstance(plain, dict) or plain.get("state") is None:
        return ValidationError("a raw request must be an object with a state")
    if not isinstance(plain.get("questions"), dict) or not plain["questions"]:
        return ValidationError("a raw request needs an object of questions, with at least one")
    for name, question in plain["questions"].items():
        kind = question.get("type") if isinstance(question, dict) else None
        if kind in ("choice", "score") and not question.get("criteria"):
            return ValidationError(f"the {kind} {name!r} needs criteria")
    named = plain.pop("model", None) or model
    if not isinstance(named, str | None):
        return ValidationError("a raw request's model must be a string")
    return plain if named is None else {"model": named, **plain}


def state_as_string(state: bytes) -> msgspec.Raw:
    """The state as a JSON string, for fields that take only text."""
    return msgspec.Raw(state if state.startswith(b'"') else encode(state.decode(errors="replace")))


class TypeSafe(SystemOne):
    """TypeSafe's API.

    It takes the arguments of `SystemOne`. Those that are not given come from the environment:
    `TYPESAFE_API_KEY`, `TYPESAFE_BASE_URL` and `TYPESAFE_DEFAULT_MODEL`.

    Raises:
        ValueError: There is no key, or a setting is wrong.
    """

    _profile = Profile(
        name="typesafe",
        base_url="https://api.typesafe.ai",
        model="jev-latest",
        key_variable="TYPESAFE_API_KEY",
        url_variable="TYPESAFE_BASE_URL",
        model_variable="TYPESAFE_DEFAULT_MODEL",
        capabilities=override(
            JEV_ON_TEXT, {"kinds": ALL_KINDS, "images": True, "image_formats": {"png", "jpeg"}}
        ),
    )

    def _set_headers(self, key: str | None, given: Mapping[str, str]) -> None:
        super()._set_headers(key, given)
        is_long = self._identity_headers.get(_LONG_CONTEXT, "").lower() == "true"
        usual, long = (_JEV_TOKENS, _JEV_STATE_TOKENS), (_LONG_CONTEXT_TOKENS, _LONG_CONTEXT_TOKENS)
        before, after = (usual, long) if is_long else (long, usual)
        # A view can turn the header off again. Limits that the user gave are left alone.
        if self.capabilities.max_tokens == before[0] and _LONG_CONTEXT in self._identity_headers:
            vars(self)["capabilities"] = msgspec.structs.replace(
                self.capabilities, max_tokens=after[0], max_state_tokens=after[1]
            )

    def _image_headers(self) -> Mapping[str, str]:
        opt_in = {"TypeSafe-Danger-Zone-Images": "true"}
        return MappingProxyType(merge_headers(opt_in, self._headers))


class OpenRouter(SystemOne):
    """OpenRouter's System One endpoint.

    It takes the arguments of `SystemOne`. `api_key` is `OPENROUTER_API_KEY` by default.

    Raises:
        ValueError: There is no key, or a setting is wrong.
    """

    _profile = Profile(
        name="openrouter",
        base_url="https://openrouter.ai/api",
        listing_path="/v1/models?output_modalities=decisions",
        model="jev-latest",
        key_variable="OPENROUTER_API_KEY",
        capabilities=override(JEV_ON_TEXT, {"kinds": ALL_KINDS, "images": True}),
    )

    def _with_images(self, state: bytes, images: tuple[Image, ...], questions: bytes) -> bytes:
        pictures = ({"type": "image_url", "image_url": {"url": as_data_url(i)}} for i in images)
        return encode([{"type": "text", "text": state_as_string(state)}, *pictures])


class VllmSemanticRouter(SystemOne):
    """A vLLM Semantic Router. It reads no environment variable.

    It takes the arguments of `SystemOne`, and needs a `base_url`. A call gives `ValidationError` if
    neither it nor the provider names a model.
    """

    _profile = Profile(
        name="vllm-sr",
        listing_path="/v1/systemone/models",
        needs_model=True,
        capabilities=Capabilities(min_options=2, min_levels=2, packs=True),
    )
