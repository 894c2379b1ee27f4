"""The stage that saves what each provider answers, and asks it only what has no answer yet.

An answer is keyed by what was sent: the provider, the model, the state and one question. Routing
then runs again for nothing on top of the saved answers, and a stale answer is never found.
"""

import asyncio
import copy
import os
import sqlite3
import threading
from hashlib import sha256

import msgspec
from msgspec import structs

from minos_core import (
    DecisionError,
    DecisionRequest,
    DecisionResponse,
    Flow,
    Inner,
    Outcome,
    Provider,
    QuestionSet,
    Signal,
    Usage,
    ValidationError,
    Wait,
    noul,
)
from minos_core.authoring import Attempt, cache_key, fault_of, merge_outcomes
from minos_core.internal import Preview, can_pack, dump_without_ids
from minos_data._saved.place import has_lasting_identity
from minos_data._saved.question_keys import SETUP_CAUSES, WORDING_SIZE, QuestionKeys, state_key
from minos_data._saved.reuse import Reuse
from minos_data._saved.store import Saved, Store

NOT_SAVED = "not_saved"
# Stands in a cache key for the questions, so that the key is about everything else.
ANY_QUESTION = QuestionSet({"q": noul("?")})
_STOOD_IN = b"fallback"  # added to the key of a request that failed, and that a fallback finished
_MOST_SETS = 256  # a stage may give each row questions of its own


def not_saved() -> ValidationError:
    return ValidationError("there is no saved answer", code=NOT_SAVED)


def scope_of(identity: bytes, tenant: bytes) -> bytes:
    return sha256(identity + tenant).digest()


class _Chain:
    """What is the same for every request to one provider."""

    def __init__(self, scope: bytes, inner: Inner, is_lasting: bool) -> None:
        self.scope = scope
        self.packs = can_pack(inner.provider)
        preview = Preview(inner)
        self.preview = preview if preview.stages and is_lasting else None
        is_whole = type(inner.provider).split is Provider.split
        is_anonymous = any(not getattr(stage, "identity", None) for stage in preview.stages)
        self.checks_answers = is_lasting and is_whole and is_anonymous


class _Flight:
    """A request under way, which identical ones wait for."""

    __slots__ = ("done", "error")

    def __init__(self) -> None:
        self.done: Signal | None = None
        self.error: DecisionError | None = None


