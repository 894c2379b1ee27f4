"""What a flow knows of its surroundings: the provider's description, and the settings."""

from collections.abc import Callable

from msgspec import Struct, field

from minos_core._errors import ValidationError
from minos_core._flow.clock import Clock
from minos_core._flow.request import DecisionRequest, state_json
from minos_core._support.settings import Limits


class Metadata(Struct, frozen=True):
    """A provider's description, for logs, spans and stages.

    Attributes:
        provider: The provider's name.
        endpoint: The URL that decisions go to, or None.
        model: The default model, or None.
    """

    provider: str = "unknown"
    endpoint: str | None = None
    model: str | None = None


class Runtime(Struct, frozen=True):
    """The settings of the pipeline that a provider is called from.

    Attributes:
        timeout: Seconds for one attempt.
        limits: Bounds on replies, states and connections.
        clock: The source of time.
        random: Returns a random number from 0 to 1.
    """

    timeout: float
    limits: Limits
    clock: Clock
    random: Callable[[], float]
    # The highest cost of a token that each model has reported. A client's views share it.
    _rates: dict[object, float] = field(default_factory=dict)

    def state_json(self, request: DecisionRequest) -> bytes | ValidationError:
        """The state as JSON (a string, an object or an array), or the error to return for it."""
        return state_json(request, self.limits.max_depth)
