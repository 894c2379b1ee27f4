"""Instructions and descriptions."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import msgspec

from minos_core._content.plain import NotJson, encode, to_plain

MAX_DEPTH = 60


class Criterion(msgspec.Struct, frozen=True):
    """A description, with examples of what does and does not belong under it.

    Attributes:
        description: What the option, level or side means.
        examples: Texts that belong under it. A single string counts as one example.
        not_for: Texts that do not, in the same form.
    """

    description: str
    examples: Sequence[str] = ()
    not_for: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name in ("examples", "not_for"):
            given = getattr(self, name) or ()
            msgspec.structs.force_setattr(
                self, name, (given,) if isinstance(given, str) else tuple(given)
            )


Content: TypeAlias = str | Criterion | Mapping[str, Any] | Sequence[Any]
Findings: TypeAlias = list[tuple[str, str]]  # a rule's id and what breaks it


def read_content(content: object, what: str, findings: Findings) -> Any:
    """`content` as plain JSON data, or None. What is wrong with it goes into `findings`."""
    if content is None or (type(content) is str and content.isascii() and content.strip()):
        return content
    if isinstance(content, Criterion):
        content = _criterion_to_wire(content, what, findings)
    try:
        plain = to_plain(content, MAX_DEPTH)
    except NotJson as fault:
        findings.append(("MIN108" if fault.too_deep else "MIN109", fault.describe(what)))
        return None
    if not isinstance(plain, str):
        plain = msgspec.json.decode(encode(plain))
    if not isinstance(plain, str | dict | list):
        findings.append(("MIN109", f"{what} must be text, an object or an array"))
    elif not (plain.strip() if isinstance(plain, str) else plain):
        findings.append(("MIN003", f"{what} is blank"))
    return plain


def _criterion_to_wire(criterion: Criterion, what: str, findings: Findings) -> object:
    lists = {"examples": criterion.examples, "not_for": criterion.not_for}
    used = {name: entries for name, entries in lists.items() if entries}
    if not used:
        return criterion.description
    texts = (criterion.description, *criterion.examples, *criterion.not_for)
    if any(isinstance(text, str) and not text.strip() for text in texts):
        findings.append(("MIN003", f"{what} has a blank entry"))
    return {"description": criterion.description, **used}


def as_text(content: Any) -> str:
    """Instructions or a description as text, for a model that takes only strings.

    Args:
        content: Plain data, as `Question.instructions` and `Question.criteria` give it.

    Returns:
        A string unchanged, "" for None, a line for each part of what was declared as a `Criterion`,
        and JSON for other data.
    """
    if content is None or isinstance(content, str):
        return content or ""
    if not _is_criterion(content):
        return encode(content).decode()
    lines = [content["description"]]
    for field, label in (("examples", "Examples"), ("not_for", "Not for")):
        if content.get(field):
            lines.append(f"{label}: {'; '.join(content[field])}")
    return "\n".join(lines)


def _is_criterion(content: Any) -> bool:
    if not isinstance(content, dict) or not isinstance(content.get("description"), str):
        return False
    return all(
        name in ("examples", "not_for")
        and isinstance(entries, list)
        and all(isinstance(entry, str) for entry in entries)
        for name, entries in content.items()
        if name != "description"
    )
