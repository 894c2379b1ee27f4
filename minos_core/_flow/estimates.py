"""How many tokens a request has, as far as its size can tell."""

import math

from minos_core._content.plain import encode
from minos_core._flow.request import AnyRequest, DecisionRequest, state_json
from minos_core._questions.question_set import QuestionSet

# A rough fit to recorded calls.
TOKENS_PER_REQUEST, BYTES_PER_TOKEN, TOKENS_PER_IMAGE = 240, 3, 900
_BYTES_PER_TOKEN_OF_PROSE = 4
# No token is shorter than a byte. These bound what a provider adds to the request's own.
_MOST_PER_REQUEST, _MOST_PER_IMAGE = 1000, 5000


class Size:
    """A request's input tokens, from its bytes: a `likely` count, and the `most` there can be."""

    __slots__ = ("likely", "most")

    def __init__(self, request: AnyRequest, max_depth: int) -> None:
        if isinstance(request, DecisionRequest):
            size = question_tokens(request.questions)[0] * BYTES_PER_TOKEN
            size, images = size + state_bytes(request, max_depth), len(request.images)
        else:
            body = dict(request.body or {})
            assets = body.pop("assets", None)
            size, images = len(encode(body)), len(assets) if isinstance(assets, dict) else 0
        self.likely: float = TOKENS_PER_REQUEST + size / BYTES_PER_TOKEN + TOKENS_PER_IMAGE * images
        self.most: float = _MOST_PER_REQUEST + size + _MOST_PER_IMAGE * images


def question_tokens(questions: QuestionSet) -> tuple[float, float]:
    """The estimated tokens of all the questions, and of the longest."""
    found: tuple[float, float] | None = questions._memo.get("tokens")
    if found is None:
        sizes = [
            len(encode({name: each._wire})) / BYTES_PER_TOKEN for name, each in questions._pairs
        ]
        found = questions._memo["tokens"] = sum(sizes), max(sizes)
    return found


def is_past_token_limits(
    request: DecisionRequest, max_depth: int, max_tokens: int | None, max_state_tokens: int | None
) -> bool:
    """Whether the request seems too long even if it is prose, which needs the fewest tokens."""
    state = state_bytes(request, max_depth) / BYTES_PER_TOKEN
    total, longest = question_tokens(request.questions)
    as_prose = BYTES_PER_TOKEN / _BYTES_PER_TOKEN_OF_PROSE
    is_past_total = (state + total) * as_prose > (max_tokens or math.inf)
    return is_past_total or (state + longest) * as_prose > (max_state_tokens or math.inf)


def state_bytes(request: DecisionRequest, max_depth: int) -> int:
    if type(request.state) is str and request.state.isascii():
        return len(request.state) + 2  # near enough, and it spares encoding the text again
    state = state_json(request, max_depth)
    return len(state) if isinstance(state, bytes) else 1
