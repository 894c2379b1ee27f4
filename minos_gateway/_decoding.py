"""Decodes a System One request into questions, a state and images."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Raw, Struct

from minos_core import Image, InvalidQuestionsError, QuestionSet
from minos_gateway._bodies import check_size
from minos_gateway._replies import Invalid

MAX_TEXT = 2 * 1024 * 1024  # twice Jev's longest context. More would hold up other requests
_MOST_IMAGES = 100
_SETS_KEPT, _LARGEST_SET_KEPT = 256, 32 * 1024
_MOST_PROBLEMS = 20
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class _Asset(Struct, forbid_unknown_fields=True):
    type: Literal["image"]
    format: str | None = None  # the bytes themselves decide
    data_base64: bytes | None = None
    part: str | None = None


class _Body(Struct, forbid_unknown_fields=True):
    state: Raw
    questions: Raw
    model: str | None = None
    assets: dict[str, _Asset] | None = None


class Asked(NamedTuple):
    """`legends` has each question's name, with the levels that a score's answer repeats."""

    questions: QuestionSet
    legends: dict[str, Any]
    state: Any
    model: str | None
    images: list[Image]


_decode_body = msgspec.json.Decoder(_Body).decode
_decode_state = msgspec.json.Decoder(str | dict[str, Any] | list[Any]).decode
_decode_questions = msgspec.json.Decoder(dict[str, Any]).decode


def decode(data: bytes, parts: Mapping[str, bytes]) -> Asked:
    """`parts` are the other parts of a multipart body. Raises a `Refusal`."""
    body: _Body = _read(_decode_body, data)
    check_size(len(body.state) + len(body.questions), MAX_TEXT, "the state and the questions")
    if body.model is not None and not (
        body.model.strip() and body.model.isprintable() and len(body.model) <= 200
    ):
        raise Invalid((("model",), "it must be a model's name"))
    state = _read(_decode_state, body.state, "state")
    if body.assets or parts:
        return _with_images(body, state, parts)
    read = _known_set if len(body.questions) <= _LARGEST_SET_KEPT else _new_set
    return Asked(*read(bytes(body.questions)), state, body.model, [])


def _read(decoder: Any, data: bytes | Raw, *path: str) -> Any:
    try:
        return decoder(data)
    except _UNREADABLE as error:
        problem = (
            "it is nested too deeply" if isinstance(error, RecursionError) else f"{error!s:.300}"
        )
        field = re.search(r"field `(.*?)`$|at `\$\.(\w+)", problem)
        raise Invalid((path or ((field[1] or field[2],) if field else ()), problem)) from None


def _new_set(data: bytes) -> tuple[QuestionSet, dict[str, Any]]:
    wire = _read(_decode_questions, data, "questions")
    return _checked(wire), _legends(wire)


_known_set = lru_cache(_SETS_KEPT)(_new_set)  # most programs ask the same questions again and again


def _checked(wire: dict[str, Any]) -> QuestionSet:
    try:
        return QuestionSet.from_wire(wire, warn=False)
    except InvalidQuestionsError as error:
        problems = (
            (("questions", *filter(None, [each.question])), f"{each.message:.300}")
            for each in error.failures[:_MOST_PROBLEMS]
        )
        raise Invalid(*problems) from None


def _legends(wire: dict[str, Any]) -> dict[str, Any]:
    return {
        name: dict(enumerate(question["criteria"])) if question["type"] == "score" else None
        for name, question in wire.items()
    }


def _with_images(body: _Body, state: Any, parts: Mapping[str, bytes]) -> Asked:
    """The caller's placeholders become Minos's own, so that equal requests share a cache entry."""
    assets = body.assets or {}
    if len(assets) > _MOST_IMAGES or not all(4 <= len(name) <= 200 for name in assets):
        raise Invalid((("assets",), f"there may be {_MOST_IMAGES}, each under 4 to 200 characters"))
    if stray := parts.keys() - {asset.part for asset in assets.values()}:
        raise Invalid((("assets",), f"no asset names the part {min(stray)!r:.80}"))
    images = {name: _image(name, asset, parts) for name, asset in assets.items()}
    wire, placing = _read(_decode_questions, body.questions, "questions"), _Placing(images)
    try:
        state, placed = placing.put_in(state), placing.put_in(wire)
    except RecursionError:
        raise Invalid(((), "it is nested too deeply")) from None
    if unused := images.keys() - placing.found:
        raise Invalid((("assets", min(unused)), "no text holds this placeholder"))
    in_order = list({images[name].placeholder: images[name] for name in placing.found}.values())
    ending = "\n\n".join(image.placeholder for image in in_order)
    if isinstance(state, str) and (state == ending or state.endswith(f"\n\n{ending}")):
        state = state.removesuffix(ending).removesuffix("\n\n")  # images go last by default
    return Asked(_checked(placed), _legends(wire), state, body.model, in_order)


def _image(name: str, asset: _Asset, parts: Mapping[str, bytes]) -> Image:
    data = asset.data_base64 if asset.part is None else parts.get(asset.part)
    if data is None:
        raise Invalid((("assets", name), "it needs data_base64, or a part that the body has"))
    try:
        return Image(data)
    except ValueError as error:
        raise Invalid((("assets", name), str(error))) from None


class _Placing:
    def __init__(self, images: dict[str, Image]) -> None:
        self._images = images
        self._pattern = re.compile("|".join(map(re.escape, sorted(images, key=len, reverse=True))))
        self.found: dict[str, None] = {}  # in order

    def put_in(self, data: Any) -> Any:
        if isinstance(data, dict):
            return {key: self.put_in(value) for key, value in data.items()}
        if isinstance(data, list):
            return [self.put_in(value) for value in data]
        return self._pattern.sub(self._own, data) if isinstance(data, str) else data

    def _own(self, match: re.Match[str]) -> str:
        self.found[match[0]] = None
        return self._images[match[0]].placeholder
