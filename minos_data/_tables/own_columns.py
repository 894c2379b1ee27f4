"""Recognises the columns that Minos has added to a table."""

from collections.abc import Collection

PICKED, PICKED_SHARE = "picked", "picked_share"
MISTAKE_COLUMNS = ("line", "question", "label", "answer", "certainty", "state")
_ENDINGS = ("", "_certainty", "_source", "_model", "_expected", "_part")


def is_own_output(keys: Collection[str]) -> bool:
    is_suggested = PICKED in keys and any(key.endswith("_label") for key in keys)
    return bool(_answered(keys)) or is_suggested or set(MISTAKE_COLUMNS) <= set(keys)


def answer_columns(keys: Collection[str], questions: Collection[str] = ()) -> set[str]:
    """The columns that any run added, whatever its questions and prefix were."""
    errors = [key.removesuffix("error") for key in keys if key.endswith("error")]
    prefixes = {name: [p for p in errors if name.startswith(p)] for name in _answered(keys)}
    names = [name for name in prefixes if prefixes[name] or name in questions]
    whole = {name + ending for name in names for ending in _ENDINGS}
    whole |= {
        p + last for name in names for p in prefixes[name] for last in ("needs_review", "error")
    }
    starts = tuple(f"{name}_p_" for name in names)
    return {key for key in keys if key in whole or key.startswith(starts)}


def _answered(keys: Collection[str]) -> list[str]:
    return [key for key in keys if f"{key}_certainty" in keys]
