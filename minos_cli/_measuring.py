"""Asks about a table's labelled rows, for `eval` and `calibrate`."""

import sqlite3
from collections.abc import Callable
from typing import TypeVar

from msgspec import structs

from minos_cli._clients import concurrency_for, make_job_client
from minos_cli._options import Options, check_progress_is_not_cache
from minos_cli._progress import Tally
from minos_cli._terminal import CALL_FAILED, Stop, notice, show_plan
from minos_client import Client
from minos_core import DecisionError
from minos_data.internal import Job, first_provider_alone, plan_job

T = TypeVar("T")


def measure_with(
    function: Callable[[Client, Job], T], job: Job, options: Options
) -> tuple[T, Tally] | None:
    """None after a dry run."""
    check_progress_is_not_cache(options)
    made = make_job_client(Client, options, job.questions)
    client = first_provider_alone(made.view) if options.get("is_calibrating") else made.view
    with made.client:
        if options["dry_run"]:
            show_plan(plan_job(client, job))
            return None
        with Tally(made.budget) as tally:
            job = structs.replace(job, concurrency=concurrency_for(client, options), progress=tally)
            try:
                result = function(client, job)
            except DecisionError as error:
                raise tally.explain(error) from None
            except (OSError, sqlite3.Error) as error:
                raise Stop(f"cannot save the answers: {error}", CALL_FAILED) from None
        for line in tally.who_answered() if len(tally.answered_by) > 1 else ():
            notice(line)
        if tally.packing is not None:
            notice(tally.packing)
        if tally.saved_in is not None:
            notice(f"Answers are saved in {tally.saved_in}")
        if tally.budget.spent:
            notice(tally.spending())
    return result, tally
