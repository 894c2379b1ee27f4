"""A job's saved answers: which store it uses, who it asks, and what it has there already."""

import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import Any

import minos_client
import minos_core
from minos_core import (
    Cache,
    DecisionError,
    DecisionRequest,
    DecisionResponse,
    Flow,
    Inner,
    Metadata,
    Outcome,
    Provider,
    Runtime,
    ValidationError,
)
from minos_core.authoring import cache_key, finished, merge_outcomes
from minos_core.internal import can_pack, encode_state, max_depth_of
from minos_data._jobs.draining import drain
from minos_data._jobs.job import Job
from minos_data._saved.opening import Opened, Wanted, open_places
from minos_data._saved.place import has_lasting_identity, is_in_dask_task, job_number
from minos_data._saved.question_keys import state_key
from minos_data._saved.results import RowResults
from minos_data._saved.reuse import Reuse
from minos_data._saved.saver import ANY_QUESTION, Saver, scope_of
from minos_data._saved.store import Setup
from minos_data._tables.source import STDIO
from minos_data._tables.table import TableError

_ROWS_SAMPLED = 200
# With only these, a row's result is what its provider answered.
_TRANSPARENT_STAGES = (
    minos_core.Telemetry,
    minos_core.Logging,
    minos_core.Record,
    minos_core.Retries,
    minos_core.CircuitBreaker,
    minos_core.Hedge,
    minos_core.Budget,
    minos_core.RateLimit,
)


@contextmanager
def open_saving(client: Any, job: Job, *, is_dry_run: bool = False) -> Iterator["Saving"]:
    """For an offline job, `client` may be None, or settings that choose among earlier jobs."""
    if job.offline and job.fresh:
        raise ValueError("an offline job cannot be fresh, since it would have no answers left")
    has_client = client is not None and not isinstance(client, Mapping)
    if not job.offline and not has_client:
        raise TypeError("a client is needed, unless the job is offline")
    output, source = _as_file(job.output), _as_file(job.table)
    near = next((each.absolute().parent for each in (output, source) if each), None)
    if near is None and not isinstance(job.table, str | os.PathLike):
        near = Path.cwd()
    if is_in_dask_task() or (has_client and not has_lasting_identity(client.provider)):
        near = None
    is_read_only = is_dry_run or job.offline
    with open_places(Wanted(job.checkpoint, output, near, job.fresh, is_read_only)) as opened:
        if job.offline and opened.store.path is None and opened.old is None:
            problem = "there are no saved answers here; to use others, name their file"
            raise TableError(problem, "checkpoint", "answers.db")
        saving = Saving(job, opened, output or f"{source and source.resolve()}", is_read_only)
        yield saving
        saving.saver.raise_if_failed()


def _as_file(given: object) -> Path | None:
    """A path, unless it is a stream or a device."""
    if not isinstance(given, str | os.PathLike) or str(given) == STDIO:
        return None
    path = Path(given)
    return path if path.is_file() or not path.exists() else None


