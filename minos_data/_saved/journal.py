"""The stage that saves a job's answers, and asks only the questions that have none.

An answer is keyed by its text, its question and the provider's setup, not by its row number. So a
stale answer is never found, an edited file keeps its other answers, and a repeated row is free.
"""

import asyncio
import sqlite3
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec

from minos_core import (
    DecisionRequest,
    DecisionResponse,
    Flow,
    Inner,
    Outcome,
    QuestionSet,
    Source,
    ValidationError,
    noul,
)
from minos_core.authoring import cache_key, dump_response, finished, load_response, merge_outcomes
from minos_data._saved.progress_file import (
    ProgressFile,
    Saved,
    explaining_errors,
    open_own,
    own_progress_path,
    reserved,
)
from minos_data._saved.question_keys import QuestionKeys
from minos_data._tables.table import TableError
from minos_data._tables.writing import create_like

NOT_SAVED = "not_saved"
# Failures that someone will repair, such as a wrong key, an empty account or a wrong address.
_SETUP_CAUSES = ("Unauthorized", "Http")
# The cache key of a request with this fixed question and an empty state is a job's "setup". It
# identifies everything else that can change an answer, such as the provider and the model.
ANY_QUESTION = QuestionSet({"q": noul("?")})


def is_provisional(source: Source) -> bool:
    """Whether this answer stands in for a provider that failed. The next job asks for it again."""
    return source.reason == "not_escalated" or source.cause in _SETUP_CAUSES


def is_from_version_1(journal: "Journal | None") -> bool:
    return journal is not None and journal.file.began_under_version_1


def job_key(client: Any, questions: QuestionSet) -> str:
    """The key that a job's chosen pack depth is saved under: its provider, model and questions."""
    return sha256(msgspec.json.encode([client.metadata, questions.to_wire()])).hexdigest()


@contextmanager
def open_journal(
    questions: QuestionSet,
    checkpoint: Path | None,
    output: Path | None = None,
    *,
    fresh: bool = False,
    is_read_only: bool = False,
) -> Iterator["Journal | None"]:
    """Open the progress in `checkpoint`, or else beside `output`.

    Yields None if there is no path, or if it is read-only and there is nothing to read. Unless it
    is read-only, no other run may use the same `output` meanwhile.
    """
    own = None if output is None else own_progress_path(output)
    path = own if checkpoint is None else checkpoint.expanduser()
    if path is None or (is_read_only and (fresh or not path.exists())):
        yield None
        return
    if path.is_dir():
        raise ValueError(f"{path} is a folder; name a file for the saved progress")
    is_own = own is not None and path.resolve() == own.resolve()
    with ExitStack() as stack:
        if own is not None and not is_own and not is_read_only:
            stack.enter_context(reserved(own))
        stack.enter_context(explaining_errors(path, is_own=checkpoint is None))
        if output is not None and not is_read_only and (is_own or not path.exists()):
            create_like(path, output)
        if is_own and not is_read_only:
            file = open_own(path, fresh=fresh and checkpoint is None)
        else:
            file = ProgressFile(path, is_exclusive=is_own, is_read_only=is_read_only)
        stack.enter_context(closing(file))
        journal = Journal(file, questions, must_forget=fresh and checkpoint is not None)
        yield journal
        journal.raise_if_failed()


