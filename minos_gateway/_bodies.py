"""Reads a request's bytes, within a limit."""

import gzip
import io
import sys
import zlib
from collections.abc import AsyncGenerator
from typing import Any

from starlette.datastructures import Headers
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from minos_gateway._replies import CLIENT_DISCONNECTED, HttpError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_MAX_PARTS = 100
_DECOMPRESSORS: dict[bytes, Any] = {b"zstd": zstd.open, b"gzip": gzip.open}


async def read_body(request: Request, headers: dict[bytes, bytes], limit: int) -> bytes:
    """Read the body. `limit` applies to its size both before and after decompression."""
    encoding = headers.get(b"content-encoding", b"identity").lower()
    if encoding != b"identity" and encoding not in _DECOMPRESSORS:
        raise HttpError(415, "the only compressions are zstd and gzip")
    if (length := headers.get(b"content-length", b"0")).isdigit():
        check_size(int(length[:20]), limit)
    pieces, size, has_more = [], 0, True
    while has_more:
        message = await request.receive()
        if message["type"] == "http.disconnect":
            raise HttpError(CLIENT_DISCONNECTED, "the caller left")
        pieces.append(message.get("body", b""))
        size, has_more = size + len(pieces[-1]), message.get("more_body", False)
        check_size(size, limit)
    body = b"".join(pieces)
    if encoding in _DECOMPRESSORS:
        try:
            body = _DECOMPRESSORS[encoding](io.BytesIO(body)).read(limit + 1)
        except (zstd.ZstdError, zlib.error, OSError, EOFError):
            raise HttpError(400, f"the body is not valid {encoding.decode()}") from None
        check_size(len(body), limit)
    return body


def check_size(size: int, limit: int, what: str = "the body") -> None:
    if size > limit:
        raise HttpError(413, f"{what} may be {limit:,} bytes at most")


def is_multipart(headers: dict[bytes, bytes]) -> bool:
    return headers.get(b"content-type", b"").lower().startswith(b"multipart/")


async def read_parts(body: bytes, headers: Headers) -> dict[str, bytes]:
    async def stream() -> AsyncGenerator[bytes, None]:
        yield body

    limits = {"max_files": _MAX_PARTS, "max_fields": _MAX_PARTS, "max_part_size": len(body)}
    try:
        form = await MultiPartParser(headers, stream(), **limits).parse()
    except (MultiPartException, ValueError, LookupError) as error:
        raise HttpError(400, f"the body is not valid multipart/form-data: {error}") from None
    try:
        if len(form) != len(form.multi_items()):
            raise HttpError(400, "two parts of the body have one name")
        return {
            name: part.encode() if isinstance(part, str) else await part.read()
            for name, part in form.items()
        }
    finally:
        await form.close()
