"""Reads System One's own form of a question."""

from collections.abc import Mapping
from typing import Any

from minos_core._questions.options import NO_OPTIONS
from minos_core._questions.question import Question, box, choice, noul, score, tags

_FIELDS = ("type", "instructions", "criteria")


def question_from_wire(wire: object) -> Question[Any]:
    if dump := getattr(wire, "model_dump", None):  # the official SDK's are pydantic models
        wire = dump()
    if not isinstance(wire, Mapping):
        return _invalid_question(f"expected an object with a type, not {type(wire).__name__}")
    question = _by_kind(wire.get("type"), wire.get("instructions"), wire.get("criteria"))
    question._findings.extend(
        ("MIN101", f"unknown field {field!r}; a question has {', '.join(_FIELDS)}")
        for field in wire
        if field not in _FIELDS
    )
    return question


def _by_kind(kind: object, instructions: Any, criteria: Any) -> Question[Any]:
    if kind == "choice":
        return choice(instructions, () if criteria is None else criteria)
    if kind == "tags":
        return tags(instructions, () if criteria is None else criteria)
    if kind == "score":
        if isinstance(criteria, Mapping):
            return _invalid_question("a score's criteria are a list, lowest first")
        return score(instructions, () if criteria is None else criteria)
    if kind == "box":
        return _invalid_question("a box takes no criteria") if criteria else box(instructions)
    if kind != "noul":
        return _invalid_question(f"type must be noul, choice, score, tags or box, not {kind!r}")
    sides = {} if criteria is None else criteria
    if not isinstance(sides, Mapping) or not sides.keys() <= {"true", "false"}:
        return _invalid_question('the criteria of a noul are an object with "true" and "false"')
    question = noul(instructions, true=sides.get("true"), false=sides.get("false"))
    if criteria is not None:
        # A side given as null is sent as null, so that the request is the one written.
        described = question._wire.get("criteria", {})
        question._wire["criteria"] = {side: described.get(side) for side in sides}
    return question


def _invalid_question(problem: str) -> Question[Any]:
    return Question("noul", None, None, NO_OPTIONS, None, [("MIN101", problem)])
