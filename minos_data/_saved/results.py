"""A job's outermost stage. It deals with whole rows, after routing and before any other stage.

A row's result is saved only if stages may have changed it, and is read only by a job that runs no
stages: an offline one, or a dry run. Results from earlier releases are read by every job.
"""

from msgspec.structs import replace

from minos_core import DecisionRequest, DecisionResponse, Flow, Inner, Outcome, QuestionSet
from minos_core.authoring import merge_outcomes
from minos_core.internal import dump_without_ids
from minos_data._saved.old_formats import OldEntry, OldProgress, old_keys
from minos_data._saved.question_keys import is_provisional, state_key
from minos_data._saved.reuse import take
from minos_data._saved.saver import Saver
from minos_data._saved.store import Saved, Setup


class RowResults:
    needs_guard = False

    def __init__(
        self, saver: Saver, setup: Setup, questions: QuestionSet, old: OldProgress | None
    ) -> None:
        self._saver, self._setup, self._reuse = saver, setup, saver.reuse
        self._keys, self._old, self._old_keys = saver.keys_for(questions), old, old_keys(questions)
        self.reads_results = False
        # A fresh job saves its results to show that they supersede those of an earlier release.
        supersedes = old is not None and self._reuse.fresh_from > 0
        self._saves_results = setup.first is None or supersedes

    @property
    def is_plain(self) -> bool:
        """Whether each row's result is just what its provider answered."""
        return not (self._saves_results or self.reads_results or self._old)

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        request = replace(request, call=replace(request.call, saver=self._saver))
        return inner(request) if self.is_plain else self._answer(request, inner)

    def _answer(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        state = inner.runtime.state_json(request)
        if not isinstance(state, bytes):
            return (yield from inner(request))
        parts: list[Outcome] = []
        missing, outcome = self._keys.names, None
        if self.reads_results or self._old:
            with self._saver.lock:
                results = self._results_for(state)
                if self.reads_results:
                    missing = self._take_results(results, parts, request)
                if missing and self._old and not self._reuse.fresh_from:
                    missing = self._take_old(state, results, missing, parts, request, inner)
        if missing:
            asked = request.replace(questions=self._keys.subset(missing)) if parts else request
            try:
                outcome = yield from inner(asked)
            finally:
                self._saver.end_row(request.call.rows[0], outcome)
            parts.insert(0, outcome)
        if self._saves_results and isinstance(outcome, DecisionResponse):
            self._save(state, outcome, request)
        return parts[0] if len(parts) == 1 else merge_outcomes(request.questions, parts)

    def _results_for(self, state: bytes) -> list[Saved]:
        """The latest first, and this job's before any other's."""
        found = self._saver.store.find(state_key(self._setup.digest, state))
        current = (each for each in found if (each.number or 0) >= self._reuse.fresh_from)
        return sorted(current, key=lambda each: (each.job == self._reuse.job, each.number))[::-1]

    def _take_results(
        self, results: list[Saved], parts: list[Outcome], request: DecisionRequest
    ) -> list[str]:
        missing, depths = self._keys.names, (request.call.depth, request.call.min_depth)
        for saved in results:
            wanted = missing if saved.depth <= self._reuse.max_offline_depth else []
            if not self._reuse.is_offline:
                is_final = saved.asked is None
                wanted = [n for n in missing if is_final and self._reuse.allows(saved, n, *depths)]
            missing = take(saved, self._keys, wanted, missing, parts)
        return missing

    def _take_old(
        self,
        state: bytes,
        results: list[Saved],
        missing: list[str],
        parts: list[Outcome],
        request: DecisionRequest,
        inner: Inner,
    ) -> list[str]:
        assert self._old is not None
        fresh = b"".join(each.questions for each in results if each.fresh_from)
        superseded = self._keys.places_in(fresh, missing)
        entries = self._old.find(self._setup.digest, state)
        if self._old.began_under_version_1:
            entries += self._old.find_version_1(self._setup.digest, state, request, inner)
        for entry in entries:
            wanted = [n for n in missing if n not in superseded and self._allows(entry, n, request)]
            missing = take(entry, self._old_keys, wanted, missing, parts)
        return missing

    def _allows(self, entry: OldEntry, name: str, request: DecisionRequest) -> bool:
        if self._reuse.is_offline:
            return entry.depth <= self._reuse.max_offline_depth
        is_approved = entry.depth <= self._reuse.approved.get(name, 0)
        return entry.is_final and (is_approved or request.call.reuses(entry.depth))

    def _save(self, state: bytes, response: DecisionResponse, request: DecisionRequest) -> None:
        if request.call.is_trial or self._saver.is_read_only or self._saver.store.path is None:
            return
        key, entry = state_key(self._setup.digest, state), dump_without_ids(response)
        mark = "provisional" if any(map(is_provisional, response.sources.values())) else None
        blank = self._saver.blank(key, self._keys.of(response), mark, request.call.depth)
        saved = blank._replace(depth=response.depth, entry=entry)
        with self._saver.lock:
            results = self._results_for(state) if response.is_cached else []
        if not results or results[0]._replace(number=None) != saved:
            self._saver.add(saved)

    def saved_depth(self, state: bytes, first_scope: bytes) -> int | None:
        """How deep a job must pack to have all of a row's answers, or None if one is not saved.

        It runs no stage, so it is an estimate.
        """
        setup, store, model = self._setup, self._saver.store, self._setup.model
        found = self._results_for(state) + [
            each
            for each in store.find(state_key(first_scope, state))
            if model in (each.asked, each.model) and (each.number or 0) >= self._reuse.fresh_from
        ]
        depths = [(self._keys, each.questions, each.depth) for each in found]
        if self._old and not self._reuse.fresh_from:
            old = self._old.find(setup.digest, state)
            depths += [(self._old_keys, each.questions, each.depth) for each in old]
        least: dict[str, int] = {}
        for keys, digests, depth in depths:
            for name in keys.places_in(digests, keys.names):
                needed = 1 if depth <= self._reuse.approved.get(name, 0) else depth
                least[name] = min(needed, least.get(name, needed))
        return max(least.values()) if len(least) == len(self._keys.names) else None
