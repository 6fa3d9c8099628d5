"""Reading a request's body within the limits on its size and time."""

import asyncio
import time
import zlib
from collections.abc import Callable

from starlette.requests import Request
from starlette.types import Message

from dgdeploy.runtime.server.limits import Limits, Place, Refusal, client_gone

ENCODINGS = ("identity", "gzip", "deflate")
GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
HANG_UP = {"Connection": "close"}


async def read_body(request: Request, limits: Limits, place: Place, write: Callable[[bytes], object]) -> None:
    """Pass on the inflated body, a piece at a time. Bytes count as they arrive, so a mere promise holds none."""
    # The HTTP parser drops the body of such a request. Java's client sends them by default.
    if request.headers.get("upgrade") and "upgrade" in request.headers.get("connection", "").lower():
        raise Refusal("The request asks to upgrade its protocol", "Set the client to HTTP/1.1.", 400, HANG_UP)
    declared = int(request.headers.get("content-length", 0))
    _require_size(declared, limits)
    place.capacity.require_room("bytes", declared)
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in ENCODINGS:
        raise Refusal(f"The Content-Encoding {encoding!r} is unknown", "Use gzip, deflate or none.", 415)
    inflater = None if encoding == "identity" else zlib.decompressobj(GZIP_OR_ZLIB)
    deadline, received, kept, more = time.monotonic() + limits.upload_seconds, 0, 0, True
    while more:
        message = await _next_message(request, limits, deadline)
        piece, more = message.get("body", b""), message.get("more_body", False)
        received += len(piece)
        try:
            piece = inflater.decompress(piece, limits.body_bytes - kept + 1) if inflater else piece
        except zlib.error as error:
            raise _damaged(encoding) from error
        kept += len(piece)
        _require_size(max(received, kept), limits)
        if inflater and (inflater.unused_data or not (more or inflater.eof)):
            raise _damaged(encoding)
        place.take("bytes", len(piece))
        write(piece)


async def _next_message(request: Request, limits: Limits, deadline: float) -> Message:
    try:
        message = await asyncio.wait_for(request.receive(), min(limits.pause_seconds, deadline - time.monotonic()))
    except asyncio.TimeoutError:
        cause = f"The upload paused for {limits.pause_seconds:g} s, or took over {limits.upload_seconds:g} s"
        raise Refusal(cause, "Send it again, or send less at once.", 408, HANG_UP) from None
    if message["type"] == "http.disconnect":
        raise client_gone()
    return message


def _require_size(size: int, limits: Limits) -> None:
    if size > limits.body_bytes:
        cause = f"The body is over the limit of {limits.body_bytes:,} bytes"
        raise Refusal(cause, "Send fewer or smaller images.", 413)


def _damaged(encoding: str) -> Refusal:
    return Refusal(f"The body is not one whole {encoding} stream", "Compress it again, or send it plain.")
