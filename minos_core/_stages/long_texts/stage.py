"""The stage, and how it cuts a text."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import structs

from minos_core._answers.response import DecisionResponse, Outcome
from minos_core._chain.inner import Inner
from minos_core._chain.traits import Traits
from minos_core._errors import DecisionError, ValidationError
from minos_core._flow.effects import Flow
from minos_core._flow.estimates import BYTES_PER_TOKEN, is_past_token_limits, question_tokens
from minos_core._flow.faults import NOT_PACKED
from minos_core._flow.merging import merge_outcomes
from minos_core._flow.probe import ask_parts
from minos_core._flow.request import DecisionRequest
from minos_core._providers.capabilities import capabilities_of
from minos_core._providers.failures import is_too_large
from minos_core._stages.long_texts.combining import deciding_part, mean_of
from minos_core._support.extras import needs_extra
from minos_core._support.settings import Frozen, whole

MAX_PARTS = 1000
_PARTS_AT_ONCE = 8
_LOCAL_WORDS = 50  # the local model misses a sentence in the middle of 300
_OVERLAP = 0.1
_MOST_BYTES_IN_A_WORD = 12  # so that a text without spaces is cut too
_SMALLEST_PART = 64  # bytes; if less than this fits, the text is not what is too long
Span = tuple[int, int]


class _Size(NamedTuple):
    most: int
    count: Callable[[str], int]


class SplitLong(Frozen, fixed="mode words identity"):
    """A stage that asks about a long text in parts, and combines the answers.

    It cuts at paragraphs or sentences, with a small overlap, and halves a part that the provider
    finds too large. Of a state with several texts it cuts the longest, and sends the others with
    each part. If a part fails, or there would be more than 1,000, the call fails. Give it in
    `routing=`. It needs the `long` extra.

    Args:
        mode: `any` takes a noul's or a tag's highest probability, a score's highest part and a
            choice's surest part; `Source.part` says which that was. `mean` averages the
            probabilities, weighted by length.
        words: The most words in a part. By default a part is as large as the provider takes, or 50
            words for the local model.

    Raises:
        ValueError: A setting is wrong.
    """

    traits = Traits(scope="call", splits=True)
    needs_guard = False

    def __init__(self, mode: Literal["any", "mean"], words: int | None = None) -> None:
        if mode not in ("any", "mean"):
            raise ValueError(f"mode must be 'any' or 'mean', not {mode!r}")
        with needs_extra("long"):
            from semchunk.semchunk import chunk
        self._chunk: Any = chunk
        self.mode, self.words = mode, None if words is None else whole("words", words)
        self.identity = f"split {mode} {words}".encode()

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        text = _Text(request, inner)
        if not text.whole or any(each.kind == "box" for each in request.questions.values()):
            return (yield from inner(request))
        size, failures = self._size(text, request, inner), []
        if size is None or size.count(text.whole) <= size.most:
            outcome = yield from inner(request)
            if not _is_too_large(outcome) or not (size := _half_of(text.whole)):
                return outcome
            failures.append(outcome)
        if request.call.is_trial:
            return ValidationError("parts are not packed", code=NOT_PACKED)
        request = request.with_call(depth=1, min_depth=1)
        answered = yield from self._ask_in_parts(text, size, failures, request, inner)
        parts = [*answered.values(), *failures]
        if errors := [each for each in answered.values() if isinstance(each, DecisionError)]:
            error = merge_outcomes(request.questions, parts, failure=errors[0])
            assert isinstance(error, DecisionError)
            error.answers = {}  # an answer about some of the text is no answer
            return error
        return merge_outcomes(request.questions, [*parts, self._combine(request, answered)])

    def _size(self, text: "_Text", request: DecisionRequest, inner: Inner) -> _Size | None:
        """The size of a part, or None to try the whole text."""
        if words := self.words or (_LOCAL_WORDS if inner.metadata.provider == "local" else None):
            return _Size(words, _words)
        limits, depth = capabilities_of(inner.provider), inner.runtime.limits.max_depth
        if not limits or not is_past_token_limits(
            request, depth, limits.max_tokens, limits.max_state_tokens
        ):
            return None
        total, longest = question_tokens(request.questions)
        tokens = min(
            (limits.max_tokens or math.inf) - total, (limits.max_state_tokens or math.inf) - longest
        )
        room = int(tokens * BYTES_PER_TOKEN) - text.other_bytes
        return _Size(room, _bytes) if room >= _SMALLEST_PART else None

    def _ask_in_parts(
        self,
        text: "_Text",
        size: _Size,
        failures: list[Outcome],
        request: DecisionRequest,
        inner: Inner,
    ) -> Flow[dict[Span, Outcome]]:
        """Each part's outcome. Those that were too large, and were halved, go in `failures`."""
        answered: dict[Span, Outcome] = {}
        if size.count(text.whole) > size.most * MAX_PARTS:  # so that it is refused without cutting
            return {(0, 0): _too_many_parts()}
        spans = self._cut(text.whole, 0, size)
        while spans:
            if len(answered) + len(spans) > MAX_PARTS:
                return answered | {(0, 0): _too_many_parts()}
            outcomes = yield from ask_parts(
                lambda span: inner(request.replace(state=text.state_with(span))),
                spans,
                _PARTS_AT_ONCE,
            )
            halves: list[Span] = []
            for (start, end), outcome in zip(spans, outcomes, strict=True):
                if _is_too_large(outcome) and (half := _half_of(text.whole[start:end])):
                    failures.append(outcome)
                    halves += self._cut(text.whole[start:end], start, half)
                else:
                    answered[start, end] = outcome
            has_failed = any(isinstance(each, DecisionError) for each in answered.values())
            spans = [] if has_failed else halves
        return dict(sorted(answered.items()))

    def _cut(self, text: str, offset: int, size: _Size) -> list[Span]:
        _, spans = self._chunk(text, *size, memoize=False, offsets=True, overlap=_OVERLAP)
        return [(offset + start, offset + end) for start, end in spans]

    def _combine(self, request: DecisionRequest, answered: dict[Span, Any]) -> DecisionResponse:
        spans, responses = list(answered), list(answered.values())
        answers, sources = {}, {}
        for name, question in request.questions.items():
            given = [response[name] for response in responses]
            if self.mode == "any":
                place = deciding_part(given)
                answers[name] = given[place]
                sources[name] = structs.replace(responses[place].sources[name], part=spans[place])
            else:
                answers[name] = mean_of(question, given, [end - start for start, end in spans])
                each_parts = (response.sources[name] for response in responses)
                sources[name] = max(each_parts, key=lambda source: source.reason != "first")
        # It is marked as cached so that it adds no usage to that of the parts.
        return DecisionResponse(request.questions, answers, is_cached=True).replace(sources=sources)


