"""Decisions as the table that `evaluate_file` writes."""

from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from itertools import chain
from typing import Any

from minos_core.authoring import Decision
from minos_data._jobs.columns import tags_cell
from minos_data._tables.table import Table

_MOST_NAMES_IN_FULL = 100


class RecordsTable(Table):
    def __init__(
        self,
        read: Callable[[], Iterable[Decision]],
        count: int,
        names: list[str],
        of_shadow: bool,
        has_tenants: bool,
    ) -> None:
        super().__init__("the records")
        self._read, self._of_shadow = read, of_shadow
        self._first = ["tenant", "id", "time", "state"][0 if has_tenants else 1 :]
        self._columns = _columns_for(names, {"tenant", *self._first, "error"})
        self.header = self.keys = [*self._first, *chain(*self._columns.values()), "error"]
        self.row_count = count

    def rows(self) -> Iterator[tuple[int, dict[str, Any]]]:
        # A gateway's callers may each use names of their own. A row then has only its own.
        blank = dict.fromkeys(self.keys if len(self._columns) <= _MOST_NAMES_IN_FULL else ())
        for number, decision in enumerate(self._read(), 1):
            result = (self._of_shadow and decision.shadow) or decision
            when = datetime.fromtimestamp(decision.time, UTC).isoformat(timespec="milliseconds")
            first = [decision.tenant, decision.id, when, decision.state][-len(self._first) :]
            row = blank | dict(zip(self._first, first, strict=True))
            for name in decision.questions:
                answer = result.answers.get(name, {})
                value, label = answer.get("value"), _label(decision, name)
                if decision.questions[name]["type"] == "tags":
                    value, label = (None if v is None else tags_cell(v) for v in (value, label))
                cells = value, answer.get("certainty"), label
                row.update(zip(self._columns[name], cells, strict=True))
            row["error"] = result.error
            yield number, row


def _columns_for(names: list[str], taken: set[str]) -> dict[str, list[str]]:
    columns: dict[str, list[str]] = {}
    for name in dict.fromkeys(names):
        own = [name + ending for ending in ("", "_certainty", "_label")]
        while not taken.isdisjoint(own):
            own = [f"question_{column}" for column in own]
        columns[name] = own
        taken.update(own)
    return columns


def _label(decision: Decision, name: str) -> Any:
    """The label to export. A level is written as text, since an index could be misread as one."""
    label = decision.labels.get(name)
    if type(label) is int and decision.questions[name]["type"] == "score":
        text = decision.questions[name]["criteria"][str(label)]
        return text if isinstance(text, str) else label
    return label
