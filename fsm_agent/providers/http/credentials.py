"""A provider's key: where it comes from, the header that carries it, and what to keep secret."""

import base64
import os
import re
from collections import deque
from collections.abc import Mapping

import httpx

from fsm_agent.errors import ConfigError
from fsm_agent.providers.model import ModelError
from fsm_agent.providers.options import ApiKey
from fsm_agent.providers.presets import Preset
from fsm_agent.support import threads

MAX_RECENT_TOKENS = 64

_SECRET_NAME = re.compile("auth|key|token|secret|passw|cookie|credential|sig|session|jwt", re.I)
_JWT = re.compile(r"eyJ[\w-]+\.[\w-]+\.[\w-]*")


class Credentials:
    """The headers that authorize a request, with the user's own headers laid over them."""

    def __init__(
        self, preset: Preset, given: ApiKey | None, base: httpx.URL, extra: Mapping[str, str]
    ) -> None:
        self._function = given if callable(given) else None
        source, self._key = ("api_key", "") if callable(given) else _find_key(preset, given)
        self.present = bool(self._function or self._key)
        is_token = preset.takes_tokens and (self._function or _JWT.fullmatch(self._key))
        self._header = "" if is_token or source == preset.token_variable else preset.key_header
        self._overrides = httpx.Headers()
        if base.userinfo:
            pair = f"{base.username}:{base.password}".encode()
            self._overrides["authorization"] = f"Basic {base64.b64encode(pair).decode()}"
        self._overrides.update(extra)
        self._fixed = _secrets(self._key, base, self._overrides)
        self._recent: deque[str] = deque(maxlen=MAX_RECENT_TOKENS)

    def secrets(self, *more: str) -> tuple[str, ...]:
        """Longest first, so that blanking out one does not leave the rest of another."""
        found = {*self._fixed, *self._recent.copy(), *more} - {""}
        return tuple(sorted(found, key=lambda secret: (-len(secret), secret)))

    async def key(self) -> str:
        """The key for one request. No error quotes what the user's function raised or returned."""
        if self._function is None:
            return self._key
        try:
            value = await threads.call(self._function)
        except Exception as error:
            problem = f"raised {type(error).__name__}. Its message is left out: it may hold a key."
        else:
            if not isinstance(value, str):
                problem = f"must return text, not {type(value).__name__}."
            elif not (token := _cleaned(value)):
                problem = "must return one line of ASCII text that is not empty."
            else:
                if token not in self._recent.copy():  # another thread may be adding to it
                    self._recent.append(token)
                return token
        raise ModelError(f"The api_key function {problem}")

    def headers(self, key: str) -> dict[str, str]:
        carrier = {self._header: key} if self._header else {"authorization": f"Bearer {key}"}
        return {**(carrier if key else {}), **self._overrides}


def _find_key(preset: Preset, given: str | None) -> tuple[str, str]:
    """The name of the setting that holds the key, and the key, which may be empty."""
    sources = {name: os.environ.get(name, "") for name in preset.key_variables}
    for source, value in (sources if given is None else {"api_key": given}).items():
        if not isinstance(value, str):
            raise ConfigError(f"{source} must be text, or a function that returns it.")
        if (key := _cleaned(value)) is None:
            raise ConfigError(
                f"{source} holds a line break or a character that is not ASCII. Copy the key again."
            )
        if key:
            return source, key
    return "api_key", ""


def _cleaned(text: str) -> str | None:
    """The key without the space around it, or None if no header can hold it."""
    key = text.strip().lstrip("\ufeff")
    return key if re.fullmatch("[ -~]*", key) else None


def _secrets(key: str, base: httpx.URL, headers: httpx.Headers) -> set[str]:
    found = {key, base.password or base.username, base.userinfo.decode().rpartition(":")[2]}
    written = [each.partition("=")[::2] for each in base.query.decode().split("&")]
    for name, value in (*headers.items(), *base.params.multi_items(), *written):
        if _SECRET_NAME.search(name):
            found.add(re.sub(r"(?i)^(bearer|basic|token) +", "", value))
    return found
