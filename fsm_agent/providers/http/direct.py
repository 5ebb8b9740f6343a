"""The client of the base install: one connection of httpcore, on which httpx is built.

A client serves one request at a time, so httpx's pool would only add a tenth to the cost of a turn.
"""

import ssl
from collections.abc import AsyncIterable, AsyncIterator
from typing import cast

import httpcore
import httpx

from fsm_agent.providers.http import sockets


class DirectClient:
    drops: tuple[type[Exception], ...] = (httpcore.NetworkError, httpcore.RemoteProtocolError)
    errors = (*drops, httpcore.ProtocolError, httpcore.TimeoutException, OSError)

    def __init__(self, verify: ssl.SSLContext, limits: httpx.Limits) -> None:
        self.reused = False
        self._tls, self._keep_alive = verify, limits.keepalive_expiry
        self._connection: httpcore.AsyncHTTPConnection | None = None

    async def send(self, request: httpx.Request) -> httpx.Response:
        url = request.url
        place = httpcore.URL(
            scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path
        )
        connection = await self._fit_connection(place)
        response = await connection.handle_async_request(
            httpcore.Request(
                request.method,
                place,
                headers=request.headers.raw,
                content=request.content,
                extensions=request.extensions,
            )
        )
        return httpx.Response(response.status, headers=response.headers, stream=_Body(response))

    async def aclose(self) -> None:
        if self._connection is not None:
            await self._connection.aclose()

    async def _fit_connection(self, place: httpcore.URL) -> httpcore.AsyncHTTPConnection:
        """One on which the server has said anything while it was idle counts as expired."""
        last = self._connection
        if last is not None and last.is_available() and not last.has_expired():
            self.reused = True
            return last
        self.reused = False
        await self.aclose()
        self._connection = httpcore.AsyncHTTPConnection(
            place.origin, self._tls, self._keep_alive, network_backend=sockets.backend()
        )
        return self._connection


class _Body(httpx.AsyncByteStream):
    def __init__(self, response: httpcore.Response) -> None:
        self._response = response

    def __aiter__(self) -> AsyncIterator[bytes]:
        return aiter(cast(AsyncIterable[bytes], self._response.stream))

    async def aclose(self) -> None:
        await self._response.aclose()
