"""The nouls that a tags question is asked as."""

from typing import Any

from minos_core._questions.kinds import Noul
from minos_core._questions.options import NO_OPTIONS
from minos_core._questions.question import Question


class TagNoul(Question[Noul]):
    """Whether one tag applies. Its wording does not depend on the other tags.

    Attributes:
        owner: The name of the tags question.
        tags: That question.
        tag: The option that this is about.
    """

    __slots__ = ("owner", "tag", "tags")

    def __init__(self, owner: str, tags: Question[Any], place: int) -> None:
        options, asked = tags._options, tags._wire.get("instructions")
        key, description = options.keys[place], options.descriptions[place]
        instructions: object = {"question": asked, "does_this_apply": {key: description}}
        if isinstance(asked, str | None) and isinstance(description, str | None):
            tag = f"{key}: {description}" if description else key
            instructions = f"{asked or ''}\nDoes this one apply? {tag}".lstrip()
        super().__init__("noul", instructions, None, NO_OPTIONS, None, [])
        self.owner, self.tags, self.tag = owner, tags, options.values[place]


def noul_names(name: str, question: Question[Any]) -> list[str]:
    return [f"{name}__{key}" for key in question._options.keys]


def as_nouls(name: str, question: Question[Any]) -> dict[str, Question[Any]]:
    names = noul_names(name, question)
    return {each: TagNoul(name, question, place) for place, each in enumerate(names)}
