"""Chooses a client by the proxy, certificate and transport variables, read as httpx reads them."""

import contextlib
import functools
import importlib.util
import os
import ssl
import urllib.request
from collections.abc import Callable

import httpx

from fsm_agent.errors import ConfigError
from fsm_agent.providers.http.clients import KEEP_ALIVE_SECONDS, Client, HttpxClient, UsersClient
from fsm_agent.support.extras import require


def client_factory(url: httpx.URL, own: httpx.AsyncClient | None) -> Callable[[], Client]:
    """Read the environment once, and return the way to make a client for this address."""
    if own is not None:
        if not isinstance(own, httpx.AsyncClient):
            kind = f"{type(own).__module__}.{type(own).__name__}"
            raise ConfigError(f"http_client must be an httpx.AsyncClient, not a {kind}.")
        return functools.partial(UsersClient, own)
    proxy = proxy_for(url)
    if url.scheme == "https" or proxy:
        tls = _tls_context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
    else:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # it is never used, so it loads nothing
    limits = httpx.Limits(keepalive_expiry=KEEP_ALIVE_SECONDS)
    return functools.partial(_client_class(proxy), verify=tls, limits=limits, proxy=proxy)


def _client_class(proxy: httpx.Proxy | None) -> Callable[..., Client]:
    if proxy and proxy.url.scheme.startswith("socks"):  # which aiohttp does not speak
        if not importlib.util.find_spec("socksio"):
            raise ConfigError('A SOCKS proxy is set, which needs: pip install "httpx[socks]"')
        return HttpxClient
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


def proxy_for(url: httpx.URL) -> httpx.Proxy | None:
    settings = urllib.request.getproxies()
    scheme = url.scheme if settings.get(url.scheme) else "all"
    address = settings.get(scheme)
    exempt = (entry.strip().lower() for entry in settings.get("no", "").split(","))
    if not address or any(_covers(entry, url) for entry in exempt if entry):
        return None
    try:
        return httpx.Proxy(address if "://" in address else f"http://{address}")
    except (httpx.InvalidURL, ValueError):
        raise ConfigError(
            f"{scheme.upper()}_PROXY must be an http, https or socks5 address."
        ) from None


def _covers(entry: str, url: httpx.URL) -> bool:
    """Whether one entry of NO_PROXY exempts this address."""
    scheme, _, name = entry.rpartition("://")
    if scheme not in ("", "all", url.scheme):
        return False
    name = name.partition("/")[0]
    if name in ("*", ""):
        return entry == "*" or bool(scheme)
    hosts = (url.host, url.netloc.decode())
    if name[0] not in ".*" and (scheme or name == "localhost"):
        return name in hosts
    name = name.removeprefix("*")
    return any(host == name or host.endswith(f".{name.lstrip('.')}") for host in hosts)


@functools.lru_cache(maxsize=4)
def _tls_context(file: str | None, folder: str | None) -> ssl.SSLContext:
    """One context for all connections: loading the authorities costs as much as ten turns."""
    try:
        return httpx.create_ssl_context()
    except OSError as error:
        place = f"SSL_CERT_FILE={file}" if file else f"SSL_CERT_DIR={folder}"
        raise ConfigError(f"{place}: no certificates can be read: {error.strerror}.") from None
