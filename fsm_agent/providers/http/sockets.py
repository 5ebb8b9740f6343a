"""httpcore's network backend, on asyncio's own transports.

Its default goes through anyio, which gives up the event loop and sets up a cancel scope at every
read and write. Only connecting has a timeout here: silence is for the loop to judge.
"""

import asyncio
import contextlib
import ssl
from collections.abc import AsyncIterator
from typing import Any, Self, cast

import httpcore

MAX_UNREAD_BYTES = 256 << 10
NEXT_ADDRESS_SECONDS = 0.25  # before another of a host's addresses is tried too (RFC 8305)

_CLOSED = "The server closed the connection."


def backend() -> httpcore.AsyncNetworkBackend | None:
    """None leaves the default to other loops, such as uvloop, which cannot race addresses."""
    return _Backend() if isinstance(asyncio.get_running_loop(), asyncio.BaseEventLoop) else None


class _Backend(httpcore.AsyncNetworkBackend):
    async def connect_tcp(
        self, host: str, port: int, timeout: float | None = None, *_: Any, **_unused: Any
    ) -> httpcore.AsyncNetworkStream:
        async with _connecting(timeout):
            connection = await asyncio.get_running_loop().create_connection(
                _Stream, host, port, happy_eyeballs_delay=NEXT_ADDRESS_SECONDS
            )
        return connection[1]


class _Stream(asyncio.Protocol, httpcore.AsyncNetworkStream):
    def __init__(self) -> None:
        self._socket: asyncio.Transport
        self._transport: asyncio.Transport  # the socket, or TLS over it
        self._unread, self._news = bytearray(), asyncio.Event()
        self._paused = self._ended = self._lost = False
        self._error: Exception | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._unread += data
        if len(self._unread) > MAX_UNREAD_BYTES and not self._paused:
            self._paused = True
            self._transport.pause_reading()
        self._news.set()

    def eof_received(self) -> None:
        self._ended = True
        self._news.set()

    def connection_lost(self, error: Exception | None) -> None:
        self._lost, self._error = True, error
        self.eof_received()

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        """What arrived before a reset is still given."""
        while not (self._unread or self._ended):
            self._news.clear()
            await self._news.wait()
        if not self._unread and self._error is not None:
            raise httpcore.ReadError(str(self._error)) from self._error
        data = bytes(self._unread[:max_bytes])
        del self._unread[:max_bytes]
        if self._paused and not (self._unread or self._ended):
            self._paused = False
            self._transport.resume_reading()
        return data

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        """It does not wait, so a server that refuses a long request is heard before its end."""
        if self._ended or self._socket.is_closing():
            raise httpcore.WriteError(_CLOSED)
        self._transport.write(buffer)

    async def aclose(self) -> None:
        """A mere close would first send the rest of a request that was cancelled."""
        if not self._lost:
            self._socket.abort()
            await asyncio.sleep(0)  # in which the loop closes the socket

    async def start_tls(
        self,
        ssl_context: ssl.SSLContext,
        server_hostname: str | None = None,
        timeout: float | None = None,
    ) -> Self:
        async with _connecting(timeout):  # asyncio closes the socket if this fails or is cancelled
            secured = await asyncio.get_running_loop().start_tls(
                self._socket, self, ssl_context, server_hostname=server_hostname
            )
            if secured is None:
                raise ConnectionResetError(_CLOSED)
        self._transport = secured
        return self

    def get_extra_info(self, info: str) -> Any:
        """httpcore asks `is_readable` of an idle connection, to learn whether it is unfit."""
        if info != "is_readable":
            return None
        unsent = (each.get_write_buffer_size() for each in (self._socket, self._transport))
        return bool(self._unread) or self._ended or any(unsent)


@contextlib.asynccontextmanager
async def _connecting(seconds: float | None) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError as error:
        raise httpcore.ConnectTimeout from error
    except (OSError, UnicodeError) as error:  # the latter for a name that DNS cannot carry
        raise httpcore.ConnectError(str(error) or _CLOSED) from error
