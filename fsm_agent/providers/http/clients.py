"""Ways to send a request. Each can tell whether it used a connection that was already open."""

import contextlib
import functools
import os
from collections.abc import Callable
from typing import Any, Protocol

import httpx

from fsm_agent.errors import ConfigError
from fsm_agent.providers.http.environment import proxy_for, tls_context
from fsm_agent.support.extras import require

CONNECT_SECONDS = 10.0
KEEP_ALIVE_SECONDS = 60.0

# Silence is for the loop to judge, which has an idle timeout and a duration budget.
TIMEOUT = httpx.Timeout(None, connect=CONNECT_SECONDS)

DROPS = (httpx.NetworkError, httpx.RemoteProtocolError)  # what a closed connection raises

_HTTPX_DEFAULT_TIMEOUT = httpx.Timeout(5.0)


class Client(Protocol):
    """Serves one request at a time, and follows no redirect."""

    errors: tuple[type[Exception], ...]  # what it raises when the network fails

    @property
    def reused(self) -> bool: ...

    async def send(self, request: httpx.Request) -> httpx.Response: ...

    async def aclose(self) -> None: ...


class _Traced:
    # UnicodeError is for a host name that DNS cannot carry.
    errors: tuple[type[Exception], ...] = (httpx.TransportError, OSError, UnicodeError)
    reused = False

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


class HttpxClient(_Traced):
    """httpx's transport without its client, which would add cookies, redirects and a log."""

    def __init__(self, **settings: Any) -> None:
        self._transport = httpx.AsyncHTTPTransport(**settings)

    async def send(self, request: httpx.Request) -> httpx.Response:
        self._watch(request)
        return await self._transport.handle_async_request(request)

    async def aclose(self) -> None:
        await self._transport.aclose()


class UsersClient(_Traced):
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


def client_factory(url: httpx.URL, own: httpx.AsyncClient | None) -> Callable[[], Client]:
    """Read the environment once, and return the way to make a client for this address."""
    if own is not None:
        if not isinstance(own, httpx.AsyncClient):
            kind = f"{type(own).__module__}.{type(own).__name__}"
            raise ConfigError(f"http_client must be an httpx.AsyncClient, not a {kind}.")
        return functools.partial(UsersClient, own)
    proxy = proxy_for(url)
    settings: dict[str, Any] = {
        "verify": tls_context(needed=url.scheme == "https" or proxy is not None),
        "limits": httpx.Limits(keepalive_expiry=KEEP_ALIVE_SECONDS),
        **({"proxy": proxy} if proxy else {}),
    }
    if proxy and proxy.url.scheme.startswith("socks"):  # which aiohttp does not speak
        try:
            HttpxClient(**settings)
        except ImportError:
            raise ConfigError(
                'A SOCKS proxy is set, which needs: pip install "httpx[socks]"'
            ) from None
        return functools.partial(HttpxClient, **settings)
    return functools.partial(_chosen_client(), **settings)


def _chosen_client() -> Callable[..., Client]:
    choice = os.environ.get("FSM_AGENT_TRANSPORT", "").strip().lower()
    if choice not in ("", "httpx", "aiohttp"):
        raise ConfigError(f"FSM_AGENT_TRANSPORT must be httpx or aiohttp, not {choice!r}.")
    if choice == "aiohttp":
        require("httpx_aiohttp", extra="fast", purpose="FSM_AGENT_TRANSPORT=aiohttp")
    if choice != "httpx":
        with contextlib.suppress(ImportError):
            from fsm_agent.providers.http.fast import FastClient

            return FastClient
    return HttpxClient