class Journal:
    """A stage that saves answers. Unlike a cache, it stops the job if it cannot save one.

    It blocks its thread for the microseconds that SQLite takes. On the job's own event loop, the
    answers that arrive in one iteration share a commit, which happens before any new row starts.
    """

    needs_guard = False

    def __init__(self, file: ProgressFile, questions: QuestionSet, must_forget: bool) -> None:
        self.file = file
        self.must_forget = must_forget
        self.is_on_event_loop = False
        self.is_offline = False
        self._keys = QuestionKeys(questions)
        self._lock = threading.Lock()
        self._setup: bytes | None = None  # the same for every row of a job
        self._offline_depth: int | None = None
        self._depth_noted = 0
        self._is_commit_due = False
        self._failure: sqlite3.Error | None = None

    def go_offline(self, depth: int | None, recorded: Mapping[str, object] | None) -> None:
        """Send nothing. With `recorded`, use the answers of the last job with those settings."""
        self.is_offline, self._offline_depth = True, depth
        if recorded is not None:
            self._setup = self.file.last_setup(recorded)
            if self._setup is None:
                problem = "the saved progress records no such job, so say who was asked"
                raise TableError(problem, "provider", "typesafe")

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        state = self._state_key(request, inner)
        if not isinstance(state, bytes):
            return state
        with self._lock:
            self.raise_if_failed()
            parts, missing = self._find(state, request, inner)
        if missing and self.is_offline:
            parts.append(ValidationError("there is no saved answer", code=NOT_SAVED))
        elif missing:
            asked = request.replace(questions=self._keys.subset(missing)) if parts else request
            outcome = yield from inner(asked)
            if isinstance(outcome, DecisionResponse):
                with self._lock:
                    self._save(state, outcome, request, inner)
            if not parts:
                return outcome
            parts.insert(0, outcome)
        elif isinstance(parts[0], DecisionResponse) and list(parts[0]) == list(request.questions):
            return parts[0]
        return merge_outcomes(request.questions, parts)

    def forget(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        """A stage that deletes what is saved for each row and question, and asks nothing."""
        state = self._state_key(request, inner)
        if isinstance(state, bytes):
            with self._lock:
                for saved in self.file.find(state):
                    if (
                        left := self._keys.without_own_questions(saved.questions)
                    ) != saved.questions:
                        self.file.keep_only(saved.number, left)
                if self.file.began_under_version_1:
                    self.file.forget_version_1_entry(_version_1_key(request, inner))
        return finished(ValidationError("it was forgotten"))

    def save_depth(self, job: str, depth: int, agreement: float) -> None:
        with self._lock:
            self.file.save_depth(job, depth, agreement)

    def note_about_packing(self, pack: int | str | None) -> str | None:
        """A warning if the last job used larger packs than `pack`, whose answers are not reused."""
        depth = self.file.last_depth(self.file.last_setup({}) or b"")
        if isinstance(pack, str) or depth <= (pack or 1) or self.must_forget:
            return None
        return (
            f"Warning: the saved answers came from packs of up to {depth} rows, so they are paid "
            f"for again. To reuse them, give pack={depth}."
        )

    def raise_if_failed(self) -> None:
        if self._failure is not None:
            raise self._failure

    def _state_key(self, request: DecisionRequest, inner: Inner) -> bytes | ValidationError:
        if self._setup is None:
            setup = cache_key(request.replace(questions=ANY_QUESTION, state=""), inner)
            assert isinstance(setup, bytes)
            self._setup = setup
        state = inner.runtime.state_json(request)
        return sha256(self._setup + state).digest()[:16] if isinstance(state, bytes) else state

    def _find(
        self, state: bytes, request: DecisionRequest, inner: Inner
    ) -> tuple[list[Outcome], list[str]]:
        """The reusable saved answers, and the names of the questions that have none."""
        parts: list[Outcome] = []
        missing = list(request.questions)
        found = self.file.find(state)
        # The best first: a final answer, then one from a smaller pack, then the latest.
        for saved in sorted(found, key=_preference) if len(found) > 1 else found:
            if self._is_reusable(saved, request) and (
                part := self._keys.load(saved.questions, saved.entry, missing)
            ):
                parts.append(part)
                missing = [name for name in missing if name not in part]
        if missing and self.file.began_under_version_1:
            entry = self.file.version_1_entry(_version_1_key(request, inner))
            if (old := load_response(entry, request.questions)) and request.call.reuses(1):
                digests = self._keys.of(old, () if self.is_offline else _provisional(old))
                if part := self._keys.load(digests, entry or b"", missing):
                    self._save(state, part, request, inner)
                    parts.append(part)
                    missing = [name for name in missing if name not in part]
        if parts and request.call.depth > self._depth_noted:
            self._note_use(request, inner)
        return parts, missing

    def _is_reusable(self, saved: Saved, request: DecisionRequest) -> bool:
        if self.is_offline:
            self._offline_depth = self._offline_depth or self.file.last_depth(self._setup or b"")
            return saved.depth <= self._offline_depth
        is_current = saved.is_final or saved.number > self.file.last_number_at_open
        return is_current and request.call.reuses(saved.depth)

    def _save(
        self, state: bytes, response: DecisionResponse, request: DecisionRequest, inner: Inner
    ) -> None:
        entry, depth, provisional = dump_response(response), response.depth, _provisional(response)
        if len(provisional) < len(response):
            self.file.add(state, self._keys.of(response, provisional), depth, True, entry)
        if provisional:
            final = response.keys() - provisional
            self.file.add(state, self._keys.of(response, final), depth, False, entry)
        if request.call.depth > self._depth_noted:
            self._note_use(request, inner)
        if not self.is_on_event_loop:
            self.file.commit()
        elif not self._is_commit_due:
            self._is_commit_due = True
            asyncio.get_running_loop().call_soon(self._commit)

    def _note_use(self, request: DecisionRequest, inner: Inner) -> None:
        """Record the setup and depth for a later offline run. Called once there is an answer."""
        if not self.is_offline and not request.call.is_trial and self._setup is not None:
            self._depth_noted = request.call.depth
            self.file.note_use(self._setup, inner.metadata, self._depth_noted)

    def _commit(self) -> None:
        self._is_commit_due = False
        try:
            with self._lock:
                self.file.commit()
        except sqlite3.Error as error:
            self._failure = error


def _preference(saved: Saved) -> tuple[bool, int, int]:
    return not saved.is_final, saved.depth, -saved.number


def _provisional(response: DecisionResponse) -> list[str]:
    return [name for name, source in response.sources.items() if is_provisional(source)]


def _version_1_key(request: DecisionRequest, inner: Inner) -> str:
    key = cache_key(request, inner)
    return key.hex() if isinstance(key, bytes) else ""
