"""Undoes gzip or deflate, a chunk at a time."""

import zlib
from typing import Any

ENCODINGS = ("gzip", "x-gzip", "deflate")
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_GZIP = b"\x1f\x8b"


class Inflater:
    """`deflate` comes with or without its zlib wrapper, and gzip may have several members."""

    def __init__(self) -> None:
        self._member: Any = None
        self._opening = b""

    @property
    def is_whole(self) -> bool:
        return not self._opening and (self._member is None or self._member.eof)

    def inflate(self, data: bytes, most: int) -> bytes:
        """Up to `most` bytes. Raises `zlib.error` for anything but a compressed body."""
        inflated = bytearray()
        while data and len(inflated) < most:
            if self._member is None or self._member.eof:
                data, self._opening = self._opening + data, b""
                if len(data) < len(_GZIP):
                    self._opening = data
                    break
                self._member = self._begin(data)
            inflated += self._member.decompress(data, most - len(inflated))
            data = self._member.unused_data
        return bytes(inflated)

    def _begin(self, data: bytes) -> Any:
        if data.startswith(_GZIP):
            return zlib.decompressobj(_GZIP_OR_ZLIB)
        if self._member is not None:
            raise zlib.error("more follows the compressed body")
        is_wrapped = data[0] & 0x0F == 8 and int.from_bytes(data[:2]) % 31 == 0  # RFC 1950, 2.2
        return zlib.decompressobj(_GZIP_OR_ZLIB if is_wrapped else -zlib.MAX_WBITS)
