"""What a request will cost, guessed from its size and from what others have cost."""

from minos_core._content.plain import encode
from minos_core._providers.base import Runtime
from minos_core._request import DecisionRequest

# A rough fit to recorded calls.
_TOKENS_PER_CALL, _BYTES_PER_TOKEN, _TOKENS_PER_IMAGE = 240, 3, 900


class Size:
    """A request's guessed tokens: all of them, and those that vary from row to row."""

    __slots__ = ("tokens", "varying")

    def __init__(self, request: DecisionRequest, runtime: Runtime) -> None:
        state, memo = runtime.state_json(request), request.questions._memo
        if "size" not in memo:
            memo["size"] = len(encode(request.questions._wire()))
        self.varying = (len(state) if isinstance(state, bytes) else 1) / _BYTES_PER_TOKEN
        self.varying += _TOKENS_PER_IMAGE * len(request.images)
        self.tokens = round(_TOKENS_PER_CALL + memo["size"] / _BYTES_PER_TOKEN + self.varying)


class Costs:
    """What one model has charged."""

    def __init__(self, size: Size, cost: float) -> None:
        self.per_token = cost / size.tokens  # the highest so far
        self._smallest = self._largest = size.varying, cost

    def add(self, size: Size, cost: float) -> None:
        self.per_token = max(self.per_token, cost / size.tokens)
        self._smallest = min(self._smallest, (size.varying, cost))
        self._largest = max(self._largest, (size.varying, cost))

    def most_for(self, size: Size) -> float:
        """Beyond the sizes seen, nothing says how much of a cost is fixed, so take the worst."""
        likely = self.per_token * size.tokens
        if size.varying > self._largest[0]:
            return max(likely, self._largest[1] * size.varying / self._largest[0])
        return max(likely, self._smallest[1])
