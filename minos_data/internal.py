"""What the sibling packages need of this one. It is not public, and may change."""

from minos_data._evaluation.guarantees import Targets
from minos_data._evaluation.measure import assess_answers, measure_answers
from minos_data._evaluation.repeats import draws
from minos_data._jobs.files import write_answers
from minos_data._jobs.job import Job
from minos_data._plan import plan_job
from minos_data._tables.reading import share_options

__all__ = [
    "Job",
    "Targets",
    "assess_answers",
    "draws",
    "measure_answers",
    "plan_job",
    "share_options",
    "write_answers",
]
