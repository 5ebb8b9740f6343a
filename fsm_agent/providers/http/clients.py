"""Ways to send a request. Each can tell whether it used a connection that was already open."""

from abc import ABC, abstractmethod
from typing import Any

import httpx

CONNECT_SECONDS = 10.0
KEEP_ALIVE_SECONDS = 60.0

# No read timeout: the run has an idle timeout and a duration budget of its own.
TIMEOUT = httpx.Timeout(None, connect=CONNECT_SECONDS)

_HTTPX_DEFAULT_TIMEOUT = httpx.Timeout(5.0)


class Client(ABC):
    """Serves one request at a time, and follows no redirect."""

    # What it raises when the network fails. UnicodeError is for a host name that DNS cannot carry.
    errors: tuple[type[Exception], ...] = (httpx.TransportError, OSError, UnicodeError)
    reused = False  # the last request went over a connection that was already open

    @abstractmethod
    async def send(self, request: httpx.Request) -> httpx.Response: ...

    @abstractmethod
    async def aclose(self) -> None: ...

    def _watch(self, request: httpx.Request) -> None:
        """Set `reused` from httpx's trace of the request: whether it connects before it sends."""
        self.reused, extensions = False, request.extensions
        connection: Any = None

        async def trace(step: str, details: dict[str, Any]) -> None:
            nonlocal connection
            if step.endswith(".connect_tcp.complete"):
                connection = details["return_value"]
            elif step.endswith(".start_tls.failed") and connection:
                await connection.aclose()  # httpx leaves it open if the handshake is cancelled
            elif step.endswith(".send_request_headers.started"):
                self.reused = connection is None
                if details["request"].method != b"CONNECT":
                    extensions.pop("trace", None)  # tracing the later steps only costs time

        extensions["trace"] = trace


class HttpxClient(Client):
    """httpx's transport without its client, which would add cookies, redirects and a log."""

    def __init__(self, **settings: Any) -> None:
        self._transport = httpx.AsyncHTTPTransport(**settings)

    async def send(self, request: httpx.Request) -> httpx.Response:
        self._watch(request)
        return await self._transport.handle_async_request(request)

    async def aclose(self) -> None:
        await self._transport.aclose()


class UsersClient(Client):
    """The user's own client, with its headers, hooks and any timeout that they chose."""

    def __init__(self, client: httpx.AsyncClient) -> None:
        self._client = client

    async def send(self, request: httpx.Request) -> httpx.Response:
        chosen = self._client.timeout
        request = self._client.build_request(
            request.method,
            request.url,
            content=request.content,
            headers=request.headers,
            timeout=TIMEOUT if chosen == _HTTPX_DEFAULT_TIMEOUT else chosen,
        )
        self._watch(request)
        return await self._client.send(request, stream=True, follow_redirects=False)

    async def aclose(self) -> None:
        """It stays open: it is the user's."""
