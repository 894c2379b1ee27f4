"""What a provider can be asked."""

from collections.abc import Mapping, Sequence, Set
from typing import Any

import msgspec

from minos_core._content.image import Image
from minos_core._errors import Failure, UnsupportedError
from minos_core._flow.request import DecisionRequest
from minos_core._questions.question_set import QuestionSet
from minos_core._support.settings import whole

TEXT_KINDS = frozenset({"noul", "choice", "score"})
ALL_KINDS = TEXT_KINDS | {"box"}
IMAGE_FORMATS = frozenset({"png", "jpeg", "gif", "webp"})


class Capabilities(msgspec.Struct, frozen=True, kw_only=True):
    """What a provider can be asked. None means no limit.

    A request that exceeds these is not sent, and gives `UnsupportedError`. The two token limits are
    the exception, since only the provider can count tokens. Dry runs and packing use them.

    Attributes:
        kinds: The kinds of question that it takes: `noul`, `choice`, `score` or `box`.
        max_questions: The most questions in a call.
        min_options: The fewest options in a choice.
        max_options: The most options in a choice.
        min_levels: The fewest levels in a score.
        max_levels: The most levels in a score.
        images: Whether it takes images.
        image_formats: The formats that it reads: `png`, `jpeg`, `gif` or `webp`.
        listing: Whether it can list its models.
        max_tokens: The most tokens in a whole request.
        max_state_tokens: The most tokens in the state plus the longest question.
        packs: Whether several rows may share a request. If it is None, a built-in provider keeps
            its own setting, and any other provider is not given packs.

    Raises:
        ValueError: A value is wrong.
    """

    kinds: Set[str] = TEXT_KINDS
    max_questions: int | None = None
    min_options: int = 1
    max_options: int | None = None
    min_levels: int = 1
    max_levels: int | None = None
    images: bool = False
    image_formats: Set[str] = IMAGE_FORMATS
    listing: bool = True
    max_tokens: int | None = None
    max_state_tokens: int | None = None
    packs: bool | None = None

    def __post_init__(self) -> None:
        for name, known in (("kinds", ALL_KINDS), ("image_formats", IMAGE_FORMATS)):
            given = frozenset(getattr(self, name))
            if not given <= known:
                raise ValueError(f"{name} must be a collection out of {sorted(known)}")
            msgspec.structs.force_setattr(self, name, given)
        for name in (
            "max_questions",
            "min_options",
            "max_options",
            "min_levels",
            "max_levels",
            "max_tokens",
            "max_state_tokens",
        ):
            if getattr(self, name) is not None or name.startswith("min"):
                whole(name, getattr(self, name))
        flags = self.images, self.listing, False if self.packs is None else self.packs
        if not all(isinstance(flag, bool) for flag in flags):
            raise ValueError("images, listing and packs must be True or False")

    def check(self, request: DecisionRequest) -> UnsupportedError | None:
        """For a provider: the error to return if `request` is past these limits, else None."""
        failures = question_failures(self, request.questions) + image_failures(self, request.images)
        return UnsupportedError(failures=failures) if failures else None


def override(base: Capabilities, given: Capabilities | Mapping[str, Any] | None) -> Capabilities:
    """A mapping changes only the fields that it names. A `Capabilities` replaces them all."""
    if given is None:
        return base
    if isinstance(given, Capabilities):
        return msgspec.structs.replace(given, packs=base.packs) if given.packs is None else given
    try:
        return Capabilities(**{**msgspec.structs.asdict(base), **given})
    except TypeError as error:
        raise ValueError(f"capabilities: {error}") from None


def question_failures(capabilities: Capabilities, questions: QuestionSet) -> list[Failure]:
    failures = []
    if capabilities.max_questions is not None and len(questions) > capabilities.max_questions:
        problem = f"{len(questions)} questions, but the provider takes {capabilities.max_questions}"
        failures.append(Failure("MIN202", None, problem))
    for name, question in questions.items():
        kind, count = question.kind, len(question.options)
        if kind not in capabilities.kinds:
            failures.append(Failure("MIN201", name, f"the provider takes no {kind} questions"))
        elif count:
            noun, least, most = (
                ("options", capabilities.min_options, capabilities.max_options)
                if kind == "choice"
                else ("levels", capabilities.min_levels, capabilities.max_levels)
            )
            if count < least or (most is not None and count > most):
                bound = f"at least {least}" if count < least else f"at most {most}"
                problem = f"{count} {noun}, but the provider takes {bound}"
                if kind == "choice" and count >= least:
                    problem += "; the Rounds stage can ask about them in groups"
                failures.append(Failure("MIN203", name, problem))
    return failures


def image_failures(capabilities: Capabilities, images: Sequence[Image]) -> list[Failure]:
    if images and not capabilities.images:
        return [Failure("MIN206", None, "the provider takes no images")]
    return [
        Failure("MIN206", None, f"image {number} is {image.format}, which the provider cannot read")
        for number, image in enumerate(images, 1)
        if image.format not in capabilities.image_formats
    ]


def capabilities_of(provider: object) -> Capabilities | None:
    declared = getattr(provider, "capabilities", None)
    return declared if isinstance(declared, Capabilities) else None
