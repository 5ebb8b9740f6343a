"""Reads one entry of an `mcpServers` block, as editors and other agents write it."""

import contextlib
import difflib
import functools
import os
import re
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from fsm_agent.config import durations
from fsm_agent.errors import ConfigError
from fsm_agent.support.text import suggestion

_ALIASES = {
    **dict.fromkeys(("autoapprove", "alwaysallow"), "allow"),
    **dict.fromkeys(("includetools", "enabledtools", "allowedtools"), "tools"),
    **dict.fromkeys(("excludetools", "disabledtools"), "exclude"),
    **dict.fromkeys(("httpurl", "serverurl"), "url"),
}
_GUARDS = ("approval", "allow", "tools", "exclude", "disabled", "enabled")
_GUARD_WORDS = re.compile(
    "approv|allow|deny|block|inclu|exclu|disab|confirm|permi|readonly|sandbox"
)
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
        key = _ALIASES.get(folded(written), folded(written))
        if key not in _READERS:
            complaint = f"{place}: unknown key {written!r}.{suggestion(key, _READERS)}"
            if _looks_like_a_guard(key, value):
                raise ConfigError(f"{complaint} It looks like a restriction, so it is not ignored.")
            warnings.warn(complaint, stacklevel=3)
        elif value is not None or key == "tools":  # an emptied list must not mean all tools
            try:
                found[key] = _merged(key, found.get(key), _READERS[key](value))
            except ValueError as error:
                raise ConfigError(f"{place}: {written!r} {error}.") from None
    if found.get("disabled") or found.get("enabled") is False:  # in another spelling
        return {"disabled": True}
    for key in ("type", "transport"):
        if (needed := found.get(key)) and needed not in found:
            raise ConfigError(f"{place}: this {key!r} needs a {needed!r}. Add it.")
    return _with_variables(place, {key: found[key] for key in found.keys() - _NO_ARGUMENTS})


def folded(word: object) -> str:
    """A name without its case, underscores and hyphens."""
    return str(word).lower().replace("_", "").replace("-", "")


def _looks_like_a_guard(key: str, value: object) -> bool:
    names_tools = "tool" in key and isinstance(value, list | tuple | Mapping)
    mistyped = difflib.get_close_matches(key, _GUARDS, cutoff=0.8)
    return bool(names_tools or mistyped or _GUARD_WORDS.search(key))


def _merged(key: str, earlier: object, value: object) -> object:
    """The value of a key that may have been given already, under another of its names."""
    if key not in _GUARDS or earlier in (None, value):
        return value
    if key != "tools" and isinstance(earlier, tuple) and isinstance(value, tuple):
        return earlier + value
    raise ValueError(f"sets {key!r} a second time. Keep one")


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

    def filled(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: filled(key, each) for name, each in value.items()}
        if isinstance(value, tuple):
            return tuple(filled(key, each) for each in value)
        return _VARIABLE.sub(functools.partial(lookup, key), value)

    for key in ("env", "headers", "url", "command", "args", "cwd"):  # the last three consult `env`
        if key in found:
            found[key] = filled(key, found[key])
    return found | {"secrets": tuple(used)}


def _text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str | int | float):
        raise ValueError("must be text")
    return str(value)


def _texts(value: object) -> tuple[str, ...]:
    if not isinstance(value, list | tuple) or not all(map(_is_scalar, value)):
        raise ValueError("must be a list of texts, such as [first, second]")
    return tuple(map(_text, value))


def _table(value: object) -> dict[str, str]:
    if not isinstance(value, Mapping) or not all(map(_is_scalar, value.values())):
        raise ValueError("must map names to texts, such as {NAME: value}")
    return {str(name): _text(each) for name, each in value.items()}


def _is_scalar(value: object) -> bool:
    return isinstance(value, str | int | float)


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("must be true or false")
    return value


def _allowed(value: object) -> tuple[str, ...] | bool:
    return value if isinstance(value, bool) else _texts(value)


def _selection(value: object) -> tuple[str, ...] | None:
    """Other programs write ["*"] for all tools."""
    return None if _texts(value) == ("*",) else _texts(value)


def _transport(value: object) -> str:
    """The key that this transport needs."""
    if folded(value) not in _TRANSPORTS:
        raise ValueError("must be stdio or http (streamable HTTP; the older sse is not spoken)")
    return _TRANSPORTS[folded(value)]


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
    "url": _text,
    "headers": _table,
    "approval": _flag,
    "allow": _allowed,
    "tools": _selection,
    "exclude": _texts,
    "timeout": _seconds,
    "type": _transport,
    "transport": _transport,
    "disabled": _flag,
    "enabled": _flag,
    "description": _text,
}
_NO_ARGUMENTS = {"type", "transport", "disabled", "enabled", "description"}
