"""Reads a call's images from their files."""

from collections.abc import Iterable

from minos_core._content.image import Image
from minos_core._errors import ValidationError
from minos_core._flow.effects import Flow, Invoke


def load_images(images: Iterable[Image]) -> Flow[tuple[Image, ...] | ValidationError]:
    loaded = []
    for image in images:
        if not isinstance(image, Image):
            raise TypeError(f"images must hold Image objects, not {type(image).__name__}")
        try:
            loaded.append(Image((yield Invoke(image.path.read_bytes))) if image.path else image)
        except TimeoutError:
            raise  # the call's deadline passed, which is not the image's fault
        except (OSError, ValueError) as error:
            return ValidationError(f"cannot read {image.path}: {error}", code="invalid_image")
    return tuple(loaded)
