"""How a job reports its progress."""

from collections.abc import Sequence
from pathlib import Path

from minos_core import Outcome
from minos_data._jobs.selection import Selection


class Progress:
    """Receives a job's progress. Subclass it, and override the methods that you need.

    An exception from any of them ends the job.
    """

    def note(self, text: str) -> None:
        """Called before the first request with a message for the user, such as what is sent."""

    def start(self, rows: int, of: int) -> None:
        """Called once the input is checked. The job covers `rows` rows, and the table has `of`."""

    def saving_in(self, place: Path) -> None:
        """Called before the first request with the folder or file that answers are saved in."""

    def depth_chosen(self, depth: int, agreement: float | None) -> None:
        """Called when `pack="auto"` has chosen how many rows to put in a request.

        Args:
            depth: The most rows in a request. 1 means no packing.
            agreement: The share of the sample's answers that packing left unchanged, or None if
                there were too few rows to check.
        """

    def advance(self, outcome: Outcome) -> None:
        """Called with each row's response or error, in the order of the rows."""


def begin(progress: Progress, selection: Selection, rows: int, notes: Sequence[str] = ()) -> None:
    for note in (*selection.table.notes, *notes, selection.announcement()):
        progress.note(note)
    progress.start(rows, selection.table.row_count)
