"""Tables, data frames and evaluation: a whole data set through a Minos client."""

from minos_data._evaluation.compare import Comparison, compare
from minos_data._evaluation.measure import assess, measure
from minos_data._evaluation.question_report import QuestionReport
from minos_data._evaluation.report import Report
from minos_data._jobs.files import evaluate_file
from minos_data._jobs.frames import evaluate_frame
from minos_data._jobs.plan import plan
from minos_data._jobs.progress import Progress
from minos_data._tables.table import TableError, TableOptions

__all__ = [
    "Comparison",
    "Progress",
    "QuestionReport",
    "Report",
    "TableError",
    "TableOptions",
    "assess",
    "compare",
    "evaluate_file",
    "evaluate_frame",
    "measure",
    "plan",
]
