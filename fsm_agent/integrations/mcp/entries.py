"""One entry of an `mcpServers` block, as editors and other agents write it."""

import contextlib
import os
import re
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from fsm_agent.config import durations
from fsm_agent.errors import ConfigError
from fsm_agent.support.text import suggestion

_ALIASES = {"autoapprove": "allow", "alwaysallow": "allow", "httpurl": "url", "serverurl": "url"}
_TRANSPORTS = {
    "stdio": "command",
    "local": "command",
    "http": "url",
    "streamablehttp": "url",
    "remote": "url",
}
_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")


def read_entry(name: str, entry: object) -> dict[str, Any]:
    """The keyword arguments of an `MCPServer`. No error quotes a value, which may be a key."""
    place = f"MCP server {name!r}"
    if not isinstance(entry, Mapping):
        raise ConfigError(f"{place}: write a mapping, such as {{command: python, args: [my.py]}}.")
    if entry.get("disabled") is True or entry.get("enabled") is False:
        return {"disabled": True}
    found: dict[str, Any] = {}
    for written, value in entry.items():
        key = _ALIASES.get(_folded(written), _folded(written))
        if key not in _READERS:
            hint = suggestion(key, _READERS)
            warnings.warn(f"{place}: unknown key {written!r}.{hint}", stacklevel=3)
        elif value is not None:
            try:
                found[key] = _READERS[key](value)
            except ValueError as error:
                raise ConfigError(f"{place}: {written!r} {error}.") from None
    for key in ("type", "transport"):
        if (needed := found.get(key)) and needed not in found:
            raise ConfigError(f"{place}: this {key!r} needs a {needed!r}. Add it.")
    return {key: found[key] for key in found.keys() - _NO_ARGUMENTS}


def _folded(word: object) -> str:
    return str(word).lower().replace("_", "").replace("-", "")


def _text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str | int | float):
        raise ValueError("must be text")
    return str(value)


def _expanded(value: object) -> str:
    def lookup(found: re.Match[str]) -> str:
        name, fallback = found.groups()
        if fallback is None and name not in os.environ:
            raise ValueError(f"uses the variable {name}, which is not set. Set it, or remove it")
        return os.environ.get(name) or fallback or ""

    return _VARIABLE.sub(lookup, _text(value))


def _texts(value: object) -> tuple[str, ...]:
    if not isinstance(value, list | tuple) or not all(map(_is_scalar, value)):
        raise ValueError("must be a list of texts, such as [first, second]")
    return tuple(map(_text, value))


def _table(value: object) -> dict[str, str]:
    if not isinstance(value, Mapping) or not all(map(_is_scalar, value.values())):
        raise ValueError("must map names to texts, such as {NAME: value}")
    return {str(name): _expanded(each) for name, each in value.items()}


def _is_scalar(value: object) -> bool:
    return isinstance(value, str | int | float)


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("must be true or false")
    return value


def _allowed(value: object) -> tuple[str, ...] | bool:
    return value if isinstance(value, bool) else _texts(value)


def _transport(value: object) -> str:
    """The key that this transport needs."""
    if _folded(value) not in _TRANSPORTS:
        raise ValueError("must be stdio or http (streamable HTTP; the older sse is not spoken)")
    return _TRANSPORTS[_folded(value)]


def _seconds(value: object) -> float:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value if value < 1_000 else value / 1_000  # both units are in wide use
    if isinstance(value, str) and any(map(str.isalpha, value)):  # text must name its unit
        with contextlib.suppress(ConfigError):  # which would quote the value
            return durations.seconds(value, "timeout")
    raise ValueError("must be a duration, such as 30s or 5m")


_READERS: dict[str, Callable[[object], object]] = {
    "command": _text,
    "args": _texts,
    "env": _table,
    "cwd": _text,
    "url": _expanded,
    "headers": _table,
    "approval": _flag,
    "allow": _allowed,
    "timeout": _seconds,
    "type": _transport,
    "transport": _transport,
    "disabled": _flag,
    "enabled": _flag,
    "description": _text,
}
_NO_ARGUMENTS = {"type", "transport", "disabled", "enabled", "description"}
