"""What the command needs of this package. It is not public, and may change."""

from minos_data._evaluation.measure import assess_answers, measure_answers
from minos_data._jobs.files import write_answers
from minos_data._jobs.job import Job
from minos_data._plan import plan_job

__all__ = ["Job", "assess_answers", "measure_answers", "plan_job", "write_answers"]