class Saving:
    """Call `choose_client` first, and then run the job's rows through `stage`."""

    stage: RowResults
    _setup: Setup
    _first_scope: bytes

    def __init__(self, job: Job, opened: Opened, name: Path | str, is_read_only: bool) -> None:
        self._job, self._opened, self._store = job, opened, opened.store
        self._is_read_only = is_read_only
        self._is_use_noted = is_read_only
        self._number = job_number(name, self._store.path)
        self.reuse = Reuse(
            job=self._number,
            pack=job.pack or 1,
            fresh_from=self._fresh_start(),
            takes_own_shallower=isinstance(name, Path) or opened.is_named,
            is_offline=job.offline,
            max_offline_depth=job.pack if isinstance(job.pack, int) else math.inf,
        )
        self.saver = Saver(self._store, self.reuse)
        self.saver.ignores_names = job.ignores_names
        self.saver.is_read_only, self.saver.trusts_any_identity = is_read_only, opened.is_named

    @property
    def place(self) -> Path | None:
        """The file that the user named, or the default folder. None if nothing is saved."""
        path = self._store.path
        return path if path is None or self._opened.is_named else path.parent

    @property
    def began_under_version_1(self) -> bool:
        old = self._opened.old
        return old is not None and old.began_under_version_1 and not self._job.fresh

    def _fresh_start(self) -> int:
        start, has_ended = self._store.fresh_start(self._number)
        if self._job.fresh and has_ended:
            start = self._store.next_number()
            if not self._is_read_only:
                self._store.set_fresh_start(self._number, start, has_ended=False)
        return start

    def end(self, is_complete: bool) -> None:
        """Until a fresh job is complete, its rows that failed must not get their old answers."""
        if self.reuse.fresh_from and not self._is_read_only:
            start = 0 if is_complete else self.reuse.fresh_from
            with self.saver.lock:
                self._store.set_fresh_start(self._number, start, has_ended=True)

    def note_use(self) -> None:
        """Tell a later offline job who was asked. Call it once there is an answer."""
        if not self._is_use_noted:
            self._is_use_noted = True
            with self.saver.lock:
                self._store.note_use(self._number, self._setup)

    def choose_client(self, client: Any, states: Iterable[object]) -> Any:
        """`client`, or for an offline job with none, one that stands for an earlier job's."""
        if client is None or isinstance(client, Mapping):
            self._use(setup := self._earlier_setup(client or {}, states))
            self.saver.first_scope, self.stage.reads_results = self._first_scope, True
            client = minos_client.Client(_OfflineProvider(setup))
        else:
            self._use(*_identify(client, self._job.pack or 1))
        self.saver.is_on_event_loop = not isinstance(client, minos_client.Client)
        if self._job.offline and self._job.pack is None:
            earlier = (each for each in self._own_setups() if each.digest == self._setup.digest)
            self.reuse.pack = next(earlier, self._setup).pack
        if self.reuse.pack == "auto":
            self.reuse.approved = {name: found[0] for name, found in self.checks(client).items()}
        return client

    def _use(self, setup: Setup, first_scope: bytes | None = None) -> None:
        self._setup, self._first_scope = setup, first_scope or setup.first or b"no provider"
        self.stage = RowResults(self.saver, setup, self._job.sent_questions, self._opened.old)

    def _own_setups(self) -> list[Setup]:
        named, old = self._opened.named_output, self._opened.old
        number = self._number if named is None else job_number(named, self._store.path)
        return self._store.setups(number) + (old.setups() if old else [])

    def _earlier_setup(self, wanted: Mapping[str, object], states: Iterable[object]) -> Setup:
        """The set-up that last wrote this output, or else the only one that answered its rows."""
        if own := [each for each in self._own_setups() if _matches(each, wanted)]:
            return own[0]
        rows, found = list(islice(states, _ROWS_SAMPLED)), dict[bytes, Setup]()
        for setup in self._store.setups():
            if _matches(setup, wanted) and setup.digest not in found:
                self._use(setup)
                if any(map(self.saved_depth, rows)):
                    found[setup.digest] = setup
        if len(found) == 1:
            return next(iter(found.values()))
        if not found:
            problem = "no such job has saved answers here, so say who was asked"
            raise TableError(problem, "provider", "typesafe")
        names = ", ".join(dict.fromkeys(f"{s.model} at {s.provider}" for s in found.values()))
        raise ValueError(
            f"{len(found)} set-ups have saved answers for these rows ({names}); "
            "give the provider and model, or the settings, of the one that you mean"
        )

    def look_up(
        self, client: Any, depth: int | None, states: list[object]
    ) -> dict[int, DecisionResponse]:
        """Fetch the first provider's saved answers for many states at once, which is quicker.

        Given the job's `depth`, it returns by place the whole responses that no stage would change.
        """
        if self._store.path is None:
            return {}
        scope, most, saver = self._first_scope, client.limits.max_depth, self.saver
        encoded = (None if isinstance(s, DecisionError) else encode_state(s, most) for s in states)
        keys = {
            at: state_key(scope, each) for at, each in enumerate(encoded) if type(each) is bytes
        }
        questions, model = saver.keys_for(self._job.sent_questions), client.metadata.model
        depth = depth and (depth if can_pack(client.provider) else 1)
        responses: dict[int, Any] = {}
        with saver.lock:
            found = self._store.look_up(keys.values())
            for place, key in keys.items() if depth and self.stage.is_plain else ():
                if found[key]:
                    parts, missing = self.reuse.pick(found[key], questions, model, depth or 1, 1)
                    if not missing:
                        is_whole = len(parts) == 1
                        responses[place] = (
                            parts[0] if is_whole else merge_outcomes(questions.questions, parts)
                        )
            self._store.expect({key: found[key] for at, key in keys.items() if at not in responses})
        return responses

    def saved_depth(self, state: object) -> int | None:
        """How deep a job must pack to have all of a row's answers, or None if one is not saved."""
        encoded = state if isinstance(state, DecisionError) else encode_state(state, 1000)
        if not isinstance(encoded, bytes):
            return None
        return self.stage.saved_depth(encoded, self._first_scope)

    def problem_with_packing(self, client: Any, states: Iterable[object], count: int) -> str | None:
        """What to say if most rows have only packed answers, and the job did not ask for those."""
        old = self._opened.old
        setups = self._store.setups() + (old.setups() if old else [])
        if self._job.pack is not None or self._job.offline or all(s.pack == 1 for s in setups):
            return None
        sample = islice(states, 0, None, max(1, count // _ROWS_SAMPLED))
        depths = [self.saved_depth(s) for s in sample if not isinstance(s, DecisionError)]
        packed = Counter(depth for depth in depths if depth and depth > 1)
        if packed.total() * 2 <= len(depths):
            return None
        checks = self.checks(client).values()
        is_approved = len(checks) == len(self._job.sent_questions) and min(checks)[0] >= max(packed)
        pack = "auto" if is_approved else packed.most_common(1)[0][0]
        return (
            "most of these rows have saved answers that came from packs. To reuse them, give "
            f"pack={pack}. To ask each row again by itself, give pack=1"
        )

    def checks(self, client: Any) -> dict[str, tuple[int, float]]:
        """What the check of `pack="auto"` found, for each question that has had one."""
        questions, old, since = self._job.sent_questions, self._opened.old, self.reuse.fresh_from
        released = old.check_of(client, questions) if old and not since else None
        found = {n: self._store.check_of(self._check_key(n), since) or released for n in questions}
        most = max_depth_of(client.stages) or math.inf
        return {name: (int(min(each[0], most)), each[1]) for name, each in found.items() if each}

    def save_check(self, depth: int, agreement: float, is_lasting: bool) -> None:
        with self.saver.lock:
            for name in self._job.sent_questions.keys() - self.reuse.approved.keys():
                if is_lasting:
                    self._store.save_check(self._check_key(name), depth, agreement)
                self.reuse.approved[name] = depth

    def _check_key(self, name: str) -> bytes:
        question = self.saver.keys_for(self._job.sent_questions).digests[name]
        return sha256(self._first_scope + question + f"{self._setup.model}".encode()).digest()


def _identify(client: Any, pack: int | str) -> tuple[Setup, bytes]:
    """The client's set-up, and the scope of its first provider."""
    found: list[Any] = []

    def look(request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        found.extend((cache_key(request, inner), request.call.tenant))
        return finished(ValidationError("nothing is asked"))

    view = client.with_options(stages=[look, *client.stages])
    drain(view.evaluate_many(ANY_QUESTION, [""]), lambda outcome: None)
    digest, tenant = found
    scope, about = scope_of(sha256(client.provider.identity).digest(), tenant), client.metadata
    is_plain = all(map(_is_transparent, client.stages))
    endpoint = about.endpoint and about.endpoint.partition("?")[0]  # a query may hold a key
    setup = Setup(digest, scope if is_plain else None, about.provider, endpoint, about.model, pack)
    return setup, scope


def _is_transparent(stage: object) -> bool:
    if type(stage) is Cache:
        return stage.store is None and not stage.max_entries
    return type(stage) in _TRANSPARENT_STAGES


def _matches(setup: Setup, wanted: Mapping[str, object]) -> bool:
    base_url = str(wanted.get("base_url") or "").rstrip("/")
    return (
        wanted.get("provider") in (None, setup.provider)
        and wanted.get("model") in (None, setup.model)
        and (not base_url or (setup.endpoint or "").startswith(f"{base_url}/"))
    )


class _OfflineProvider(Provider):
    identity = b""

    def __init__(self, setup: Setup) -> None:
        self.metadata = Metadata(setup.provider, setup.endpoint, setup.model)

    def evaluate(self, request: DecisionRequest, runtime: Runtime) -> Flow[Outcome]:
        raise AssertionError("an offline job asks nothing")
