"""How a job tells of its progress."""

from collections.abc import Sequence

from minos_core import Outcome
from minos_data._jobs.selection import Selection


class Progress:
    """Subclass this to follow a job. An exception from any of these methods ends the job."""

    def note(self, text: str) -> None:
        """Something about the input that its owner should know, before the first request."""

    def start(self, rows: int, of: int) -> None:
        """The input is sound. `rows` will be asked about, `of` all that it has."""

    def depth_chosen(self, depth: int, agreement: float | None) -> None:
        """What `pack="auto"` chose. A `depth` of 1 is no packing.

        `agreement` is the share of the sample's answers that packing left unchanged, or None if
        there were too few rows to check.
        """

    def advance(self, outcome: Outcome) -> None:
        """One more row has its answers or its error. Rows come in order."""


def begin(progress: Progress, selection: Selection, rows: int, notes: Sequence[str] = ()) -> None:
    for note in (*selection.table.notes, *notes, selection.announcement()):
        progress.note(note)
    progress.start(rows, selection.table.row_count)
