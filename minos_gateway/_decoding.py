"""Decodes a System One request into questions, a state and images."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Raw, Struct

from minos_core import Image, InvalidQuestionsError, QuestionSet
from minos_gateway._bodies import check_size
from minos_gateway._replies import InvalidFields

# Twice Jev's longest context. Decoding more would block the event loop for other requests.
MAX_TEXT = 2 * 1024 * 1024
_MAX_IMAGES = 100
_CACHED_SETS, _MAX_CACHED_SET_BYTES = 256, 32 * 1024
_MAX_PROBLEMS = 20
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class _Asset(Struct, forbid_unknown_fields=True):
    type: Literal["image"]
    format: str | None = None  # ignored: the format is detected from the bytes
    data_base64: bytes | None = None
    part: str | None = None


class _Body(Struct, forbid_unknown_fields=True):
    state: Raw
    questions: Raw
    model: str | None = None
    assets: dict[str, _Asset] | None = None


class DecodedRequest(NamedTuple):
    """A request's parts. `legends` maps each question to its levels, or None if not a score."""

    questions: QuestionSet
    legends: dict[str, Any]
    state: Any
    model: str | None
    images: list[Image]


_decode_body = msgspec.json.Decoder(_Body).decode
_decode_state = msgspec.json.Decoder(str | dict[str, Any] | list[Any]).decode
_decode_questions = msgspec.json.Decoder(dict[str, Any]).decode


def decode(data: bytes, parts: Mapping[str, bytes]) -> DecodedRequest:
    """Decode a JSON body. `parts` are the rest of a multipart body. Raises `HttpError`."""
    body: _Body = _read(_decode_body, data)
    check_size(len(body.state) + len(body.questions), MAX_TEXT, "the state and the questions")
    if body.model is not None and not (
        body.model.strip() and body.model.isprintable() and len(body.model) <= 200
    ):
        raise InvalidFields((("model",), "it must be a model's name"))
    state = _read(_decode_state, body.state, "state")
    if body.assets or parts:
        return _with_images(body, state, parts)
    read = _cached_set if len(body.questions) <= _MAX_CACHED_SET_BYTES else _parse_set
    return DecodedRequest(*read(bytes(body.questions)), state, body.model, [])


def _read(decoder: Any, data: bytes | Raw, *path: str) -> Any:
    try:
        return decoder(data)
    except _UNREADABLE as error:
        problem = (
            "it is nested too deeply" if isinstance(error, RecursionError) else f"{error!s:.300}"
        )
        field = re.search(r"field `(.*?)`$|at `\$\.(\w+)", problem)
        raise InvalidFields((path or ((field[1] or field[2],) if field else ()), problem)) from None


def _parse_set(data: bytes) -> tuple[QuestionSet, dict[str, Any]]:
    wire = _read(_decode_questions, data, "questions")
    return _checked(wire), _legends(wire)


_cached_set = lru_cache(_CACHED_SETS)(_parse_set)  # most programs repeat their questions


def _checked(wire: dict[str, Any]) -> QuestionSet:
    for name, question in wire.items():
        if isinstance(question, dict) and question.get("type") == "tags":
            raise InvalidFields((("questions", name), "the API has no tags; send a noul for each"))
    try:
        return QuestionSet.from_wire(wire, warn=False)
    except InvalidQuestionsError as error:
        problems = (
            (("questions", *filter(None, [each.question])), f"{each.message:.300}")
            for each in error.failures[:_MAX_PROBLEMS]
        )
        raise InvalidFields(*problems) from None


def _legends(wire: dict[str, Any]) -> dict[str, Any]:
    return {
        name: dict(enumerate(question["criteria"])) if question["type"] == "score" else None
        for name, question in wire.items()
    }


def _with_images(body: _Body, state: Any, parts: Mapping[str, bytes]) -> DecodedRequest:
    """Decode a request that has images.

    The caller's placeholders are replaced with Minos's own, so equal requests share a cache entry.
    """
    assets = body.assets or {}
    if len(assets) > _MAX_IMAGES or not all(4 <= len(name) <= 200 for name in assets):
        raise InvalidFields(
            (
                ("assets",),
                f"there may be {_MAX_IMAGES} at most, each with a name of 4 to 200 characters",
            )
        )
    if stray := parts.keys() - {asset.part for asset in assets.values()}:
        raise InvalidFields((("assets",), f"no asset names the part {min(stray)!r:.80}"))
    images = {name: _image(name, asset, parts) for name, asset in assets.items()}
    wire, rewriter = (
        _read(_decode_questions, body.questions, "questions"),
        _PlaceholderRewriter(images),
    )
    try:
        state, placed = rewriter.rewrite(state), rewriter.rewrite(wire)
    except RecursionError:
        raise InvalidFields(((), "it is nested too deeply")) from None
    if unused := images.keys() - rewriter.found:
        raise InvalidFields((("assets", min(unused)), "no text holds this placeholder"))
    in_order = list({images[name].placeholder: images[name] for name in rewriter.found}.values())
    ending = "\n\n".join(image.placeholder for image in in_order)
    if isinstance(state, str) and (state == ending or state.endswith(f"\n\n{ending}")):
        state = state.removesuffix(ending).removesuffix("\n\n")  # images go last by default
    return DecodedRequest(_checked(placed), _legends(wire), state, body.model, in_order)


def _image(name: str, asset: _Asset, parts: Mapping[str, bytes]) -> Image:
    data = asset.data_base64 if asset.part is None else parts.get(asset.part)
    if data is None:
        raise InvalidFields((("assets", name), "it needs data_base64, or a part that the body has"))
    try:
        return Image(data)
    except ValueError as error:
        raise InvalidFields((("assets", name), str(error))) from None


class _PlaceholderRewriter:
    def __init__(self, images: dict[str, Image]) -> None:
        self._images = images
        self._pattern = re.compile("|".join(map(re.escape, sorted(images, key=len, reverse=True))))
        self.found: dict[str, None] = {}  # the caller's placeholders, in order of first use

    def rewrite(self, data: Any) -> Any:
        if isinstance(data, dict):
            return {key: self.rewrite(value) for key, value in data.items()}
        if isinstance(data, list):
            return [self.rewrite(value) for value in data]
        return self._pattern.sub(self._replace, data) if isinstance(data, str) else data

    def _replace(self, match: re.Match[str]) -> str:
        self.found[match[0]] = None
        return self._images[match[0]].placeholder
