"""The stage, and its file. docs/formats.md states the format."""

from collections.abc import Mapping
from hashlib import sha256
from typing import Annotated, Any, Self

import msgspec
from msgspec import Meta, Struct

from minos_core._answers.response import Outcome, Source
from minos_core._chain.inner import Inner
from minos_core._chain.traits import Traits
from minos_core._errors import DecisionError, ValidationError
from minos_core._flow.effects import Flow
from minos_core._flow.faults import CALIBRATION_OUTDATED
from minos_core._flow.request import DecisionRequest
from minos_core._providers.base import Provider
from minos_core._questions.question_set import QuestionSet
from minos_core._stages.calibration.correction import Correction

FORMAT_VERSION = 1


class _File(Struct, kw_only=True, forbid_unknown_fields=True):
    version: int
    provider: str
    model: str | None
    variant: str | None = None
    depth: Annotated[int, Meta(ge=1)]
    questions: dict[str, Correction]


def variant_of(provider: Provider) -> str | None:
    """Tells apart the models in this process that share a name, such as two that were learned."""
    is_local = provider.metadata.provider in ("local", "learned")
    return sha256(provider.identity).hexdigest()[:16] if is_local else None


class Calibration:
    """A stage that corrects a model's answers. `minos_data.calibrate` or `from_dict` gives one.

    Give it to `standard_stages` as `calibration=`. A corrected answer's `certainty` is the
    probability of its value. Other questions, and other routes' answers, pass unchanged. A call
    fails with the `code` `calibration_outdated` if a question's wording has changed, if it is
    packed more deeply than the labelled rows were, or if another model answers it.
    """

    needs_guard = False

    def __init__(self, file: _File, passes_other_wordings: bool = False) -> None:
        self._file, self._passes_other_wordings = file, passes_other_wordings
        self.traits = Traits(scope="call", max_depth=file.depth)
        self.identity = sha256(msgspec.json.encode(file)).digest()
        self._memo_key = f"calibration {self.identity.hex()} {passes_other_wordings}"

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Read what `to_dict` gave. Raises `ValueError` if it is damaged, or of a newer format."""
        version = data.get("version") if isinstance(data, Mapping) else None
        if version not in (FORMAT_VERSION, None):
            raise ValueError(f"the calibration has format {version!r:.20}, which this Minos lacks")
        try:
            return cls(msgspec.convert(data, _File))
        except msgspec.ValidationError as error:
            raise ValueError(f"the calibration is damaged: {error}") from None

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data with no texts. Each of its `questions` has `thresholds` and `figures`."""
        data: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self._file))
        return data

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        questions, file = request.questions, self._file
        corrections = corrections_for(self, questions)
        if isinstance(corrections, DecisionError):
            return corrections
        if not corrections or inner.metadata.provider == "fake" != file.provider:
            return (yield from inner(request))
        if inner.metadata.provider != file.provider or variant_of(inner.provider) != file.variant:
            return _outdated(f"it was made for {file.model} at {file.provider}, as that was set up")
        if request.call.depth > file.depth:
            return _too_deep(request.call.depth, file.depth)
        outcome = yield from inner(request)
        if isinstance(outcome, DecisionError):
            outcome.answers = {n: a for n, a in outcome.answers.items() if n not in corrections}
            return outcome
        answers, sources = {}, outcome.sources
        for name, correction in corrections.items():
            if (source := sources[name]).reason in ("fallback", "escalated"):
                continue
            if source.model != file.model:
                return _outdated(f"it was made for {file.model}, but {source.model} answered")
            if source.depth > file.depth:
                return _too_deep(source.depth, file.depth)
            answers[name] = correction.apply(questions[name], outcome[name])
        return outcome.replace(answers=answers)

    def __repr__(self) -> str:
        return f"Calibration({', '.join(self._file.questions)}, model={self._file.model!r})"


def corrections_for(
    calibration: Calibration, questions: QuestionSet
) -> dict[str, Correction] | DecisionError:
    """Those of the `questions`, as they are sent, that it has. An error if one was reworded."""
    if (found := questions._memo.get(calibration._memo_key)) is None:
        named = {n: each for n, each in calibration._file.questions.items() if n in questions}
        found = {name: each for name, each in named.items() if each.fits(questions[name])}
        if len(found) < len(named) and not calibration._passes_other_wordings:
            return _outdated(
                f"the wording of {', '.join(sorted(named.keys() - found))} has changed"
            )
        questions._memo[calibration._memo_key] = found
    corrections: dict[str, Correction] = found
    return corrections


def has_corrected(calibration: Calibration, source: Source) -> bool:
    return (source.provider, source.model) == (calibration._file.provider, calibration._file.model)


def for_any_questions(calibration: Calibration) -> Calibration:
    """For a gateway, whose callers may each give a name to a question of their own."""
    return Calibration(calibration._file, passes_other_wordings=True)


def _too_deep(depth: int, calibrated: int) -> ValidationError:
    return _outdated(f"it was made with {calibrated} in a request at most, and this is for {depth}")


def _outdated(cause: str) -> ValidationError:
    problem = f"the calibration does not apply: {cause}; calibrate again"
    return ValidationError(problem, code=CALIBRATION_OUTDATED)
