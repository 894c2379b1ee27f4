"""Sends one pack and gives each row its own outcome. A pack that fails is split in half."""

import copy
from collections import Counter
from functools import partial
from typing import Any, Protocol

from msgspec import structs

from minos_core._answers.response import DecisionResponse, Origin, Outcome, assemble
from minos_core._batch.packing.fit import Fit
from minos_core._batch.packing.shape import first_free_place, item_name, packed_questions
from minos_core._batch.packing.shares import divide_cost, divide_usage
from minos_core._batch.packing.stepper import PackSignal
from minos_core._chain.attempts import Attempt, unwatched
from minos_core._chain.inner import Inner
from minos_core._errors import DecisionError, Failure, UnsupportedError
from minos_core._flow.effects import Flow, Signal
from minos_core._flow.faults import fault_of
from minos_core._flow.request import DecisionRequest
from minos_core._flow.tasks import gather
from minos_core._providers.failures import is_too_large
from minos_core._providers.replies import error_for_answers
from minos_core._questions.question_set import QuestionSet
from minos_core._usage import NO_USAGE, Usage


class Member:
    """One row in a pack. `item` is its part of the state, and `json` is that encoded."""

    __slots__ = ("calls", "done", "item", "json", "outcome", "paid", "request")

    def __init__(self, request: DecisionRequest, item: object, json: bytes) -> None:
        self.request = request
        self.item = item
        self.json = json
        self.calls = 1  # how many calls wait for it; identical rows share one member
        self.outcome: Outcome | None = None
        self.paid = NO_USAGE  # its share of the requests that gave it no answer
        self.done: Signal | None = None  # made only if the row must be sent again

    def settle(self, outcome: Outcome) -> None:
        if self.paid != NO_USAGE and isinstance(outcome, DecisionError):
            outcome.usage += self.paid
        elif self.paid != NO_USAGE and isinstance(outcome, DecisionResponse):
            outcome = outcome.replace(usage=outcome.usage + self.paid)
        self.outcome = outcome
        if self.done is not None:
            self.done.set()


class Group(Protocol):
    """What the rows of a pack have in common."""

    inner: Inner
    questions: QuestionSet
    fit: Fit
    shared: dict[str, Any]  # members of the state that all the rows have, such as a query
    shared_json: bytes  # those as JSON members, each with a comma after it


def ask_pack(group: Group, members: list[Member], answered: Signal, attempt: int = 0) -> Flow[None]:
    """Send the members in one request, and give each its outcome.

    If some must be sent again, `answered` is set first, so that the others need not wait.
    """
    if len(members) == 1:
        request = members[0].request
        members[0].settle((yield from group.inner(request.replace(attempt=attempt))))
        return
    request = _request_for(group, members, attempt)
    outcome = yield from group.inner(request)
    shares = divide_usage(outcome.usage, _weights(group, members))
    if isinstance(outcome, DecisionResponse):
        _settle_with_answers(members, outcome._answers, outcome._origin, shares)
        return
    left = _settle_from_error(group, members, request.questions, outcome, shares)
    if not left:
        return
    if len(left) == len(members) and not _should_split(outcome, request, group.inner):
        for member in left:
            member.settle(error_for_one_row(outcome))
        return
    for member in left:
        member.done = member.done or PackSignal()
    answered.set()
    middle = (len(left) + 1) // 2
    halves = filter(None, (left[:middle], left[middle:]))
    # The halves count as retries, so that their failures do not look like an outage.
    yield from gather(ask_pack(group, half, answered, attempt + 1) for half in halves)
    if is_too_large(outcome) and not any(map(_is_too_large_alone, members)):
        group.fit.note_too_large(len(members), sum(len(member.json) for member in members))


def _request_for(group: Group, members: list[Member], attempt: int) -> DecisionRequest:
    first = members[0].request
    start = first_free_place(len(members), b" ".join([each.json for each in members]))
    state = {**group.shared, **{item_name(n): each.item for n, each in enumerate(members, start)}}
    items = b",".join([b'"item_%d":%b' % (n, m.json) for n, m in enumerate(members, start + 1)])
    deadlines = [m.request.deadline for m in members if m.request.deadline is not None]
    rows = tuple(row for member in members for row in member.request.call.rows)
    return structs.replace(
        first,
        questions=packed_questions(group.questions, len(members), start),
        state=state,
        _snapshot=(state, b"{%b%b}" % (group.shared_json, items)),
        attempt=attempt,
        deadline=min(deadlines, default=None),
        call=structs.replace(first.call, rows=rows, watchers=_watchers(group, members)),
    )


