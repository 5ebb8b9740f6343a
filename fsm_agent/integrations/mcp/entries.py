"""Reads one entry of an `mcpServers` block, as editors and other agents write it."""

import difflib
import functools
import os
import re
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from fsm_agent.config.unknown_keys import looks_like_guard
from fsm_agent.core import durations
from fsm_agent.errors import ConfigError
from fsm_agent.support.text import snake_case, suggestion

_Scalar = str | bool | int | float
# The keys of an entry, each with its type and the words for that in an error.
_KEYS: dict[str, tuple[Any, str]] = {
    **dict.fromkeys(("command", "cwd", "url", "description"), (_Scalar, "be text")),
    **dict.fromkeys(("args", "tools", "exclude"), (list[_Scalar], "be a list, such as [a, b]")),
    **dict.fromkeys(("env", "headers"), (dict[Any, _Scalar], "map names to texts")),
    **dict.fromkeys(("approval", "disabled", "enabled"), (bool, "be true or false")),
    **dict.fromkeys(("type", "transport"), (str, "be stdio or http (the older sse is not spoken)")),
    "allow": (list[_Scalar] | bool, "be a list, such as [a, b]"),
    "timeout": (int | float | str, "be a duration, such as 30s or 5m"),
}
_NO_ARGUMENTS = {"type", "transport", "disabled", "enabled", "description"}
_ALIASES = {
    **dict.fromkeys(("autoapprove", "alwaysallow"), "allow"),
    **dict.fromkeys(("includetools", "enabledtools", "allowedtools"), "tools"),
    **dict.fromkeys(("excludetools", "disabledtools"), "exclude"),
    **dict.fromkeys(("httpurl", "serverurl"), "url"),
}
_GUARDS = ("approval", "allow", "tools", "exclude", "disabled", "enabled")
_FILTER_WORDS = ("include", "exclude", "disabled", "blocklist")
_TRANSPORTS = {  # each with the key that it needs
    **dict.fromkeys(("stdio", "local"), "command"),
    **dict.fromkeys(("http", "streamablehttp", "remote"), "url"),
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
        key = _ALIASES.get(folded(written), folded(written))
        if key not in _KEYS:
            complaint = f"{place}: unknown key {written!r}.{suggestion(key, _KEYS)}"
            if value not in (None, [], {}) and _restricts(snake_case(str(written))):
                raise ConfigError(f"{complaint} It looks like a restriction, so it is not ignored.")
            warnings.warn(complaint, stacklevel=3)
        elif value is not None or key == "tools":  # an emptied list must not mean all tools
            try:
                value = _read(key, value)
            except (ValueError, LookupError, ConfigError):  # whose text could quote the value
                raise ConfigError(f"{place}: {written!r} must {_KEYS[key][1]}.") from None
            if key in _GUARDS and found.get(key) not in (None, value):  # under another of its names
                if key == "tools" or {type(value), type(found[key])} != {tuple}:
                    raise ConfigError(f"{place}: {written!r} sets {key!r} a second time. Keep one.")
                value = found[key] + value
            found[key] = value
    if found.get("disabled") or found.get("enabled") is False:  # in another spelling
        return {"disabled": True}
    for key in ("type", "transport"):
        if (needed := found.get(key)) and needed not in found:
            raise ConfigError(f"{place}: this {key!r} needs a {needed!r}. Add it.")
    return _with_variables(place, {key: found[key] for key in found.keys() - _NO_ARGUMENTS})


def folded(word: object) -> str:
    """A name without its case, underscores and hyphens."""
    return str(word).lower().replace("_", "").replace("-", "")


def _restricts(key: str) -> bool:
    """Whether an unknown key resembles a guard of a configuration, or of a server."""
    pairs = [(key, _GUARDS), *((word, _FILTER_WORDS) for word in key.split("_"))]
    mistyped = any(difflib.get_close_matches(word, names, cutoff=0.8) for word, names in pairs)
    return mistyped or looks_like_guard(key)


def _read(key: str, value: Any) -> object:
    """The value of a known key, as `MCPServer` takes it."""
    value = msgspec.convert(value, _KEYS[key][0])
    if key in ("type", "transport"):
        return _TRANSPORTS[folded(value)]
    if key == "timeout":
        return _seconds(value)
    if key == "tools" and value == ["*"]:  # as other programs write "all"
        return None
    return value if key in _GUARDS and isinstance(value, bool) else _map_texts(str, value)


def _seconds(value: float | str) -> float:
    if not isinstance(value, str):
        return value if value < 1_000 else value / 1_000  # both units are in wide use
    if not any(map(str.isalpha, value)):
        raise ValueError("text must name its unit")
    return durations.seconds(value, "timeout")


def _map_texts(change: Callable[[str], str], value: Any) -> Any:
    """Apply `change` to a scalar as text, or to each one in a list or a mapping."""
    if isinstance(value, dict):
        return {str(name): _map_texts(change, each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return tuple(_map_texts(change, each) for each in value)
    return change(str(value).lower() if isinstance(value, bool) else str(value))


def _with_variables(place: str, found: dict[str, Any]) -> dict[str, Any]:
    """The arguments with each `${NAME}` filled in, and with those values as `secrets`."""
    used: set[str] = set()

    def lookup(key: str, match: re.Match[str]) -> str:
        name, fallback = match.groups()
        value = os.environ.get(name)
        missing = value is None and fallback is None
        if key in ("command", "args", "cwd"):
            if missing or found.get("env", {}).get(name, value) != value:
                return match[0]  # a shell or mcp-remote fills it in from `env`
        elif missing:
            raise ConfigError(
                f"{place}: {key!r} uses the variable {name}, which is not set. Set or remove it."
            )
        if value and not (os.path.isabs(value) and os.path.exists(value)):  # a path is no key
            used.add(value.strip())
        return value or fallback or ""

    for key in ("env", "headers", "url", "command", "args", "cwd"):  # the last three consult `env`
        if key in found:
            fill = functools.partial(_VARIABLE.sub, functools.partial(lookup, key))
            found[key] = _map_texts(fill, found[key])
    return found | {"secrets": tuple(used)}
