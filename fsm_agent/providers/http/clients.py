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

HTTPX_DROPS: tuple[type[Exception], ...] = (httpx.NetworkError, httpx.RemoteProtocolError)

_HTTPX_DEFAULT_TIMEOUT = httpx.Timeout(5.0)


class Client(Protocol):
    """Serves one request at a time, and follows no redirect."""

    errors: tuple[type[Exception], ...]  # what it raises when the network fails
    drops: tuple[type[Exception], ...]  # those of them that a closed connection gives

    @property
    def reused(self) -> bool: ...

    async def send(self, request: httpx.Request) -> httpx.Response: ...

    async def aclose(self) -> None: ...


class _Traced:
    errors: tuple[type[Exception], ...] = (httpx.TransportError, OSError)
    drops = HTTPX_DROPS
    reused = False

    def _watch(self, request: httpx.Request) -> None:
        """The first step tells: it either connects or sends. The others go untraced."""
        self.reused, extensions = False, request.extensions

        async def trace(step: str, _details: Any) -> None:
            if extensions.pop("trace", None):
                self.reused = step.endswith(".send_request_headers.started")

        extensions["trace"] = trace


class ProxyClient(_Traced):
    """httpx's transport alone: its client adds only cookies, redirects and a log of addresses."""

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
            ProxyClient(**settings)
        except ImportError:
            raise ConfigError(
                'A SOCKS proxy is set, which needs: pip install "httpx[socks]"'
            ) from None
        return functools.partial(ProxyClient, **settings)
    return functools.partial(_transport(proxied=proxy is not None), **settings)


def _transport(*, proxied: bool) -> Callable[..., Client]:
    choice = os.environ.get("FSM_AGENT_TRANSPORT", "").strip().lower()
    if choice not in ("", "httpx", "aiohttp"):
        raise ConfigError(f"FSM_AGENT_TRANSPORT must be httpx or aiohttp, not {choice!r}.")
    if choice == "aiohttp":
        require("httpx_aiohttp", extra="fast", purpose="FSM_AGENT_TRANSPORT=aiohttp")
    if choice != "httpx":
        with contextlib.suppress(ImportError):
            from fsm_agent.providers.http.fast import FastClient

            return FastClient
    if proxied:
        return ProxyClient
    from fsm_agent.providers.http.direct import DirectClient

    return DirectClient
