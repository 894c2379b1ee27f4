"""Tables, data frames and evaluation: a whole data set through a Minos client."""

from typing import TYPE_CHECKING

from minos_core.internal import needs_extra
from minos_data._calibration.calibrate import calibrate
from minos_data._duckdb import register_duckdb
from minos_data._evaluation.compare import Comparison, compare
from minos_data._evaluation.labelled import read_labelled
from minos_data._evaluation.labelling_table import LabellingTable
from minos_data._evaluation.measure import assess, measure
from minos_data._evaluation.question_report import QuestionReport
from minos_data._evaluation.report import Report
from minos_data._jobs.files import evaluate_file
from minos_data._jobs.frames import evaluate_frame
from minos_data._jobs.progress import Progress
from minos_data._plan import plan
from minos_data._question_files import load_questions
from minos_data._shares.shares import shares
from minos_data._tables.table import TableError, TableOptions

if TYPE_CHECKING:
    from minos_data._records.records import Records
else:

    def __getattr__(name: str) -> object:
        if name != "Records":  # Records needs an extra, so it is imported on first use
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with needs_extra("records"):
            from minos_data._records.records import Records
        return Records


__all__ = [
    "Comparison",
    "LabellingTable",
    "Progress",
    "QuestionReport",
    "Records",
    "Report",
    "TableError",
    "TableOptions",
    "assess",
    "calibrate",
    "compare",
    "evaluate_file",
    "evaluate_frame",
    "load_questions",
    "measure",
    "plan",
    "read_labelled",
    "register_duckdb",
    "shares",
]
