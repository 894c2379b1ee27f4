"""Which saved answers a job may reuse, and which of them it prefers."""

import math

from msgspec import Struct

from minos_core import Outcome
from minos_data._saved.old_formats import OldEntry
from minos_data._saved.question_keys import QuestionKeys
from minos_data._saved.store import Saved


class Reuse(Struct, kw_only=True):
    """One job's rule.

    Attributes:
        job: The job's number in the store.
        pack: The job's depth, or `auto`.
        fresh_from: Answers with a lower number are not used.
        takes_own_shallower: Whether this job's answers from smaller packs will do. Another job's
            never do, or a comparison of two depths would compare an answer with itself.
        is_offline: Whether it sends nothing, so that another depth is better than no answer.
        max_offline_depth: The deepest such answer that will do.
        approved: With `auto`, the depth that the check approved, by question name.
    """

    job: int
    pack: int | str
    fresh_from: int = 0
    takes_own_shallower: bool = False
    is_offline: bool = False
    max_offline_depth: float = math.inf
    approved: dict[str, int] = {}

    def allows(self, saved: Saved, name: str, depth: int, min_depth: int) -> bool:
        if name in self.approved:
            return saved.depth <= self.approved[name]
        if depth in (saved.depth, saved.pack):
            return True
        is_own = self.takes_own_shallower and saved.job == self.job
        return min_depth <= saved.depth < depth and (is_own or self.pack == "auto")

    def pick(
        self, found: list[Saved], keys: QuestionKeys, model: str | None, depth: int, min_depth: int
    ) -> tuple[list[Outcome], list[str]]:
        """The answers to reuse from what was `found`, and the questions that are left."""
        # A pinned model also takes what it answered under an alias.
        usable = [
            saved
            for saved in found
            if (saved.number or 0) >= self.fresh_from
            and (saved.asked == model or (model is not None and saved.model == model))
        ]
        if len(usable) > 1:
            usable.sort(key=_preference)
        if self.is_offline:
            depth = self.pack if isinstance(self.pack, int) else 1
        parts: list[Outcome] = []
        missing = keys.names
        for saved in usable:
            allowed = [name for name in missing if self.allows(saved, name, depth, min_depth)]
            missing = take(saved, keys, allowed, missing, parts)
        for saved in usable if self.is_offline else ():
            if saved.depth <= self.max_offline_depth:
                missing = take(saved, keys, missing, missing, parts)
        return parts, missing


def _preference(saved: Saved) -> tuple[int, int, int]:
    """A fresh job's answers supersede older ones. Then a smaller pack wins, and then the latest."""
    return -saved.fresh_from, saved.depth, -(saved.number or 0)


def take(
    saved: Saved | OldEntry,
    keys: QuestionKeys,
    wanted: list[str],
    missing: list[str],
    parts: list[Outcome],
) -> list[str]:
    """Add the `wanted` answers that `saved` has to `parts`. Returns what is still `missing`."""
    if not wanted or not (part := keys.load(saved.questions, saved.entry, wanted)):
        return missing
    parts.append(part)
    return [] if len(part) == len(missing) else [name for name in missing if name not in part]
