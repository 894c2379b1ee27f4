"""Images that go with a state."""

import base64
import hashlib
import os
import re
from pathlib import Path

from minos_core._support.settings import Frozen

_SIGNATURE = re.compile(
    rb"(?P<png>\x89PNG)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8)|(?P<webp>RIFF....WEBP)", re.DOTALL
)


class Image(Frozen, fixed="path data format"):
    """A PNG, JPEG, GIF or WebP image to send with a state.

    Args:
        source: The bytes of the file, or its path. A path is read once for each call, and a file
            that cannot be read gives that call a `ValidationError`.

    Attributes:
        path: The path, or None if the image was made from bytes.
        data: The bytes. Empty for a path.
        format: `png`, `jpeg`, `gif` or `webp`. Empty for a path.

    Raises:
        ValueError: The bytes are in none of these formats.
    """

    def __init__(self, source: bytes | bytearray | memoryview | str | os.PathLike[str]) -> None:
        path, data, kind = None, b"", ""
        if isinstance(source, str | os.PathLike):
            path = Path(source)
        else:
            data = bytes(source)
            match = _SIGNATURE.match(data)
            if match is None:
                raise ValueError("the bytes are not a PNG, JPEG, GIF or WebP file")
            kind = str(match.lastgroup)
        self.path = path
        self.data = data
        self.format = kind
        self._digest = hashlib.sha256(data).digest()

    @property
    def placeholder(self) -> str:
        """Text that marks the image's position in a state or a question. Only for one from bytes.

        Most System One hosts show the image at that position. With other providers, or if the
        placeholder is not used, the image comes after the state.
        """
        return f"<image:{self._digest[:16].hex()}>"

    def __repr__(self) -> str:
        return f"Image({self.path or f'{self.format}, {len(self.data)} bytes'})"


def as_base64(image: Image) -> str:
    return base64.b64encode(image.data).decode()


def as_data_url(image: Image) -> str:
    return f"data:image/{image.format};base64,{as_base64(image)}"
