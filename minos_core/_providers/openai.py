"""OpenAI's Decisions API."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from minos_core._answers.checking import BadAnswer, Unit, WireAnswer
from minos_core._answers.response import Outcome
from minos_core._content.image import Image, as_data_url
from minos_core._content.plain import encode
from minos_core._flow.effects import HttpResponse
from minos_core._providers.capabilities import Capabilities
from minos_core._providers.http import Profile
from minos_core._providers.replies import Envelope, decode_or_none, json_body, read_each
from minos_core._providers.system_one import state_as_string
from minos_core._providers.whole_set import WholeSetProvider
from minos_core._questions.content import as_text
from minos_core._questions.question import Question
from minos_core._questions.question_set import QuestionSet


class _Named(Struct, gc=False):
    name: str | None = None


class _OptionProbability(Struct, gc=False):
    value: str | int
    probability: Unit


class _Answer(Struct, gc=False):
    type: str
    probability: Unit | None = None
    choice: str | None = None
    score: float | None = None
    confidence: Unit | None = None
    probabilities: list[_OptionProbability] | None = None


_decode_answer = msgspec.json.Decoder(_Answer).decode
_REPEATED = Raw(b"null")  # marks a question that was answered more than once


class OpenAI(WholeSetProvider):
    """OpenAI's Decisions API.

    It takes the arguments of `SystemOne`. Those that are not given come from the environment:
    `OPENAI_API_KEY` and `OPENAI_BASE_URL`. It also reads `OPENAI_ORG_ID` and `OPENAI_PROJECT_ID`.

    Raises:
        ValueError: There is no key, or a setting is wrong.
    """

    _profile = Profile(
        name="openai",
        base_url="https://api.openai.com/v1",
        path="/decisions",
        listing_path="/models",
        model="gpt-6-luna",
        key_variable="OPENAI_API_KEY",
        url_variable="OPENAI_BASE_URL",
        header_variables={
            "OpenAI-Organization": "OPENAI_ORG_ID",
            "OpenAI-Project": "OPENAI_PROJECT_ID",
        },
        capabilities=Capabilities(
            max_questions=200,  # the schema says 400, but the service was recorded at 200
            min_options=2,
            max_options=255,
            packs=True,
            max_levels=10,
            images=True,
            listing=False,
        ),
    )
    _state_field = "input"

    def _encode_questions(self, questions: QuestionSet) -> bytes:
        return encode([_question(name, question) for name, question in questions.items()])

    def _encode_state(self, state: bytes, images: tuple[Image, ...], questions: bytes) -> bytes:
        text = state_as_string(state)
        if not images:
            return bytes(text)
        pictures = ({"type": "input_image", "image_url": as_data_url(i)} for i in images)
        parts = [{"type": "input_text", "text": text}, *pictures]
        return encode([{"role": "user", "content": parts}])

    def _read(self, questions: QuestionSet, reply: HttpResponse) -> Outcome | None:
        envelope = decode_or_none(json_body(reply), Envelope)
        answers = None if envelope is None else decode_or_none(envelope.answers, list[Raw])
        if envelope is None or answers is None:
            return None
        parts: dict[str, Raw] = {}
        for part in answers:
            name = (decode_or_none(part, _Named) or _Named()).name
            if name is not None:
                parts[name] = _REPEATED if name in parts else part
        origin = envelope.origin(self.metadata.provider, reply)
        return read_each(questions, parts, _to_system_one, origin, reply)


def _question(name: str, question: Question[Any]) -> dict[str, Any]:
    kind, options = question.kind, question._options
    instructions = as_text(question._wire.get("instructions"))
    if kind == "noul":
        sides = question._wire.get("criteria", {})
        lines = [
            f"{label}: {as_text(sides[side])}"
            for side, label in (("true", "Yes"), ("false", "No"))
            if sides.get(side) is not None
        ]
        instructions = "\n".join(filter(None, [instructions, *lines]))
        return {"type": "predicate", "name": name, "instructions": instructions}
    wire: dict[str, Any] = {"type": kind, "name": name, "instructions": instructions}
    if options.keys:  # a box has none, if capabilities= lets one through
        field, label = ("choices", "value") if kind == "choice" else ("levels", "label")
        wire[field] = [
            {label: key} if text is None else {label: key, "description": as_text(text)}
            for key, text in zip(options.keys, options.descriptions, strict=True)
        ]
    return wire


def _to_system_one(part: Raw) -> WireAnswer:
    if part is _REPEATED:
        raise BadAnswer("it was answered more than once")
    answer = _decode_answer(part)
    return WireAnswer(
        type="noul" if answer.type == "predicate" else answer.type,
        noul=answer.probability,
        choice=answer.choice,
        score=answer.score,
        confidence=answer.confidence,
        probabilities={str(entry.value): entry.probability for entry in answer.probabilities or ()},
    )
