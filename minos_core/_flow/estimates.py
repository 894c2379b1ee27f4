"""What a request will cost, estimated from its size and from what others have cost."""

import math
from collections.abc import Hashable

from minos_core._content.plain import encode
from minos_core._flow.request import AnyRequest, DecisionRequest, state_json
from minos_core._questions.question_set import QuestionSet

# A rough fit to recorded calls.
TOKENS_PER_REQUEST, BYTES_PER_TOKEN, TOKENS_PER_IMAGE = 240, 3, 900
_BYTES_PER_TOKEN_OF_PROSE = 4


class Size:
    """A request's estimated tokens: all of them, and those that vary from row to row."""

    __slots__ = ("tokens", "varying")

    def __init__(self, request: AnyRequest, max_depth: int) -> None:
        if isinstance(request, DecisionRequest):
            fixed = question_tokens(request.questions)[0]
            self.varying = state_bytes(request, max_depth) / BYTES_PER_TOKEN
            self.varying += TOKENS_PER_IMAGE * len(request.images)
        else:
            body = dict(request.body or {})
            images = body.pop("assets", None)
            fixed, self.varying = 0.0, len(encode(body)) / BYTES_PER_TOKEN
            self.varying += TOKENS_PER_IMAGE * (len(images) if isinstance(images, dict) else 0)
        self.tokens: float = TOKENS_PER_REQUEST + fixed + self.varying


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


class _ModelCosts:
    __slots__ = ("largest", "max_cost_per_token", "smallest")

    def __init__(self, size: Size, cost: float) -> None:
        self.max_cost_per_token = cost / size.tokens
        # The smallest and largest requests seen, each as (varying tokens, cost).
        self.smallest = self.largest = size.varying, cost


class CostHistory:
    """What each model has charged for requests of each size."""

    def __init__(self) -> None:
        self._by_model: dict[Hashable, _ModelCosts] = {}

    def add(self, model: Hashable, size: Size, cost: float) -> None:
        costs = self._by_model.get(model)
        if costs is None:
            self._by_model[model] = _ModelCosts(size, cost)
            return
        if cost / size.tokens > costs.max_cost_per_token:
            costs.max_cost_per_token = cost / size.tokens
        if size.varying < costs.smallest[0]:
            costs.smallest = size.varying, cost
        elif size.varying > costs.largest[0]:
            costs.largest = size.varying, cost

    def most_for(self, model: Hashable, size: Size) -> float | None:
        """The most that a request of `size` is likely to cost. None if the model is new."""
        costs = self._by_model.get(model)
        if costs is None:
            return None
        likely = costs.max_cost_per_token * size.tokens
        # Outside the sizes seen, the fixed part of the cost is unknown. Assume the worst: none of
        # it is fixed for a larger request, and all of it is for a smaller one.
        if size.varying > costs.largest[0]:
            return max(likely, costs.largest[1] * size.varying / costs.largest[0])
        return max(likely, costs.smallest[1])
