"""From a labelled table to a `Calibration`."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Unpack

from msgspec import structs, to_builtins

from minos_client import Client
from minos_core import (
    Calibration,
    DecisionRequest,
    DecisionResponse,
    Flow,
    Inner,
    Logging,
    Noul,
    Outcome,
    Question,
    Questions,
    QuestionSet,
    Record,
    Telemetry,
)
from minos_core.internal import key_of, needs_extra, noul_names, routes_of, unwrapped, variant_of
from minos_data._evaluation.guarantees import Targets, check_target
from minos_data._evaluation.measure import run_measurement
from minos_data._evaluation.question_report import Example, QuestionReport
from minos_data._evaluation.report import Report
from minos_data._jobs.job import Checkpoint, Job, Pack
from minos_data._jobs.progress import Progress
from minos_data._jobs.selection import Column
from minos_data._tables.table import TableOptions

_RAW = "minos raw answers"  # in a call's context


class Calibrating(NamedTuple):
    calibration: Calibration
    report: Report  # with each question before and after


def calibrate(
    client: Client,
    questions: QuestionSet | type[Questions],
    table: Any,
    *,
    labels: Mapping[str, str],
    column: Column = None,
    target_accuracy: float | None = None,
    target_recall: float | None = None,
    target_precision: float | None = None,
    all_columns: bool = False,
    label_table: Any = None,
    key: str | None = None,
    checkpoint: Checkpoint = None,
    fresh: bool = False,
    concurrency: int | None = None,
    progress: Progress | None = None,
    pack: Pack = None,
    **options: Unpack[TableOptions],
) -> Calibration:
    """Learn from labelled rows how to correct the answers of the client's first provider.

    It reads and asks as `measure` does, and the arguments that are not listed are the same. It
    needs the `calibrate` extra.

    Args:
        target_accuracy: Find the certainty above which answers are right this often.
        target_recall: For a noul or a tag, find the cut-off that catches this share of the yeses.
        target_precision: Likewise, the cut-off above which this share is truly yes.

    Returns:
        The stage, to give to `standard_stages`. Its `to_dict()` has the thresholds and figures.

    Raises:
        ValueError: As for `measure`. Also if no row is answered, or several models answer.
        DecisionError: An error that would affect every row, or a budget that ran out.
    """
    if not isinstance(client, Client):
        raise TypeError(f"calibrate needs a blocking client, not {type(client).__name__}")
    targets = Targets(target_accuracy, target_recall, target_precision)
    return calibrate_job(client, Job.of(locals()), targets).calibration


def first_provider_alone(client: Client) -> Client:
    """A view that gives the answers as a calibration would get them.

    Routing would hide the unsure ones. An earlier calibration, or a user's outer stage, may change
    them.
    """
    stages = [
        s for s in client.stages if not routes_of(s) and type(unwrapped(s)) is not Calibration
    ]
    observers = (
        n for n, each in enumerate(stages, 1) if isinstance(each, Telemetry | Logging | Record)
    )
    if place := max(observers, default=0):
        stages = [_restore_raw, *stages[:place], _keep_raw, *stages[place:]]
    return client.with_options(stages=stages)


def _restore_raw(request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
    kept: list[Outcome] = []
    outcome = yield from inner(request.replace(context={**request.context, _RAW: kept}))
    raw = kept[0] if len(kept) == 1 else None
    is_whole = isinstance(raw, DecisionResponse) and list(raw) == list(request.questions)
    return kept[0] if is_whole else outcome


def _keep_raw(request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
    outcome = yield from inner(request)
    request.context.get(_RAW, []).append(outcome)
    return outcome


def calibrate_job(client: Client, job: Job, targets: Targets) -> Calibrating:
    with needs_extra("calibrate"):
        from minos_data._calibration.question import calibrate_question
    for kind, target in targets._asdict().items():
        if target is not None:
            check_target(f"target_{kind}", target)
    found = run_measurement(first_provider_alone(client), structs.replace(job, checks_alias=True))
    if found.budget_error is not None:
        raise found.budget_error
    report = found.report()
    if len(report.models) > 1:
        raise ValueError(
            f"{' and '.join(report.models)} both answered; name one model to calibrate"
        )
    if failed := sum(report.errors.values()):
        warnings.warn(f"{failed:,} labelled rows got no answer, and are left out", stacklevel=3)
    corrections, reports, corrected = {}, dict[str, QuestionReport](), list[Example]()
    for name, question, examples in _by_sent_question(job, report):
        each = calibrate_question(question, examples, targets)
        corrections[name] = to_builtins(each.correction)
        reports |= {f"{name}, before": each.before, f"{name}, after": each.after}
        corrected += [structs.replace(e, question=f"{name}, before") for e in examples]
        corrected += [structs.replace(e, question=f"{name}, after") for e in each.examples]
    if not corrections:
        raise ValueError("no labelled row got an answer, so there is nothing to calibrate")
    data = {
        "version": 1,
        "provider": client.metadata.provider,
        "model": next(iter(report.models), None),
        "variant": variant_of(client.provider),
        "depth": found.depth,
        "questions": corrections,
    }
    report = structs.replace(report, questions=reports, examples=corrected)
    return Calibrating(Calibration.from_dict(data), report)


def _by_sent_question(
    job: Job, report: Report
) -> Iterator[tuple[str, Question[Any], list[Example]]]:
    for name in report.questions:
        question = job.questions[name]
        if not (examples := [each for each in report.examples if each.question == name]):
            continue
        if question.kind != "tags":
            yield name, question, examples
            continue
        for sent, tag in zip(noul_names(name, question), question.options, strict=True):
            yield sent, job.sent_questions[sent], [_about_one_tag(each, tag) for each in examples]


def _about_one_tag(example: Example, tag: object) -> Example:
    answer, label = Noul(example.given.probabilities[tag]), key_of(tag) in example.label
    return structs.replace(
        example, label=label, answer=answer.value, certainty=answer.certainty, given=answer
    )