class _Text:
    """The longest text of a state. `whole` is empty if it has none."""

    def __init__(self, request: DecisionRequest, inner: Inner) -> None:
        self._state: Any = request.state
        self.whole, self.other_bytes = "", 0
        if isinstance(self._state, str):
            self.whole = self._state if self._state.strip() else ""
        elif isinstance(encoded := inner.runtime.state_json(request), bytes):
            self._state = state = msgspec.json.decode(encoded)
            cells = state if isinstance(state, dict) else dict(enumerate(state))
            texts = {k: cell for k, cell in cells.items() if isinstance(cell, str) and cell.strip()}
            if texts:
                self._key = max(texts, key=lambda key: len(texts[key]))
                self.whole = texts[self._key]
                self.other_bytes = len(msgspec.json.encode(self.state_with((0, 0))))

    def state_with(self, span: Span) -> object:
        part = self.whole[span[0] : span[1]]
        if isinstance(self._state, str):
            return part
        state = self._state.copy()
        state[self._key] = part
        return state


def _bytes(text: str) -> int:
    return len(text.encode(errors="replace"))


def _words(text: str) -> int:
    return max(len(text.split()), _bytes(text) // _MOST_BYTES_IN_A_WORD)


def _half_of(text: str) -> _Size | None:
    """A little over half, to allow for the overlap and for cutting at a sentence's end."""
    most = int(_bytes(text) * 0.6)
    return _Size(most, _bytes) if most >= _SMALLEST_PART else None


def _is_too_large(outcome: Outcome) -> bool:
    return isinstance(outcome, DecisionError) and is_too_large(outcome)


def _too_many_parts() -> ValidationError:
    return ValidationError(f"the text has more than {MAX_PARTS:,} parts", code="too_many_parts")
