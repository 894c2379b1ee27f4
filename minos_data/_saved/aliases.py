"""Notices that an alias, such as `jev-latest`, has moved to another model."""

import re
from collections.abc import Mapping

from minos_core import DecisionResponse, Metadata, Source, ValidationError
from minos_core.internal import sources_of

MODEL_CHANGED = "model_changed"
_MOVING = re.compile("latest|preview", re.IGNORECASE)


def is_alias_for(asked: str | None, one: str, other: str) -> bool:
    """Whether two models that answered to `asked` are its versions, and not a router's picks."""
    if asked is None:
        return _family(one) == _family(other)
    name = asked.rpartition("/")[2].lower()
    return bool(_MOVING.search(name)) or (name in one.lower() and name in other.lower())


def _family(model: str) -> str:
    return re.split(r"[^a-z]", model.rpartition("/")[2].lower())[0]


class ModelWatch:
    """Sees each row's response, and raises before two models would share a column.

    `asked_for` has the model that was asked for, by the provider and the model that answered.
    """

    def __init__(
        self,
        first: Metadata,
        asked_for: Mapping[tuple[str, str | None], str | None],
        models: dict[tuple[str, str | None], str],
    ) -> None:
        self._first, self._asked_for = first, asked_for
        self._last_sources: tuple[Source, ...] = ()
        self._models = models  # by provider, and what was asked for
        self._paid_for: set[str | None] = set()

    def note(self, response: DecisionResponse) -> None:
        if not response.is_cached:
            self._paid_for.add(response.model)
        if (sources := sources_of(response)) != self._last_sources:
            self._last_sources = sources
            for source in sources:
                self._compare(source)

    @property
    def is_unconfirmed(self) -> bool:
        """Whether the first provider's answers were all saved ones, under a name that can move."""
        model = self._models.get((self._first.provider, self._first.model))
        return model not in (None, self._first.model) and model not in self._paid_for

    def _compare(self, source: Source) -> None:
        key = source.provider, source.model
        is_first = source.reason in ("first", "not_escalated")
        if source.model is None or not (is_first or key in self._asked_for):
            return
        asked = self._asked_for.get(key, self._first.model)
        known = self._models.setdefault((source.provider, asked), source.model)
        if known != source.model and is_alias_for(asked, known, source.model):
            old, new = known, source.model
            if old in self._paid_for and new not in self._paid_for:
                old, new = new, old
            raise ValidationError(
                f"{asked or 'the default model'} has answered as both {old} and {new}, and one "
                f"column would mix them. To keep the answers of {old}, give model={old}. To ask "
                "again, give fresh=True. To accept the mix and name each row's model, give "
                "details=True",
                code=MODEL_CHANGED,
            )