def _weights(group: Group, members: list[Member]) -> list[float]:
    fixed = group.fit.question_bytes
    return [fixed + len(member.json) for member in members]


def _watchers(group: Group, members: list[Member]) -> tuple[Any, ...]:
    """The watchers for a pack's request.

    A watcher that all the rows have gets the whole attempt. Any other gets its row's share.
    """
    first = members[0].request.call.watchers
    if all(member.request.call.watchers == first for member in members):
        return first
    counts = Counter(watcher for member in members for watcher in set(member.request.call.watchers))
    common = tuple(watcher for watcher in first if counts[watcher] == len(members))
    return (*common, partial(_notify_row_watchers, members, _weights(group, members), common))


def _notify_row_watchers(
    members: list[Member], weights: list[float], common: tuple[Any, ...], attempt: Attempt
) -> None:
    for member, cost in zip(members, divide_cost(attempt.cost, weights), strict=True):
        for watcher in member.request.call.watchers:
            if watcher not in common:
                watcher(structs.replace(attempt, request=unwatched(member.request), cost=cost))


def _settle_with_answers(
    members: list[Member], answers: tuple[Any, ...], origin: Origin, shares: list[Usage]
) -> None:
    first = members[0].request
    count, whole = len(first.questions), assemble(first.questions, (), origin)
    source = origin.sources[0] if origin.sources else next(iter(whole.sources.values()))
    sources = (structs.replace(source, depth=first.call.depth),) * count
    for place, member in enumerate(members):
        own = structs.replace(origin, usage=shares[place], sources=sources)
        start = place * count
        member.settle(assemble(member.request.questions, answers[start : start + count], own))


def _settle_from_error(
    group: Group,
    members: list[Member],
    packed: QuestionSet,
    error: DecisionError,
    shares: list[Usage],
) -> list[Member]:
    """Settle the rows whose answers or failures are in `error`. Returns the other rows."""
    by_question = {failure.question: failure for failure in error.failures}
    count, left = len(group.questions), []
    metadata = group.inner.metadata
    origin = Origin(metadata.provider, error.model, request_id=error.request_id)
    for place, (member, share) in enumerate(zip(members, shares, strict=True)):
        names = zip(member.request.questions, packed._names[place * count :], strict=False)
        answers, failures = {}, []
        for own, name in names:
            if name in error.answers:
                answers[own] = error.answers[name]
            elif name in by_question:
                failures.append(structs.replace(by_question[name], question=own))
        if len(answers) == count:
            _settle_with_answers([member], tuple(answers.values()), origin, [share])
        elif failures:
            member.settle(_error_for(failures, answers, error, share))
        else:
            member.paid += share
            left.append(member)
    return left


def _error_for(
    failures: list[Failure], answers: dict[str, Any], error: DecisionError, usage: Usage
) -> DecisionError:
    if isinstance(error, UnsupportedError):
        return UnsupportedError(failures=failures)
    return error_for_answers(failures, answers, error.status, error.request_id, usage)


def _should_split(error: DecisionError, request: DecisionRequest, inner: Inner) -> bool:
    """Whether one row may have caused the error, so that smaller packs could succeed."""
    if request.deadline is not None and inner.clock.now() >= request.deadline:
        return False
    blame = fault_of(error).blame
    if blame == "request" or (blame == "setup" and error.status == 403):  # as from a guardrail
        return True
    batch = request.call.batch
    return blame in ("provider", "rate_limit") and bool(batch and batch.would_retry(request, inner))


def error_for_one_row(error: DecisionError) -> DecisionError:
    """A copy of a pack's error for one row, without what belongs to the whole pack."""
    row_error = copy.copy(error)
    row_error.usage, row_error.answers = NO_USAGE, {}
    row_error.detail = None  # it may quote the other rows
    return row_error


def _is_too_large_alone(member: Member) -> bool:
    return isinstance(member.outcome, DecisionError) and is_too_large(member.outcome)
