"""The proxy and certificate variables, read as httpx reads them, for either transport."""

import functools
import os
import ssl
import urllib.request

import httpx

from fsm_agent.errors import ConfigError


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


def tls_context(needed: bool) -> ssl.SSLContext:
    """One context for all connections: loading the authorities costs as much as ten turns."""
    if not needed:
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # it trusts nobody, and loads nothing
    return _trusting(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@functools.lru_cache(maxsize=4)
def _trusting(file: str | None, folder: str | None) -> ssl.SSLContext:
    try:
        return httpx.create_ssl_context()
    except OSError as error:
        place = f"SSL_CERT_FILE={file}" if file else f"SSL_CERT_DIR={folder}"
        raise ConfigError(f"{place}: no certificates can be read: {error.strerror}.") from None
