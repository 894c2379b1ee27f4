"""Takes single answers out of a saved response, by a digest of each question."""

import warnings
from collections.abc import Collection, Iterable
from hashlib import sha256

import msgspec

from minos_core import DecisionResponse, QuestionSet
from minos_core.authoring import load_response

_SIZE = 12  # bytes of a digest
_SKIPPED = bytes(_SIZE)
_SOURCES = 6  # the index of the answers' sources in a stored entry's origin


class QuestionKeys:
    def __init__(self, questions: QuestionSet) -> None:
        self._questions = questions
        self._digests = {
            name: sha256(msgspec.json.encode([name, wire])).digest()[:_SIZE]
            for name, wire in questions.to_wire().items()
        }
        self._names = {digest: name for name, digest in self._digests.items()}
        self._subsets = {tuple(questions): questions}
        self.of_all = self.of(questions)

    def subset(self, names: Iterable[str]) -> QuestionSet:
        """A set of just these questions. It is cached, so that its JSON is encoded only once."""
        key = tuple(names)
        if key not in self._subsets:
            with warnings.catch_warnings(action="ignore"):  # the full set has already warned
                self._subsets[key] = QuestionSet({name: self._questions[name] for name in key})
        return self._subsets[key]

    def of(self, names: Iterable[str], skipped: Collection[str] = ()) -> bytes:
        return b"".join(_SKIPPED if name in skipped else self._digests[name] for name in names)

    def without_own_questions(self, digests: bytes) -> bytes:
        return b"".join(_SKIPPED if each in self._names else each for each in _split(digests))

    def load(
        self, digests: bytes, entry: bytes, wanted: Collection[str]
    ) -> DecisionResponse | None:
        """The answers in `entry` to questions that are `wanted`, or None if it has none."""
        if digests == self.of_all and len(wanted) == len(self._digests):
            return load_response(entry, self._questions)
        named = {self._names.get(digest, ""): place for place, digest in enumerate(_split(digests))}
        places = {name: place for name, place in named.items() if name in wanted}
        if not places:
            return None
        try:
            version, expires_at, answers, origin = msgspec.json.decode(entry)
            answers = [answers[place] for place in places.values()]
            if origin[_SOURCES]:
                origin[_SOURCES] = [origin[_SOURCES][place] for place in places.values()]
        except (msgspec.DecodeError, ValueError, LookupError, TypeError):
            return None  # a damaged entry is asked again
        part = msgspec.json.encode([version, expires_at, answers, origin])
        return load_response(part, self.subset(places))


def _split(digests: bytes) -> list[bytes]:
    return [digests[start : start + _SIZE] for start in range(0, len(digests), _SIZE)]
