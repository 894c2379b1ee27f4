"""Decisions as the table that `evaluate_file` writes."""

from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from minos_core.authoring import Decision
from minos_data._tables.table import Table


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
        self._read, self._names, self._of_shadow = read, list(dict.fromkeys(names)), of_shadow
        added = [name + end for name in self._names for end in ("", "_certainty", "_label")]
        first = ["tenant", "id"] if has_tenants else ["id"]
        self.header = self.keys = [*first, "time", "state", *added, "error"]
        self.row_count, self._has_tenants = count, has_tenants
        if twice := [key for key in self.keys if self.keys.count(key) > 1]:
            raise ValueError(
                f"two columns would be called {twice[0]!r}; read the records from Python"
            )

    def rows(self) -> Iterator[tuple[int, dict[str, Any]]]:
        for number, decision in enumerate(self._read(), 1):
            result = (self._of_shadow and decision.shadow) or decision
            when = datetime.fromtimestamp(decision.time, UTC).isoformat(timespec="milliseconds")
            cells: list[Any] = [decision.tenant] if self._has_tenants else []
            cells += decision.id, when, decision.state
            for name in self._names:
                answer = result.answers.get(name, {})
                cells += answer.get("value"), answer.get("certainty"), _label(decision, name)
            yield number, dict(zip(self.keys, [*cells, result.error], strict=True))


def _label(decision: Decision, name: str) -> Any:
    """The label to export. A level is written as text, since an index could be misread as one."""
    label = decision.labels.get(name)
    if type(label) is int and decision.questions[name]["type"] == "score":
        text = decision.questions[name]["criteria"][str(label)]
        return text if isinstance(text, str) else label
    return label
