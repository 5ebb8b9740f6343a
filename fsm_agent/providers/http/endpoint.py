"""Works out a model's URL, key and dialect from its preset, arguments and environment."""

import os
import re
from collections.abc import Mapping
from urllib.parse import quote

import httpx
from attrs import evolve, field, frozen

from fsm_agent.errors import ConfigError
from fsm_agent.providers import dialects
from fsm_agent.providers.http.credentials import Credentials
from fsm_agent.providers.options import ApiKey
from fsm_agent.providers.presets import PRESETS, Preset

_PATHS = {"chat": "/chat/completions", "responses": "/responses", "anthropic": "/v1/messages"}
_OLLAMA_PORT = 11434


@frozen
class Endpoint:
    """One model at one URL. `model` is its name as the server takes it."""

    provider: str
    model: str
    preset: Preset
    dialect: dialects.Dialect
    url: httpx.URL = field(repr=False)
    credentials: Credentials = field(repr=False)

    @property
    def address(self) -> str:
        """The URL without its query, which may hold a key. It is safe to show and to store."""
        return str(self.url.copy_with(query=None))

    @property
    def origin(self) -> str:
        """The mark on `Native` data from here. Saved histories hold it, so its form is fixed."""
        return f"{self.provider} {self.address}"

    def as_responses(self) -> "Endpoint":
        """The Responses endpoint beside this one for Chat Completions."""
        url = _with_path(self.url, _path(self.url).removesuffix(_PATHS["chat"]) + "/responses")
        return evolve(self, url=url, preset=evolve(self.preset, protocol="responses"))


def locate(
    provider: str,
    model: str,
    base_url: str | None,
    api_key: ApiKey | None,
    extra_headers: Mapping[str, str],
) -> Endpoint:
    """The endpoint from the arguments, the environment and the preset, in that order."""
    preset = PRESETS[provider].for_model(model)
    model = re.sub(*preset.rename, model)
    given = base_url or os.environ.get(preset.url_variable, "").strip()
    if given:
        base = _parse(given, "base_url" if base_url else preset.url_variable)
    elif preset.base_url:
        template = preset.region_urls.get(_value(preset, "region")[1], preset.base_url)
        base = _parse(_filled(template, provider, preset), "base_url")
    else:
        raise ConfigError(
            f"The provider {provider} needs the address of your resource: set "
            f"{preset.url_variable} or base_url, such as https://RESOURCE.openai.azure.com."
        )
    path = _path(base)
    if preset.scope and "/projects/" not in path and (not given or _value(preset, "project")[1]):
        path += _filled(preset.scope, provider, preset)
    credentials = Credentials(preset, api_key, base, extra_headers)
    if preset.needs_key and not (credentials.present or given):
        variables = " or ".join(preset.key_variables)
        raise ConfigError(f"The provider {provider} needs a key: set {variables}, or api_key.")
    url = _with_path(base, _completed(path, PRESETS[provider], preset, model))
    dialect = dialects.for_model(_dialect(provider, preset, url), model)
    if not _is_at(preset, url):  # another server may ignore these, and offer every tool
        dialect = evolve(dialect, allowed_tools=False, tool_changes=False)
    return Endpoint(provider, model, preset, dialect, url, credentials)


def _value(preset: Preset, name: str) -> tuple[str, str]:
    """The first variable that is set for a field of the address, and its value."""
    values = ((each, os.environ.get(each, "").strip()) for each in preset.fields.get(name, ()))
    return next((pair for pair in values if pair[1]), ("", ""))


def _filled(template: str, provider: str, preset: Preset) -> str:
    def fill(found: re.Match[str]) -> str:
        name = found[1]
        variable, value = _value(preset, name)
        if not value:
            variables = " or ".join(preset.fields[name])
            raise ConfigError(f"The provider {provider} needs a {name}: set {variables}.")
        # A region is part of the host's name, where a dot or a slash would send the key elsewhere.
        if not re.fullmatch("[a-z0-9-]+" if name == "region" else r"\w[\w.:-]*", value, re.ASCII):
            raise ConfigError(f"{variable} must hold the id of a {name}, and nothing else.")
        return value

    return re.sub(r"\{(\w+)\}", fill, template)


def _parse(text: str, setting: str) -> httpx.URL:
    """Parse an address. The error does not quote it, since it may hold a password."""
    try:
        url = httpx.URL(str(text).strip())
        if url.scheme in ("http", "https") and url.host and 0 <= (url.port or 0) < 65536:
            return url
    except (httpx.InvalidURL, ValueError):
        pass
    raise ConfigError(
        f"{setting} must be an http:// or https:// address, such as http://localhost:8000/v1."
    )


def _path(url: httpx.URL) -> str:
    return url.raw_path.decode().partition("?")[0].rstrip("/")


def _with_path(url: httpx.URL, path: str) -> httpx.URL:
    _, mark, query = url.raw_path.partition(b"?")
    return url.copy_with(userinfo=b"", fragment=None, raw_path=path.encode() + mark + query)


def _completed(path: str, provider: Preset, preset: Preset, model: str) -> str:
    """The whole path of a request, from a base that may already have some or all of its end."""
    ending = _PATHS[preset.protocol]
    if preset.dialect.body_version:
        ending = f"/{quote(model, safe='@')}:streamRawPredict"
    path = path.removesuffix(ending).removesuffix(ending.rpartition("/")[0])
    if not preset.path:
        return path + ending
    known = [provider.path, *(each.get("path", "") for each in provider.variants.values())]
    root = re.sub(f"({'|'.join(filter(None, known))}|/openai)$", "", path)
    if root == path and path.endswith("/v1") and preset.path.endswith("/v1"):
        return path + ending  # a gateway with a layout of its own
    return root + preset.path + ending


def _is_at(preset: Preset, url: httpx.URL) -> bool:
    return preset.base_url.split("/")[2:3] == [url.netloc.decode()]


def _dialect(provider: str, preset: Preset, url: httpx.URL) -> dialects.Dialect:
    """`openai/` names any server. At another preset's address it takes that preset's dialect."""
    if provider != "openai":
        return preset.dialect
    for other in PRESETS.values():
        if other.protocol == "chat" and _is_at(other, url):
            return other.dialect
    return evolve(preset.dialect, max_tools=None, cuts_prompts=url.port == _OLLAMA_PORT)
