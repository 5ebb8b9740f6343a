"""The bytes of a response, in bounded pieces."""

import asyncio
import contextlib
import zlib
from collections.abc import AsyncIterable, AsyncIterator
from typing import cast

import httpx

from fsm_agent.providers.model import ModelError

MAX_INFLATED_BYTES = 32 << 20
PIECE_BYTES = 64 << 10


def pieces(response: httpx.Response) -> AsyncIterator[bytes]:
    """The body, inflated if need be. httpx's own iterators are slower, and have no size limit."""
    if response.is_stream_consumed:  # by a hook on the user's client
        return aiter(httpx.ByteStream(response.content))
    raw = aiter(cast(AsyncIterable[bytes], response.stream))
    encoding = response.headers.get("content-encoding", "").strip().lower()
    return raw if encoding in ("", "identity") else _inflated(raw, encoding)


async def start_of(body: AsyncIterator[bytes], seconds: float) -> bytes:
    """As much of the body as arrives in time, up to `PIECE_BYTES`. A failed read ends it."""
    start = b""
    with contextlib.suppress(Exception):
        async with asyncio.timeout(seconds):
            async for piece in body:
                start += piece
                if len(start) >= PIECE_BYTES:
                    break
    return start[:PIECE_BYTES]


async def _inflated(raw: AsyncIterator[bytes], encoding: str) -> AsyncIterator[bytes]:
    if encoding not in ("gzip", "x-gzip", "deflate"):
        raise ModelError(f"The reply is compressed as {encoding!r}, which was not asked for.")
    inflater, total = zlib.decompressobj(zlib.MAX_WBITS | 32), 0  # either kind of header
    async for data in raw:
        while not inflater.eof:
            try:
                piece = inflater.decompress(data, PIECE_BYTES)
            except zlib.error as error:
                raise ModelError(f"The compressed reply is damaged: {error}.", "retry") from None
            if not piece:
                break
            total += len(piece)
            if total > MAX_INFLATED_BYTES:
                raise ModelError(f"The reply inflates to more than {MAX_INFLATED_BYTES:,} bytes.")
            yield piece
            data = inflater.unconsumed_tail
            if data:
                await asyncio.sleep(0)  # one read may inflate a thousandfold: let others run
