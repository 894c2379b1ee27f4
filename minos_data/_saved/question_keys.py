"""The digests that answers are saved under, and single answers out of a saved response."""

from collections.abc import Callable, Collection, Iterable
from hashlib import sha256

import msgspec

from minos_core import DecisionResponse, QuestionSet, Source
from minos_core.authoring import load_response
from minos_core.internal import unchecked_set

WORDING_SIZE, _NAME_SIZE = 12, 4  # bytes of a question's digest
_SOURCES = 6  # the index of the answers' sources in a stored entry's origin
# Failures that someone will repair, such as a wrong key, an empty account or a wrong address.
SETUP_CAUSES = ("Unauthorized", "Http")


def is_provisional(source: Source) -> bool:
    """Whether this answer stands in for a provider that failed. The next job asks for it again."""
    return source.reason == "not_escalated" or source.cause in SETUP_CAUSES


def state_key(scope: bytes, state: bytes) -> bytes:
    """A table's row is the same whatever the order of its columns, and however a blank is held."""
    if state[0] == 123:  # an opening brace
        cells = msgspec.json.decode(state, type=dict[str, msgspec.Raw])
        named = [(name, None if bytes(cell) == b'""' else cell) for name, cell in cells.items()]
        state = msgspec.json.encode(dict(sorted(named, key=lambda pair: pair[0])))
    return sha256(scope + state).digest()[:16]


def _digest(name: str, wire: object) -> bytes:
    wording = sha256(msgspec.json.encode(wire)).digest()[:WORDING_SIZE]
    return wording + sha256(name.encode()).digest()[:_NAME_SIZE]


class QuestionKeys:
    """`digest` gives `size` bytes for a question, of which the first `compared` must match."""

    def __init__(
        self,
        questions: QuestionSet,
        digest: Callable[[str, object], bytes] = _digest,
        size: int = WORDING_SIZE + _NAME_SIZE,
        compared: int | None = None,
    ) -> None:
        self.questions, self.names = questions, list(questions)
        self.digests = {name: digest(name, wire) for name, wire in questions.to_wire().items()}
        self._size, self._compared = size, compared or size
        self._subsets = {tuple(questions): questions}
        self.of_all = self.of(questions)

    def subset(self, names: Iterable[str]) -> QuestionSet:
        """A set of just these questions. It is cached, so that its JSON is encoded only once."""
        key = tuple(names)
        if key not in self._subsets:
            self._subsets[key] = unchecked_set({name: self.questions[name] for name in key})
        return self._subsets[key]

    def of(self, names: Iterable[str], skipped: Collection[str] = ()) -> bytes:
        """Their digests, joined. Zeros stand for an answer that is to be skipped."""
        return b"".join(bytes(self._size) if n in skipped else self.digests[n] for n in names)

    def places_in(self, digests: bytes, wanted: Iterable[str]) -> dict[str, int]:
        """The place among `digests` of each question that is `wanted` and is there."""
        starts = enumerate(range(0, len(digests), self._size))
        places = {digests[start : start + self._compared]: place for place, start in starts}
        found = ((name, places.get(self.digests[name][: self._compared])) for name in wanted)
        return {name: place for name, place in found if place is not None}

    def load(
        self, digests: bytes, entry: bytes, wanted: Collection[str]
    ) -> DecisionResponse | None:
        """The answers in `entry` to questions that are `wanted`, or None if it has none."""
        if digests == self.of_all and len(wanted) == len(self.digests):
            return load_response(entry, self.questions)
        if not (places := self.places_in(digests, wanted)):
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
