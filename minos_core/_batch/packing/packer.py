"""Gathers rows into packs, at the point in the chain where a call becomes requests."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from minos_core._answers.response import Outcome
from minos_core._batch.packing.fit import Fit, can_pack
from minos_core._batch.packing.pack import Member, ask_pack, error_for_one_row
from minos_core._batch.packing.shape import item_name
from minos_core._batch.packing.stepper import PackSignal
from minos_core._chain.inner import Inner
from minos_core._content.plain import encode_state
from minos_core._errors import DecisionError, DisposedError
from minos_core._flow.effects import Flow, Signal, Wait
from minos_core._flow.faults import fault_of
from minos_core._flow.request import DecisionRequest, state_json
from minos_core._flow.tasks import Task
from minos_core._questions.question_set import QuestionSet

# A pack that is not full is sent once no row has joined for this many seconds, or at the latest
# after this many such waits.
_LINGER, _MOST_LINGERS = 0.1, 10
_MOST_GROUPS = 256  # a stage may give each row questions of its own
QUERY = "query"


class _Group:
    """Rows that may share a pack: they have the same chain, questions, model and budgets."""

    def __init__(
        self, inner: Inner, questions: QuestionSet, query: bytes | None, value: Any
    ) -> None:
        self.inner = inner
        self.questions = questions
        self.fit = Fit(inner.provider, questions)
        self.shared = {} if query is None else {QUERY: value}
        self.shared_json = b"" if query is None else b'"%b":%b,' % (QUERY.encode(), query)
        self.open: _Pack | None = None
        self.packs_by_row: dict[bytes, _Pack] = {}  # of the rows that are not yet answered


class _Pack:
    def __init__(self, group: _Group) -> None:
        self.group = group
        self.members: dict[bytes, Member] = {}  # by their JSON
        self.state_bytes = len(group.shared_json)
        self.closed = Signal()
        self.answered = PackSignal()
        self.task: Task[None] | None = None


class Packer:
    """Collects rows into packs and sends them. It is `request.call.packer`.

    `start` runs a pack's flow and returns its task. `on_change` is called when a pack has ended.

    `ranked` is given only for ranking, and is the pair from `rank_questions`. Each row's state is
    then `{"query": ..., "item_1": ...}`, and a pack holds the query only once.
    """

    def __init__(
        self,
        start: Callable[[Flow[None]], Task[None]],
        on_change: Callable[[], None],
        ranked: tuple[QuestionSet, QuestionSet] | None = None,
    ) -> None:
        self._start, self._on_change = start, on_change
        self._ranked = ranked
        self._groups: dict[object, _Group | None] = {}
        self._open: dict[_Pack, None] = {}  # oldest first
        self._lock = threading.RLock()
        self.packs_begun = self.packs_under_way = self.largest_pack = 0
        #: The id of each provider for which a pack is waiting for more rows.
        self.filling: set[int] = set()

    def flush(self) -> None:
        """No more rows are coming, so send the packs as they are."""
        for pack in list(self._open):
            self._close(pack)

    def ask(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        if request.images or request.call.depth == 1:
            return inner(request)
        depth, item, query = inner.runtime.limits.max_depth, request.state, None
        json = state_json(request, depth)
        questions = request.questions
        if self._ranked is not None and isinstance(json, bytes):
            if questions is not self._ranked[0] or not _is_query_and_item(item):
                return inner(request)  # a stage has changed it
            questions, query = self._ranked[1], _encoded(item[QUERY], depth)
            item = item[item_name(0)]
            json = _encoded(item, depth)
        group = self._group(request, inner, questions, query)
        if group is None or not isinstance(json, bytes):
            return inner(request)
        if json in group.packs_by_row and (original := self._join_duplicate(group, json)):
            return self._outcome_of_duplicate(*original, request, inner)
        member = Member(request, item, json)
        return self._outcome(self._join(group, member), member)

    def _group(
        self, request: DecisionRequest, inner: Inner, questions: QuestionSet, query: bytes | None
    ) -> _Group | None:
        call = request.call
        key = (
            inner,
            questions._pairs,
            request.model,
            query,
            call.budgets,
            call.fallbacks,
            call.depth,
        )
        try:
            return self._groups[key]
        except KeyError:
            is_text = all(question.kind != "box" for question in questions.values())
            group = None
            if is_text and can_pack(inner.provider):
                value = None if query is None else request.state[QUERY]
                group = _Group(inner, questions, query, value)
            if len(self._groups) >= _MOST_GROUPS:
                self._groups = {}
            return self._groups.setdefault(key, group)

    def _join_duplicate(self, group: _Group, json: bytes) -> tuple[_Pack, Member] | None:
        with self._lock:
            pack = group.packs_by_row.get(json)
            if (
                pack is None
                or (original := pack.members[json]).outcome is not None
                or not original.calls
            ):
                return None
            original.calls += 1
        return pack, original

    def _outcome_of_duplicate(
        self, pack: _Pack, original: Member, request: DecisionRequest, inner: Inner
    ) -> Flow[Outcome]:
        outcome = yield from self._outcome(pack, original)
        if not isinstance(outcome, DecisionError):
            return outcome.replace(is_cached=True)
        if request.call.fallbacks and fault_of(outcome).should_retry:
            # The original row may have left its provider early, but only that row is marked for a
            # second pass. So this one makes its own attempt.
            return (yield from self.ask(request, inner))
        error = error_for_one_row(outcome)
        error.answers = dict(outcome.answers)
        return error

    def _join(self, group: _Group, member: Member) -> _Pack:
        size = len(member.json)
        with self._lock:
            pack = group.open
            if pack and (
                member.json in pack.members
                or not group.fit.holds(len(pack.members) + 1, pack.state_bytes + size)
            ):
                self._close(pack)
                pack = None
            is_new = pack is None
            if pack is None:
                pack = group.open = _Pack(group)
                self._open[pack] = None
                self.filling.add(id(group.inner.provider))
                self.packs_begun += 1
            pack.members[member.json], group.packs_by_row[member.json] = member, pack
            pack.state_bytes += size
            if len(pack.members) >= member.request.call.depth:
                self._close(pack)
        if is_new:
            pack.task = self._start(self._send(pack))
            pack.task.done.subscribe(partial(self._end, pack))
        return pack

    def _close(self, pack: _Pack) -> None:
        with self._lock:
            if pack in self._open:
                del self._open[pack]
                self.filling = {id(each.group.inner.provider) for each in self._open}
                pack.group.open = None
                self.packs_under_way += 1
        pack.closed.set()

    def _send(self, pack: _Pack) -> Flow[None]:
        linger, deadline = _LINGER, next(iter(pack.members.values())).request.deadline
        if deadline is not None:  # waiting for rows may take up to a fifth of the time left
            left = max(0.0, deadline - pack.group.inner.clock.now())
            linger = min(linger, left / 5 / _MOST_LINGERS)
        for _ in range(_MOST_LINGERS):
            rows = len(pack.members)
            if pack.closed.is_set or (yield Wait(pack.closed, linger)) or rows == len(pack.members):
                break
        self._close(pack)
        if wanted := [member for member in pack.members.values() if member.calls]:
            self.largest_pack = max(self.largest_pack, len(wanted))
            yield from ask_pack(pack.group, wanted, pack.answered, wanted[0].request.attempt)

    def _end(self, pack: _Pack) -> None:
        self._close(pack)
        with self._lock:
            self.packs_under_way -= 1
            for json in pack.members:
                pack.group.packs_by_row.pop(json, None)
        for member in pack.members.values():
            if member.outcome is None:  # the pack was cancelled
                member.settle(DisposedError("the batch was stopped"))
        pack.answered.set()
        self._on_change()

    def _outcome(self, pack: _Pack, member: Member) -> Flow[Outcome]:
        try:
            interruption = yield Wait(pack.answered)
            if interruption is None and member.outcome is None and member.done is not None:
                interruption = yield Wait(member.done)
        finally:
            if member.outcome is None:
                self._leave(pack, member)
        outcome: Outcome = member.outcome or interruption
        return outcome

    def _leave(self, pack: _Pack, member: Member) -> None:
        with self._lock:
            member.calls -= 1
            is_unwanted = not any(m.calls and m.outcome is None for m in pack.members.values())
        if is_unwanted and pack.closed.is_set and pack.task is not None:
            pack.task.cancel()


def _is_query_and_item(state: object) -> bool:
    return isinstance(state, dict) and state.keys() == {QUERY, item_name(0)}


def _encoded(value: object, max_depth: int) -> bytes:
    """Encode part of a valid state. It is wrapped in a list, as a bare number is not a state."""
    encoded = encode_state([value], max_depth)
    assert not isinstance(encoded, DecisionError)
    return encoded[1:-1]
