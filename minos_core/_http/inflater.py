"""Undoes gzip or deflate, a chunk at a time."""

import zlib
from typing import Any

ENCODINGS = ("gzip", "x-gzip", "deflate")
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_GZIP_MAGIC = b"\x1f\x8b"


class Inflater:
    """Decompresses a body. `deflate` may lack its zlib wrapper; gzip may have several members."""

    def __init__(self) -> None:
        self._member: Any = None
        self._first_bytes = b""  # held until there are enough to tell the format

    @property
    def is_complete(self) -> bool:
        return not self._first_bytes and (self._member is None or self._member.eof)

    def inflate(self, data: bytes, most: int) -> bytes:
        """Decompress `data` into at most `most` bytes. Raises `zlib.error` if it is damaged."""
        inflated = bytearray()
        while data and len(inflated) < most:
            if self._member is None or self._member.eof:
                data, self._first_bytes = self._first_bytes + data, b""
                if len(data) < len(_GZIP_MAGIC):
                    self._first_bytes = data
                    break
                self._member = self._start_member(data)
            inflated += self._member.decompress(data, most - len(inflated))
            data = self._member.unused_data
        return bytes(inflated)

    def _start_member(self, data: bytes) -> Any:
        if data.startswith(_GZIP_MAGIC):
            return zlib.decompressobj(_GZIP_OR_ZLIB)
        if self._member is not None:
            raise zlib.error("more follows the compressed body")
        is_wrapped = data[0] & 0x0F == 8 and int.from_bytes(data[:2]) % 31 == 0  # RFC 1950, 2.2
        return zlib.decompressobj(_GZIP_OR_ZLIB if is_wrapped else -zlib.MAX_WBITS)
