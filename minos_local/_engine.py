"""A System One server without the socket: the bytes of a request in, a reply out."""

import threading
from functools import cache
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from minos_core import HttpResponse, InvalidQuestionsError, QuestionSet, Signal, UnsupportedError
from minos_core.internal import now_and_after_fork
from minos_local._deberta import Array, softmax
from minos_local._entailment import Entailment, TooLong
from minos_local._hub import unavailable
from minos_local._hypotheses import hypotheses, wire_answers
from minos_local._similarity.settings import DEFAULT_ENCODER
from minos_local._states import text_of

if TYPE_CHECKING:
    from minos_local._similarity.blend import Blend

_MAX_HYPOTHESES = 2000  # minutes of work already
_TOKENS_PER_STEP = 1024  # about a second of work


class _Request(msgspec.Struct):
    state: str | dict[str, Any] | list[Any]
    questions: dict[str, Any]
    assets: Any = None


class Engine:
    DESCRIPTION = "A zero-shot NLI model that runs locally. Its probabilities are uncalibrated."

    def __init__(self, model: str) -> None:
        self.model = model
        self._entailment: Entailment | None = None
        now_and_after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()  # one at a time: each already uses every core

    @property
    def is_loaded(self) -> bool:
        return self._entailment is not None

    def load(self) -> Entailment:
        """Download the model if need be, and load it. Raises `UnsupportedError` if that fails."""
        with self._lock:
            try:
                self._entailment = self._entailment or Entailment(self.model)
            except Exception as error:  # the hub, the tokenizer and safetensors share no base
                files = "config.json, tokenizer.json and model.safetensors"
                raise unavailable(self.model, error, files) from error
            return self._entailment

    def decide(self, body: bytes, abandoned: Signal, blend: "Blend | None") -> HttpResponse:
        """Stops early, with `TimeoutError`, once `abandoned` is set."""
        try:
            request = msgspec.json.decode(body, type=_Request)
            # Warnings are for whoever wrote the questions, and not for their server.
            questions = QuestionSet.from_wire(request.questions, warn=False)
        except (msgspec.DecodeError, InvalidQuestionsError) as error:
            return _error_reply(422, "invalid_request", str(error))
        if request.assets or any(
            question.kind in ("box", "tags") for question in questions.values()
        ):
            return _error_reply(400, "unsupported", "the local model takes no images and no boxes")
        statements = [hypotheses(question) for question in questions.values()]
        if sum(map(len, statements)) > _MAX_HYPOTHESES:
            problem = f"the local model takes {_MAX_HYPOTHESES} options and levels in all"
            return _error_reply(400, "invalid_request", problem)
        text = text_of(request.state)
        with self._lock:
            model = self.load()
            asked = list(questions.values())
            shortlists = blend.shortlists(text, asked) if blend else [None] * len(asked)
            statements = [
                each if shortlist is None else [each[place] for place in shortlist.places]
                for each, shortlist in zip(statements, shortlists, strict=True)
            ]
            try:
                sequences = [model.tokenize(text, each) for each in statements]
            except TooLong as error:
                return _error_reply(400, "max_tokens_exceeded", str(error))
            log_odds = [_log_odds(model, each, abandoned) for each in sequences]
        probabilities = [
            softmax(each if shortlist is None else shortlist.logits(each)).tolist()
            for each, shortlist in zip(log_odds, shortlists, strict=True)
        ]
        answers = wire_answers(questions, probabilities)
        tokens = sum(len(sequence) for each in sequences for sequence in each)
        usage = {"input_tokens": tokens, "output_tokens": 0}
        return _reply(200, {"model": self.model, "answers": answers, "usage": usage})


def _log_odds(model: Entailment, sequences: list[list[int]], abandoned: Signal) -> Array:
    step, parts = max(1, _TOKENS_PER_STEP // len(sequences[0])), []
    for start in range(0, len(sequences), step):
        if abandoned.is_set:
            raise TimeoutError
        parts.append(model.log_odds(sequences[start : start + step]))
    return np.concatenate(parts)


engine_for = cache(Engine)  # the weights take hundreds of megabytes, so providers share them


@cache
def load_blend() -> "Blend":
    """Download the sentence encoder if need be, and load it. Raises `UnsupportedError`."""
    try:
        from minos_local._similarity.blend import Blend
        from minos_local._similarity.encoder import encoder_for
    except ImportError as error:
        problem = f"the blend needs onnxruntime, which cannot be imported on this Python: {error}"
        raise UnsupportedError(problem, code="model_unavailable") from error
    try:
        return Blend(encoder_for(DEFAULT_ENCODER))
    except UnsupportedError as error:
        problem = f"{error.message} To answer without it, set blend to false."
        raise UnsupportedError(problem, code=error.code) from error.__cause__


def _reply(status: int, data: object) -> HttpResponse:
    return HttpResponse(status, {"content-type": "application/json"}, msgspec.json.encode(data))


def _error_reply(status: int, code: str, message: str) -> HttpResponse:
    return _reply(status, {"detail": {"error_type": code, "message": message}})
