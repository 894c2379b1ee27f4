"""A provider that takes all of a call's questions in one request."""

from abc import abstractmethod
from collections.abc import Mapping

import msgspec

from minos_core._answers.response import Outcome
from minos_core._content.image import Image
from minos_core._content.plain import encode
from minos_core._errors import DecisionError, Failure, ValidationError
from minos_core._flow.effects import Flow, HttpResponse, Send
from minos_core._flow.request import DecisionRequest, state_json
from minos_core._flow.runtime import Runtime
from minos_core._providers.capabilities import question_failures
from minos_core._providers.http import HttpProvider, as_error
from minos_core._questions.question_set import QuestionSet


class _Prepared(msgspec.Struct, frozen=True):
    """A question set, checked and encoded for one wire format. It is cached on the set."""

    failures: list[Failure]
    json: bytes
    has_box: bool


class WholeSetProvider(HttpProvider):
    """Sends all of a call's questions in one request. A subclass gives the wire format."""

    needs_guard = False

    def _precompute(self) -> None:
        self._head = self._encode_head(self.metadata.model)
        capabilities = msgspec.json.encode(self.capabilities, order="deterministic").decode()
        self._memo_key = self._state_field + capabilities

    def _encode_head(self, model: str | None) -> bytes:
        """The start of the body, up to the state's value. Each call encodes only the state."""
        fields = {} if model is None else {"model": model}
        return encode({**fields, **self._extra_body, self._state_field: 0})[: -len(b"0}")]

    @abstractmethod
    def _encode_questions(self, questions: QuestionSet) -> bytes: ...

    @abstractmethod
    def _encode_state(self, state: bytes, images: tuple[Image, ...], questions: bytes) -> bytes:
        """The value of the state's field, followed by any field that the images need."""

    @abstractmethod
    def _read(self, questions: QuestionSet, reply: HttpResponse) -> Outcome | None: ...

    def _image_headers(self) -> Mapping[str, str]:
        """The headers of a request with an image or a box."""
        return self._headers

    def evaluate(self, request: DecisionRequest, runtime: Runtime) -> Flow[Outcome]:
        """Make one attempt, and return the checked answers or a `DecisionError`."""
        reply: Send | HttpResponse | DecisionError = self._build(request, runtime)
        if isinstance(reply, Send):
            reply = yield reply  # one name for both, so that the body is freed before decoding
        if not isinstance(reply, HttpResponse):
            return as_error(reply)
        outcome = self._read(request.questions, reply) if 200 <= reply.status < 300 else None
        return self._failure(reply, runtime) if outcome is None else outcome

    def _build(self, request: DecisionRequest, runtime: Runtime) -> Send | DecisionError:
        questions, images = request.questions, request.images
        prepared = questions._memo.get(self._memo_key) or self._prepare(questions)
        if (prepared.failures or images) and (unsupported := self.capabilities.check(request)):
            return unsupported
        state = state_json(request, runtime.limits.max_depth)
        if not isinstance(state, bytes):
            return state
        model = request.model
        if model is None and self._profile.needs_model and self.metadata.model is None:
            return ValidationError(f"{self._profile.name} needs a model", code="model_required")
        head = self._head if model in (self.metadata.model, None) else self._encode_head(model)
        body = b"".join((head, self._encode_state(state, images, prepared.json), prepared.json))
        headers = self._image_headers() if images or prepared.has_box else self._headers
        return self._send("POST", self._url, headers, body, request, runtime)

    def _prepare(self, questions: QuestionSet) -> _Prepared:
        failures = question_failures(self.capabilities, questions)
        json = b"" if failures else b',"questions":%b}' % self._encode_questions(questions)
        has_box = any(question.kind == "box" for question in questions.values())
        prepared = questions._memo[self._memo_key] = _Prepared(failures, json, has_box)
        return prepared
