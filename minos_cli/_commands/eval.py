"""`minos eval`: how often the answers are right, and when to trust them."""

from pathlib import Path
from typing import Any

import click

from minos_cli._help import command
from minos_cli._measuring import measure_with
from minos_cli._options import (
    FILE,
    by_option,
    calibration_option,
    html_option,
    job_from,
    job_options,
    json_option,
    key_option,
    label_option,
    label_table_option,
    plot_option,
    progress_options,
    provider_options,
    read_levels_option,
    selection_options,
    table_options,
    target_options,
    targets_from,
)
from minos_cli._outputs import check_outputs, save_outputs
from minos_cli._progress import Tally
from minos_cli._reports import show_report
from minos_cli._terminal import (
    CALL_FAILED,
    STOPPED,
    Stop,
    counted,
    notice,
    print_json,
)
from minos_data import Report, load_questions
from minos_data.internal import assess_answers, measure_answers


@command("eval ticket.toml labelled.csv --column text --label team=team", "eval")
@click.argument("questions")
@click.argument("source", metavar="INPUT", type=click.Path(path_type=Path))
@label_option(required=True)
@label_table_option
@key_option
@click.option(
    "--answered", is_flag=True, help="Score the answers that run wrote to INPUT. Nothing is sent."
)
@click.option(
    "--prefix", default="", metavar="TEXT", help="With --answered: the --prefix that run was given."
)
@read_levels_option
@target_options
@click.option(
    "--fail-under",
    type=click.FloatRange(0, 1),
    help="Exit with status 3 if any question's accuracy is below this.",
)
@click.option(
    "--mistakes", type=FILE, help="Save the wrong answers as a table, the most certain first."
)
@by_option
@calibration_option
@html_option
@plot_option
@json_option
@progress_options
@selection_options
@job_options
@table_options
@provider_options
def evaluate(questions: str, source: Path, labels: dict[str, str], **options: Any) -> None:
    """Measure QUESTIONS against the labels in INPUT."""
    asked = load_questions(questions)
    job = job_from(
        options | {"labels": labels, "checks_alias": options["fail_under"] is not None},
        asked,
        source,
    )
    targets = targets_from(options, asked, labels, ["noul"])
    check_outputs(options, source, questions)
    tally = None
    if options["answered"]:
        if options["calibration"]:
            raise ValueError(
                "--answered scores the answers as they are, so it has no --calibration"
            )
        report = assess_answers(job)
    elif measured := measure_with(measure_answers, job, options):
        report, tally = measured
        del options["mistakes"]  # the job has written that file
    else:
        return
    if options["as_json"]:
        print_json(report.to_dict(*targets))
    else:
        show_report(report, targets)
    save_outputs(
        options,
        mistakes=report.write_mistakes,
        html=lambda path: report.write_html(path, *targets),
        plot=lambda path: report.plot(path, targets.accuracy),
    )
    _stop_if_failed(report, tally, options["fail_under"])


def _stop_if_failed(report: Report, tally: Tally | None, min_accuracy: float | None) -> None:
    if tally is not None and tally.out_of_budget is not None:
        raise tally.budget_stop(
            tally.out_of_budget, "; the report covers the rows that were paid for"
        )
    under = [
        f"{name} is {question.accuracy or 0:.1%}"
        for name, question in report.questions.items()
        if min_accuracy is not None and (question.accuracy or 0) < min_accuracy
    ]
    if under:
        raise Stop(f"accuracy is under {min_accuracy:.1%}: {', '.join(under)}", STOPPED)
    if tally is None and (failed := max(each.failed for each in report.questions.values())):
        problem = f"accuracy leaves out {counted(failed, 'labelled row')} with no answer"
        if min_accuracy is not None:  # a run that mostly failed must not pass --fail-under
            raise Stop(problem, CALL_FAILED)
        notice(f"Warning: {problem}")
    if tally is not None and report.errors:
        problem = f"{tally.errors.total():,} of the calls failed, which lowers coverage"
        raise Stop(f"{problem}; the first: {tally.first_error or 'its text is blank'}", CALL_FAILED)
