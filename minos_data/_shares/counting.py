"""Counts one question's answers and labels in one group of rows."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from minos_data._shares.estimating import Stratum, estimate, is_plainly_not_random
from minos_data._shares.result import GroupShares, OptionShare

Options = tuple[str, ...]  # what an answer or a label has: one option, or any number of tags
_Rows = list[tuple[Options | None, Options, int]]  # an answer, a label, and the rows with both
_FAILED = object()


class _Text(Struct, gc=False):
    answer: Options | None
    labels: list[Options]
    rows: int = 0


class Counts:
    """Give it every labelled row with `label`, and then every row with `count`.

    A label holds for all the rows that repeat its text. So a common text is counted exactly, and
    is no evidence about the rest of the file.
    """

    def __init__(self) -> None:
        self.rows = self.failed = self.labelled = 0
        self.answered = Counter[str]()
        self._texts: dict[int, _Text] = {}

    def label(self, text: int, answer: Options | None, label: Options) -> None:
        self.labelled += 1
        self._texts.setdefault(text, _Text(answer, [])).labels.append(label)

    def count(self, text: int, answer: Options | None) -> None:
        self.rows += 1
        if answer is None:
            self.failed += 1
        else:
            for option in answer:
                self.answered[option] += 1
        if (known := self._texts.get(text)) is not None:
            known.rows += 1

    def shares(self, options: Sequence[str]) -> GroupShares:
        known, sample, common = self._split()
        rest = self.rows - sum(rows for _, _, rows in common)
        in_file = Counter[Any](self.answered) + Counter({_FAILED: self.failed})
        in_file.subtract(_tally(common))
        shares = {answer: in_file[answer] / (rest or 1) for answer in (*options, _FAILED)}
        size = sum(rows for _, _, rows in sample)
        is_random = not is_plainly_not_random(_tally(sample), size, shares)
        found = {}
        for option in options:
            answered = self.answered[option] / (self.rows - self.failed or 1)
            figures = self._estimate(option, answered, known, sample) if known and is_random else ()
            found[option] = OptionShare(answered, *figures)
        return GroupShares(self.rows, self.labelled, self.failed, is_random, found)

    def _split(self) -> tuple[_Rows, _Rows, _Rows]:
        """The rows whose label is known, the random sample, and the rows of common texts."""
        known, sample, common = Counter[Any](), Counter[Any](), Counter[Any]()
        for text in self._texts.values():
            if len(set(text.labels)) > 1:  # its labels disagree, so each holds only for its own row
                for counts in (known, sample):
                    counts.update((text.answer, label) for label in text.labels)
                continue
            pair = text.answer, text.labels[0]
            known[pair] += text.rows
            if text.rows > 1 and text.rows * len(self._texts) > self.rows:
                common[pair] += text.rows
            else:
                sample[pair] += 1
        return _as_rows(known), _as_rows(sample), _as_rows(common)

    def _estimate(
        self, option: str, answered: float, known: _Rows, sample: _Rows
    ) -> tuple[float, tuple[float, float]]:
        def counted(rows: _Rows) -> tuple[Counter[bool | None], Counter[bool | None]]:
            everyone, yeses = Counter[bool | None](), Counter[bool | None]()
            for answer, label, count in rows:
                stratum = None if answer is None else option in answer
                everyone[stratum] += count
                yeses[stratum] += count * (option in label)
            return everyone, yeses

        (sure, sure_yeses), (labelled, yeses) = counted(known), counted(sample)
        given = self.answered[option]
        sizes = {True: given, False: self.rows - self.failed - given, None: self.failed}
        strata = [
            Stratum(size - sure[key], labelled[key], yeses[key], answered if key is None else key)
            for key, size in sizes.items()
        ]
        return estimate(sure_yeses.total(), self.rows, strata)


def _as_rows(counts: Counter[Any]) -> _Rows:
    return [(answer, label, rows) for (answer, label), rows in counts.items()]


def _tally(rows: _Rows) -> Counter[Any]:
    counts = Counter[Any]()
    for answer, _, count in rows:
        for option in (_FAILED,) if answer is None else answer:
            counts[option] += count
    return counts
