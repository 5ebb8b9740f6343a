"""The client of the extra `fast`: httpx's requests over aiohttp's connections."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any, cast

import aiohttp
import httpx
from aiohttp.http import HttpProcessingError
from httpx_aiohttp import AiohttpTransport

from fsm_agent.providers.http.clients import Client

MAX_PLAIN_BODY_BYTES = 64 << 10


class _LargeBody(httpx.AsyncByteStream):
    """A body with a short first piece, since aiohttp copies that one to join it to the headers."""

    def __init__(self, content: bytes) -> None:
        self._content = content

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield self._content[:1]
        yield cast(bytes, memoryview(self._content)[1:])


class _Connector(aiohttp.TCPConnector):
    """Remembers the connection of the last request."""

    last: asyncio.Transport | None = None
    reused = False

    async def connect(self, *args: Any, **kwargs: Any) -> aiohttp.connector.Connection:
        self.reused = False
        connection = await super().connect(*args, **kwargs)
        self.reused, self.last = connection.transport is self.last, connection.transport
        return connection


class FastClient(AiohttpTransport, Client):
    errors = (*Client.errors, aiohttp.ClientError, HttpProcessingError)  # not all are translated
    _connector: _Connector | None = None

    def get_client(self) -> aiohttp.ClientSession:
        self._connector = _Connector(keepalive_timeout=self.limits.keepalive_expiry)
        return aiohttp.ClientSession(connector=self._connector, cookie_jar=aiohttp.DummyCookieJar())

    async def send(self, request: httpx.Request) -> httpx.Response:
        if len(request.content) > MAX_PLAIN_BODY_BYTES:
            request = httpx.Request(
                request.method,
                request.url,
                headers=request.headers,
                stream=_LargeBody(request.content),
                extensions=request.extensions,
            )
        try:
            return await self.handle_async_request(request)
        finally:
            self.reused = self._connector is not None and self._connector.reused

    async def aclose(self) -> None:
        """Abort the connection: closing it would first send the rest of a cancelled request."""
        if self._connector is not None and self._connector.last is not None:
            with contextlib.suppress(AttributeError):  # how asyncio says that it is long closed
                self._connector.last.abort()
        await super().aclose()
