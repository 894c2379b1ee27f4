"""What the sibling packages need of this one. It is not public, and may change."""

from minos_data._calibration.calibrate import calibrate_job, first_provider_alone
from minos_data._evaluation.guarantees import Targets
from minos_data._evaluation.markup import as_range
from minos_data._evaluation.measure import assess_answers, measure_answers
from minos_data._evaluation.question_report import class_name
from minos_data._evaluation.repeats import draws
from minos_data._jobs.columns import level_texts
from minos_data._jobs.files import write_answers
from minos_data._jobs.job import Job
from minos_data._jobs.rows import Rows, Stream
from minos_data._jobs.running import answer_rows
from minos_data._plan import plan_job
from minos_data._saved.place import FILE, FOLDER, create_default_store
from minos_data._tables.reading import share_options
from minos_data._tables.writing import opened_to_write

__all__ = [
    "FILE",
    "FOLDER",
    "Job",
    "Rows",
    "Stream",
    "Targets",
    "answer_rows",
    "as_range",
    "assess_answers",
    "calibrate_job",
    "class_name",
    "create_default_store",
    "draws",
    "first_provider_alone",
    "level_texts",
    "measure_answers",
    "opened_to_write",
    "plan_job",
    "share_options",
    "write_answers",
]
