"""The client of the extra `fast`: httpx's requests over aiohttp's connections."""

from collections.abc import AsyncIterator
from typing import cast

import aiohttp
import httpx
from aiohttp.http import HttpProcessingError
from httpx_aiohttp import AiohttpTransport

MAX_PLAIN_BODY_BYTES = 64 << 10


class _LargeBody(httpx.AsyncByteStream):
    """aiohttp copies the first piece of a body to join it to the headers, so that one is short."""

    def __init__(self, content: bytes) -> None:
        self._content = content

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield self._content[:1]
        yield cast(bytes, memoryview(self._content)[1:])


class FastClient(AiohttpTransport):
    reused = False
    drops: tuple[type[Exception], ...] = (httpx.NetworkError, httpx.RemoteProtocolError)
    # The transport translates only some of aiohttp's errors.
    errors: tuple[type[Exception], ...] = (
        httpx.TransportError,
        OSError,
        aiohttp.ClientError,
        HttpProcessingError,
    )

    def get_client(self) -> aiohttp.ClientSession:
        tracing = aiohttp.TraceConfig()
        tracing.on_connection_reuseconn.append(self._note_reuse)
        tracing.freeze()
        session = super().get_client()
        session.trace_configs.append(tracing)
        return session

    async def send(self, request: httpx.Request) -> httpx.Response:
        self.reused = False
        if len(request.content) > MAX_PLAIN_BODY_BYTES:
            request = httpx.Request(
                request.method,
                request.url,
                headers=request.headers,
                stream=_LargeBody(request.content),
                extensions=request.extensions,
            )
        return await self.handle_async_request(request)

    async def _note_reuse(self, *_details: object) -> None:
        self.reused = True
