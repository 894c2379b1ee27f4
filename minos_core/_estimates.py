"""What a request will cost, estimated from its size and from what others have cost."""

from collections.abc import Hashable

from minos_core._content.plain import encode
from minos_core._request import AnyRequest, DecisionRequest, state_json

# A rough fit to recorded calls.
TOKENS_PER_REQUEST, BYTES_PER_TOKEN, TOKENS_PER_IMAGE = 240, 3, 900


class Size:
    """A request's estimated tokens: all of them, and those that vary from row to row."""

    __slots__ = ("tokens", "varying")

    def __init__(self, request: AnyRequest, max_depth: int) -> None:
        if isinstance(request, DecisionRequest):
            memo = request.questions._memo
            if "size" not in memo:
                memo["size"] = len(encode(request.questions._wire())) / BYTES_PER_TOKEN
            fixed = memo["size"]
            self.varying = state_bytes(request, max_depth) / BYTES_PER_TOKEN
            self.varying += TOKENS_PER_IMAGE * len(request.images)
        else:
            body = dict(request.body or {})
            images = body.pop("assets", None)
            fixed, self.varying = 0.0, len(encode(body)) / BYTES_PER_TOKEN
            self.varying += TOKENS_PER_IMAGE * (len(images) if isinstance(images, dict) else 0)
        self.tokens: float = TOKENS_PER_REQUEST + fixed + self.varying


def state_bytes(request: DecisionRequest, max_depth: int) -> int:
    if type(request.state) is str and request.state.isascii():
        return len(request.state) + 2  # near enough, and it spares encoding the text again
    state = state_json(request, max_depth)
    return len(state) if isinstance(state, bytes) else 1


class _ModelCosts:
    __slots__ = ("dearest_per_token", "largest", "smallest")

    def __init__(self, size: Size, cost: float) -> None:
        self.dearest_per_token = cost / size.tokens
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
        if cost / size.tokens > costs.dearest_per_token:
            costs.dearest_per_token = cost / size.tokens
        if size.varying < costs.smallest[0]:
            costs.smallest = size.varying, cost
        elif size.varying > costs.largest[0]:
            costs.largest = size.varying, cost

    def most_for(self, model: Hashable, size: Size) -> float | None:
        """The most that a request of `size` is likely to cost. None if the model is new."""
        costs = self._by_model.get(model)
        if costs is None:
            return None
        likely = costs.dearest_per_token * size.tokens
        # Beyond the sizes seen, nothing says how much of a cost is fixed, so take the worst.
        if size.varying > costs.largest[0]:
            return max(likely, costs.largest[1] * size.varying / costs.largest[0])
        return max(likely, costs.smallest[1])
