"""Where a provider's requests go, and with which credentials."""

import base64
import os
import re
from collections.abc import Mapping

import httpx
from attrs import field, frozen

from fsm_agent.errors import ConfigError
from fsm_agent.providers.presets import PRESETS, Dialect, Preset

ANTHROPIC_VERSION = "2023-06-01"

_PATHS = {"chat": "/chat/completions", "responses": "/responses", "anthropic": "/v1/messages"}
_SECRET_NAME = re.compile("auth|key|token|secret|passw|cookie|credential|sig|session|jwt", re.I)
_HEADERS = {
    "content-type": "application/json",
    "accept": "text/event-stream, application/json",
    "accept-encoding": "identity",
    "user-agent": "fsm-agent",
}


@frozen
class Endpoint:
    """`address` is the URL without credentials or query, and so is fit to show and to store."""

    preset: Preset
    dialect: Dialect
    address: str
    origin: str
    url: httpx.URL = field(repr=False)
    headers: httpx.Headers = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)


def locate(
    provider: str, base_url: str | None, api_key: str | None, extra_headers: Mapping[str, str]
) -> Endpoint:
    preset = PRESETS[provider]
    given = base_url or os.environ.get(preset.url_variable, "").strip()
    base = _parse(given or preset.base_url, "base_url" if base_url else preset.url_variable)
    key = _key(preset, api_key)
    if preset.needs_key and not (key or given):
        variables = " or ".join(preset.key_variables)
        raise ConfigError(f"The provider {provider} needs a key: set {variables}.")

    headers = httpx.Headers(_HEADERS)
    if preset.protocol == "anthropic":
        headers["anthropic-version"] = ANTHROPIC_VERSION
        headers.update({"x-api-key": key} if key else {})
    elif key:
        headers["authorization"] = f"Bearer {key}"
    if base.userinfo:
        pair = f"{base.username}:{base.password}".encode()
        headers["authorization"] = f"Basic {base64.b64encode(pair).decode()}"
    headers.update(extra_headers)

    url = _with_path(base, _PATHS[preset.protocol])
    address = str(url.copy_with(query=None))
    secrets = _secrets(key, base, headers)
    dialect = _dialect(provider, url)
    return Endpoint(preset, dialect, address, f"{provider} {address}", url, headers, secrets)


def _parse(text: str, setting: str) -> httpx.URL:
    """The error does not quote the address, which may hold a password."""
    try:
        url = httpx.URL(str(text).strip())
        if url.scheme in ("http", "https") and url.host and 0 <= (url.port or 0) < 65536:
            return url
    except (httpx.InvalidURL, ValueError):
        pass
    raise ConfigError(
        f"{setting} must be an http:// or https:// address, such as http://localhost:8000/v1."
    )


def _with_path(base: httpx.URL, ending: str) -> httpx.URL:
    """People paste the whole address too, and add the /v1 that Anthropic's does not have."""
    path, mark, query = base.raw_path.decode().partition("?")
    path = path.rstrip("/").removesuffix(ending).removesuffix(ending.rpartition("/")[0])
    raw_path = (path + ending + mark + query).encode()
    return base.copy_with(userinfo=b"", fragment=None, raw_path=raw_path)


def _key(preset: Preset, given: str | None) -> str:
    sources = {name: os.environ.get(name, "") for name in preset.key_variables}
    for source, value in (sources if given is None else {"api_key": given}).items():
        if not isinstance(value, str):
            raise ConfigError(f"{source} must be text.")
        key = value.strip().lstrip("\ufeff")
        if not re.fullmatch("[ -~]*", key):
            raise ConfigError(
                f"{source} holds a line break or a character that is not ASCII. Copy the key again."
            )
        if key:
            return key
    return ""


def _secrets(key: str, base: httpx.URL, headers: httpx.Headers) -> tuple[str, ...]:
    found = {key, base.password or base.username, base.userinfo.decode().rpartition(":")[2]}
    written = [each.partition("=")[::2] for each in base.query.decode().split("&")]
    for name, value in (*headers.items(), *base.params.multi_items(), *written):
        if _SECRET_NAME.search(name):
            found.add(re.sub(r"(?i)^(bearer|basic|token) +", "", value))
    # Longest first, so that blanking out one does not leave the rest of another.
    return tuple(sorted(found - {""}, key=lambda secret: (-len(secret), secret)))


def _dialect(provider: str, url: httpx.URL) -> Dialect:
    """`openai/` at another preset's address is that server, with its demands."""
    if provider == "openai":
        for preset in PRESETS.values():
            if preset.protocol == "chat" and httpx.URL(preset.base_url).netloc == url.netloc:
                return preset.dialect
    return PRESETS[provider].dialect