class Saver:
    """It is `request.call.saver`. Unlike a cache, it stops the job if it cannot save an answer.

    It blocks its thread for the microseconds that SQLite takes. On the job's own event loop, the
    answers that arrive in one iteration share a commit, which happens before any new row starts.

    Attributes:
        asked_for: The model that was asked for, by the provider and the model that answered.
    """

    def __init__(self, store: Store, reuse: Reuse) -> None:
        self.store, self.reuse = store, reuse
        self.lock = threading.RLock()
        self.is_read_only = self.is_on_event_loop = self.ignores_names = False
        self.trusts_any_identity = True
        self.first_scope: bytes | None = None  # set if the first provider only stands for another
        self.asked_for: dict[tuple[str, str | None], str | None] = {}
        self._first_number = store.next_number()
        self._chains: dict[tuple[Inner, bytes], _Chain] = {}
        self._keys: dict[object, QuestionKeys] = {}
        self._last_keys: QuestionKeys | None = None
        self._flights: dict[object, _Flight] = {}
        # By row: each request that has no answer from its provider, but may get a fallback's.
        self._unanswered: dict[object, dict[object, Saved]] = {}
        # The errors of requests whose rows are now with a fallback, so that a repeat follows them.
        self._failed: dict[object, DecisionError] = {}
        self._failed_by_row: dict[object, list[object]] = {}
        self._is_commit_due = False
        self._failure: sqlite3.Error | None = None

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        return self._answer(request, inner, may_send=not self.reuse.is_offline)

    def _look_up(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        return self._answer(request, inner, may_send=False)

    def _answer(self, request: DecisionRequest, inner: Inner, may_send: bool) -> Flow[Outcome]:
        call, state = request.call, inner.runtime.state_json(request)
        if not isinstance(state, bytes):
            return state
        chain = self._chains.get((inner, call.tenant)) or self._new_chain(inner, call.tenant)
        key = state_key(chain.scope, state)
        if request.images:
            key = _with_more(key, request, inner)
        if chain.preview is not None:
            if (sent := (yield from chain.preview.of(request))) is None:
                return (yield from inner(request)) if may_send else not_saved()
            key = _as_edited(key, request, sent, inner)
        keys, model = self.keys_for(request.questions), request.model or inner.metadata.model
        depths = (call.depth, call.min_depth) if chain.packs else (1, 1)
        flight_key, own = (key, model, keys.of_all), None
        try:
            while own is None:
                with self.lock:
                    self.raise_if_failed()
                    found = self.store.find(key)
                    parts, missing = (
                        self.reuse.pick(found, keys, model, *depths) if found else ([], keys.names)
                    )
                    if not missing:
                        break
                    if call.fallbacks and flight_key in self._failed:
                        return copy.copy(self._failed[flight_key])
                    if (flight := self._flights.get(flight_key)) is None:
                        own = self._flights[flight_key] = _Flight()
                        break
                    done = flight.done = flight.done or Signal()
                error: DecisionError | None = (yield Wait(done)) or copy.copy(flight.error)
                if error is not None:
                    return error
            if missing and call.fallbacks:
                missing = yield from self._take_stand_ins(key, missing, parts, request, inner)
            if missing and not may_send:
                parts.append(not_saved())
            elif missing:
                assert own is not None
                if parts:
                    request = request.replace(questions=keys.subset(missing))
                digests = keys.of(missing) if parts else keys.of_all
                blank = self.blank(key, digests, model, depths[0])
                parts.insert(0, (yield from self._send(blank, own, chain, request, inner)))
            for part in parts:
                if type(part) is DecisionResponse:
                    self.asked_for[inner.metadata.provider, part.model] = model
            return parts[0] if len(parts) == 1 else merge_outcomes(keys.questions, parts)
        finally:
            if own is not None:
                with self.lock:
                    del self._flights[flight_key]
                    if own.error is not None and call.fallbacks:
                        self._failed[flight_key] = own.error
                        self._failed_by_row.setdefault(call.rows[0], []).append(flight_key)
                if own.done is not None:
                    own.done.set()

    def _send(
        self, blank: Saved, flight: _Flight, chain: _Chain, request: DecisionRequest, inner: Inner
    ) -> Flow[Outcome]:
        call = request.call
        if call.fallbacks:  # a request that a fallback overtakes is cancelled, and has no error
            unanswered = self._unanswered.setdefault(call.rows[0], {})
            unanswered[blank.key, blank.questions] = blank._replace(entry=b"Timeout")
        attempts: list[Attempt] = []
        outcome = yield from inner(
            request.watched_by(attempts.append) if chain.checks_answers else request
        )
        if isinstance(outcome, DecisionResponse):
            if attempts and not _is_as_answered(outcome, attempts):
                raise ValueError(
                    "a stage inside Retries has changed an answer, which would be saved as the "
                    "model's own. Put the stage before the standard ones, or give it an identity"
                )
            entry = dump_without_ids(outcome)
            self.add(Saved(*blank[:4], outcome.model, outcome.depth, *blank[6:9], entry))
            if call.fallbacks:
                unanswered.pop((blank.key, blank.questions), None)
            return outcome
        fault = fault_of(outcome)
        if call.fallbacks:
            cause = str(outcome.kind).encode() + (b" setup" if fault.blame == "setup" else b"")
            unanswered[blank.key, blank.questions] = blank._replace(entry=cause)
        # A row with a fallback or a deadline gives up early, so its failure says little.
        if not (fault.should_retry and (call.fallbacks or request.deadline is not None)):
            flight.error = copy.copy(outcome)
            flight.error.usage = Usage()  # only this row paid
        return outcome

    def end_row(self, row: object, outcome: Outcome | None) -> None:
        """Note the requests of a row that a fallback finished, so that the row stays finished."""
        unanswered = self._unanswered.pop(row, None)
        if unanswered and isinstance(outcome, DecisionResponse):
            for failure in unanswered.values():
                self.add(failure._replace(key=failure.key + _STOOD_IN))
        with self.lock:
            for flight_key in self._failed_by_row.pop(row, ()):
                self._failed.pop(flight_key, None)

    def _take_stand_ins(
        self,
        key: bytes,
        missing: list[str],
        parts: list[Outcome],
        request: DecisionRequest,
        inner: Inner,
    ) -> Flow[list[str]]:
        """Add the answers that fallbacks gave in this provider's place. Returns what is left."""
        keys, model = self.keys_for(request.questions), request.model or inner.metadata.model
        with self.lock:
            failures = self.store.find(key + _STOOD_IN)
        for failure in reversed(failures):
            cause, *is_setup = failure.entry.decode().split()
            # The next job asks again, since a wrong set-up may have been repaired.
            is_final = self.reuse.is_offline or not (is_setup or cause in SETUP_CAUSES)
            least = self.reuse.fresh_from if is_final else self._first_number
            if failure.asked != model or (failure.number or 0) < least:
                continue
            for route in request.call.fallbacks:
                if names := list(keys.places_in(failure.questions, missing)):
                    asked = request.replace(questions=keys.subset(names))
                    found = yield from route.ask(asked.with_call(saver=self._look_up), inner)
                    if isinstance(found, DecisionResponse):
                        parts.append(_as_fallback(found, cause))
                        missing = [name for name in missing if name not in found]
        return missing

    def blank(self, key: bytes, digests: bytes, asked: str | None, pack: int) -> Saved:
        """What this job would save under `key`, without the response's own parts."""
        return Saved(
            None, key, digests, asked, None, 1, pack, self.reuse.job, self.reuse.fresh_from, b""
        )

    def add(self, saved: Saved) -> None:
        if self.is_read_only:
            return
        with self.lock:
            self.store.add(saved)
            if not self.is_on_event_loop:
                self.store.commit()
            elif not self._is_commit_due:
                self._is_commit_due = True
                asyncio.get_running_loop().call_soon(self._commit)

    def _commit(self) -> None:
        self._is_commit_due = False
        try:
            with self.lock:
                self.store.commit()
        except sqlite3.Error as error:
            self._failure = error

    def raise_if_failed(self) -> None:
        if self._failure is not None:
            raise self._failure

    def keys_for(self, questions: QuestionSet) -> QuestionKeys:
        keys = self._last_keys
        if keys is None or keys.questions is not questions:
            if len(self._keys) >= _MOST_SETS:
                self._keys = {}
            if (keys := self._keys.get(pairs := tuple(questions.items()))) is None:
                compared = WORDING_SIZE if self.ignores_names else None
                keys = self._keys[pairs] = QuestionKeys(questions, compared=compared)
            self._last_keys = keys
        return keys

    def _new_chain(self, inner: Inner, tenant: bytes) -> _Chain:
        scope = self.first_scope or scope_of(inner.identity, tenant)
        if not self.trusts_any_identity and not has_lasting_identity(inner.provider):
            scope = os.urandom(32)  # so that no later job finds its answers
        chain = _Chain(scope, inner, is_lasting=self.store.path is not None)
        return self._chains.setdefault((inner, tenant), chain)


def _is_as_answered(response: DecisionResponse, attempts: list[Attempt]) -> bool:
    outcomes = (attempt.outcome for attempt in attempts)
    given = [
        answer
        for each in outcomes
        for answer in (
            each if isinstance(each, DecisionResponse) else getattr(each, "answers", {})
        ).values()
    ]
    return all(answer in given for answer in response.values())


def _as_fallback(response: DecisionResponse, cause: str) -> DecisionResponse:
    marked = {
        name: structs.replace(source, reason="fallback", cause=cause)
        for name, source in response.sources.items()
    }
    return response.replace(sources=marked)


def _with_more(key: bytes, request: DecisionRequest, inner: Inner) -> bytes:
    """`key`, with the state, the model and the images of `request` added."""
    more = cache_key(request.replace(questions=ANY_QUESTION), inner)
    return sha256(key + (more if isinstance(more, bytes) else b"")).digest()[:16]


def _as_edited(key: bytes, request: DecisionRequest, sent: DecisionRequest, inner: Inner) -> bytes:
    """`key`, with whatever the stages further in do to `request` to make `sent`."""
    if _with_more(key, sent, inner) != _with_more(key, request, inner):
        key = _with_more(key, sent, inner)
    if sent.questions is not request.questions:
        key = sha256(key + msgspec.json.encode(sent.questions.to_wire())).digest()[:16]
    return key
