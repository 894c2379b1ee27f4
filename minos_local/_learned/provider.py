"""The provider."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from minos_core import (
    Capabilities,
    Choice,
    DecisionError,
    DecisionRequest,
    DecisionResponse,
    Failure,
    Flow,
    Metadata,
    Model,
    Outcome,
    Provider,
    Question,
    QuestionSet,
    Runtime,
    Score,
    UnsupportedError,
    ValidationError,
)
from minos_core.authoring import ServiceRequest, finished
from minos_core.internal import needs_extra
from minos_local._learned.gathering import Gatherer
from minos_local._states import text_of


class Learned(Provider):
    """Answers the questions that it was taught by `learn`, from the folder `model`.

    `thresholds` has, for each question that got one, the certainty to give `Escalate`. Any other
    question, or one that was changed, is `Unsupported`. A text that is longer than the encoder
    reads is a `ValidationError`, and so is one in a script that it cannot read.
    Raises `ValueError` if the folder holds no model, or files from two.
    """

    capabilities = Capabilities(max_state_tokens=512, packs=False)

    def __init__(self, model: str | os.PathLike[str]) -> None:
        with needs_extra("learn"):
            from minos_local._learned import folder
            from minos_local._similarity import encoder
        self._model, self._digest = folder.load(Path(model).expanduser())
        self._encoder: encoder.Encoder | None = None
        self._gatherer = Gatherer(self._decide)
        self._last_asked: tuple[QuestionSet, dict[str, Any]] | None = None
        self.metadata = Metadata("learned", None, Path(model).absolute().name)
        heads = self._model.about.heads
        self.thresholds: Mapping[str, float] = {
            n: h.threshold for n, h in heads.items() if h.threshold
        }

    @property
    def identity(self) -> bytes:
        return b"learned" + self._digest

    def load(self) -> Any:
        """Download and load the encoder now. Raises `UnsupportedError` if that fails."""
        if self._encoder is None:
            from minos_local._similarity.encoder import encoder_for

            about = self._model.about
            found = encoder_for(about.encoder, about.encoder_settings)
            if not found.gives_probe(self._model.arrays["probe"]):
                problem = f"the encoder {about.encoder!r} has changed, so learn again"
                raise UnsupportedError(problem, code="model_unavailable")
            self._encoder = found
        return self._encoder

    def evaluate(self, request: DecisionRequest, runtime: Runtime) -> Flow[Outcome]:
        state = runtime.state_json(request)
        if not isinstance(state, bytes):
            return state
        if request.images:
            return UnsupportedError(failures=[Failure("MIN206", None, "it takes no images")])
        questions = request.questions
        distributions = yield from self._ask(questions, msgspec.json.decode(state))
        answers = {
            name: _answer(question, distributions[name]) for name, question in questions.items()
        }
        return DecisionResponse(questions, answers, provider="learned", model=self.metadata.model)

    def evaluate_raw(
        self, request: ServiceRequest, runtime: Runtime
    ) -> Flow[dict[str, Any] | DecisionError]:
        questions = QuestionSet.from_wire(request.body["questions"], warn=False)
        distributions = yield from self._ask(questions, request.body["state"])
        answers = {
            name: _on_the_wire(question, distributions[name])
            for name, question in questions.items()
        }
        usage = {"input_tokens": 0, "output_tokens": 0}
        return {"model": self.metadata.model, "answers": answers, "usage": usage}

    def list_models(
        self, request: ServiceRequest, runtime: Runtime
    ) -> Flow[list[Model] | DecisionError]:
        taught = ", ".join(self._model.about.heads)
        return finished([Model(self.metadata.model or "", f"Learned from labels for: {taught}")])

    def _wire_of(self, questions: QuestionSet) -> dict[str, Any]:
        """A batch asks the same set for every row, and copying it is slow."""
        if (last := self._last_asked) is None or last[0] is not questions:
            last = self._last_asked = questions, questions.to_wire()
        return last[1]

    def _ask(self, questions: QuestionSet, state: object) -> Flow[dict[str, dict[str, float]]]:
        heads = self._model.about.heads
        failures = [
            Failure(
                "untaught",
                name,
                "it has changed since the model learned it"
                if name in heads
                else f"the model knows only {', '.join(heads)}",
            )
            for name, wire in self._wire_of(questions).items()
            if name not in heads or heads[name].question != wire
        ]
        if failures:
            raise UnsupportedError(failures=failures)
        columns = self._model.about.columns
        required = set(self._model.about.required_columns)
        if not (
            required <= state.keys() <= set(columns or ())
            if isinstance(state, dict)
            else columns is None
        ):
            taught = "one text" if columns is None else f"objects of {', '.join(columns)}"
            problem = f"the learned model was taught on {taught}, so send it the same columns"
            raise UnsupportedError(problem, code="model_unavailable")
        distributions: dict[str, dict[str, float]] = yield from self._gatherer.do(text_of(state))
        return distributions

    def _decide(self, texts: list[str]) -> list[Any]:
        """For each text, every question's distribution, or an error."""
        encoder, model = self.load(), self._model
        results: list[Any] = [_tokens_or_error(encoder, text) for text in texts]
        usable = [place for place, each in enumerate(results) if isinstance(each, list)]
        if not usable:
            return results
        vectors = encoder.embed([results[place] for place in usable])
        must_be_unsure, heads = model.is_unfamiliar(vectors), model.about.heads
        chances = {n: model.probabilities(n, vectors, must_be_unsure).tolist() for n in heads}
        for row, place in enumerate(usable):
            results[place] = {
                name: dict(zip(head.classes, chances[name][row], strict=True))
                for name, head in heads.items()
            }
        return results


def _tokens_or_error(encoder: Any, text: str) -> object:
    if (ids := encoder.tokenize(text)) is None:
        problem = f"the text is longer than the {encoder.max_tokens} tokens that the encoder reads"
        return ValidationError(problem, code="max_tokens_exceeded")
    if not encoder.can_read(text):
        return ValidationError("the encoder cannot read the text's script", code="unreadable")
    return ids


def _answer(question: Question[Any], distribution: dict[str, float]) -> Any:
    """Its confidence is the calibrated probability of its pick."""
    if question.kind == "noul":
        return distribution["true"]
    shares: Any = {
        option: distribution[key]
        for option, key in zip(question.options, question.criteria, strict=True)
    }
    pick = max(shares, key=shares.get)
    if question.kind == "choice":
        return Choice(pick, shares[pick], shares)
    return Score(pick, shares[pick], shares, _expected(distribution))


def _on_the_wire(question: Question[Any], distribution: dict[str, float]) -> dict[str, Any]:
    if question.kind == "noul":
        return {"type": "noul", "noul": distribution["true"]}
    pick = max(distribution, key=distribution.__getitem__)
    answer = {
        "type": question.kind,
        "confidence": distribution[pick],
        "probabilities": distribution,
    }
    if question.kind == "choice":
        return answer | {"choice": pick}
    return answer | {"score": _expected(distribution), "legend": question.criteria}


def _expected(distribution: dict[str, float]) -> float:
    return min(
        sum(int(level) * share for level, share in distribution.items()), len(distribution) - 1.0
    )
