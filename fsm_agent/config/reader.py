"""Reads a configuration file into a `Config`, without importing anything that it names."""

import os
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from attrs import evolve, fields_dict

from fsm_agent.config import durations
from fsm_agent.config.record import Config, Named
from fsm_agent.config.section import Section, errors_at
from fsm_agent.config.unknown_keys import check_keys, check_server_keys
from fsm_agent.core import checks
from fsm_agent.core.budgets import BUDGETS
from fsm_agent.core.policies import POLICY_KEYS, Policy, read_policies
from fsm_agent.core.settings import LoopDetection, Settings
from fsm_agent.errors import ConfigError
from fsm_agent.providers import ModelOptions
from fsm_agent.support import located_yaml
from fsm_agent.support.files import StrPath, read_text
from fsm_agent.support.text import preview, suggestion
from fsm_agent.tools import BUILTIN_NAMES

CONFIG_VARIABLE = "FSM_AGENT_CONFIG"
VERSION = 1

_ALIASES = {
    "system_prompt": "system",
    "max_turns": "max_iterations",
    "token_budget": "max_token_budget",
}
_OPTIONS = tuple(fields_dict(ModelOptions))
_KEYS = (
    *("model", "provider", "base_url", "api_key", "api_key_env", "system", "spec"),
    *("tools", "tool_timeout", "max_concurrent_tools", "parallel_tool_calls", "mcp_servers"),
    *(budget.key for budget in BUDGETS),
    *("loop_detection", "policies"),
    *("max_retries", "retry_delay", "idle_timeout", "hooks", "hook_timeout", *_OPTIONS),
)


def find_config(given: StrPath | None) -> Path | None:
    """The file that was asked for, or else the user's own. Never one of the working directory."""
    if given := given or os.environ.get(CONFIG_VARIABLE):
        return Path(os.path.expanduser(given))
    variable = "APPDATA" if sys.platform == "win32" else "XDG_CONFIG_HOME"
    folder = Path(os.environ.get(variable, ""))
    if not folder.is_absolute():
        folder = Path(os.path.expanduser("~/.config"))
    own = folder / "fsm-agent" / "config.yaml"
    return own if own.is_absolute() and os.path.lexists(own) else None


def read_config(path: StrPath) -> Config:
    text = read_text(path, limit=located_yaml.MAX_BYTES, error=ConfigError)
    top = Section(located_yaml.parse(text, str(path), ConfigError), "", str(path), 1, _ALIASES)
    if top.values.get("version", VERSION) != VERSION:
        raise ConfigError(f"{top.where('version')}: this release reads version {VERSION}.")
    if "agent" in top.values:
        agent = top.section("agent", _ALIASES)
        warnings = check_keys(top, ("agent", "mcp_servers", "version")) + check_keys(agent, _KEYS)
    else:
        agent, warnings = top, check_keys(top, (*_KEYS, "agent", "version"))
    return Config(
        path=Path(path).absolute(),
        model=_model(agent),
        base_url=agent.text("base_url"),
        api_key=agent.text("api_key"),
        api_key_env=_named(agent, "api_key_env"),
        system=agent.text("system"),
        spec=_spec(agent, Path(path).absolute().parent),
        settings_given=_settings_given(agent),
        options=_options(agent),
        tools=_tools(agent, warnings),
        tool_timeout=_duration(agent, "tool_timeout"),
        hooks=tuple(_reference(agent.place, *item, ()) for item in agent.items("hooks")),
        hook_timeout=_duration(agent, "hook_timeout"),
        max_concurrent_tools=_count(agent, "max_concurrent_tools"),
        mcp_servers=_all_servers(top, agent),
        warnings=(*warnings, *_unit_warnings(agent)),
    )


def _unit_warnings(agent: Section) -> Iterator[str]:
    """Only for budgets: a short delay or timeout in milliseconds is often meant."""
    for key in [each.key for each in BUDGETS if each.is_duration and each.key in agent.values]:
        if warning := durations.unit_warning(agent.values[key]):
            yield f"{agent.where(key)}: {warning}"


def _refuse_unknown(section: Section, known: Collection[str]) -> None:
    for key in section.unknown(known):
        raise ConfigError(f"{section.where(key)}: unknown key.{suggestion(key, known)}")


def _model(agent: Section) -> str | None:
    model, provider = agent.text("model"), agent.text("provider")
    if model and provider and not model.startswith(f"{provider}/"):
        return f"{'gemini' if provider == 'google' else provider}/{model}"
    return model


def _spec(agent: Section, folder: Path) -> Path | None:
    if (name := agent.text("spec")) is None:
        return None
    if "\0" in name:
        raise ConfigError(
            f"{agent.where('spec')}: has a null character. Put a backslash in single quotes."
        )
    return folder / os.path.expanduser(name)


def _settings_given(agent: Section) -> dict[str, Any]:
    """The fields of `Settings` that the file sets. A nested record is a dict of its own fields."""
    limits = {
        budget.field: (_duration if budget.is_duration else _count)(agent, budget.key)
        for budget in BUDGETS
        if budget.key in agent.values
    }
    retry = _without_none(
        retries=_count(agent, "max_retries"),
        base_seconds=_duration(agent, "retry_delay"),
        idle_seconds=_duration(agent, "idle_timeout"),
    )
    ladder = agent.section("loop_detection")
    _refuse_unknown(ladder, fields_dict(LoopDetection))
    detection = ladder.values
    try:
        LoopDetection(**detection)
    except ConfigError as error:
        culprit = next((key for key in detection if f"{key} must" in str(error)), None)
        raise ConfigError(f"{ladder.where(culprit)}: {error}") from None
    policies = [each for item in agent.items("policies") for each in _policies(agent.place, *item)]
    parallel = _without_none(parallel_tool_calls=agent.values.get("parallel_tool_calls"))
    with errors_at(agent.where("parallel_tool_calls")):
        Settings(**parallel)
    return parallel | _without_none(
        limits=limits,
        loop_detection=detection,
        retry=retry,
        policies=policies if "policies" in agent.values else None,
    )


def _policies(place: str, item: Any, name: str, line: int) -> list[Policy]:
    entry = Section(item, name, place, line)
    _refuse_unknown(entry, POLICY_KEYS)
    for key in entry.keys_without_value():
        raise ConfigError(f"{entry.where(key)}: has no value. Give it one, or remove it.")
    for key in ("requires", "never_after"):
        if entry.values.get(key) == []:
            raise ConfigError(f"{entry.where(key)}: names no tool. Name one, or remove it.")
    for key in ("reset_by", "deny"):
        if entry.values.get(key) in (False, "", {}):
            raise ConfigError(f"{entry.where(key)}: must be a list, such as [a, b].")
    with errors_at(entry.where()):
        return read_policies(entry.values)


def _options(agent: Section) -> ModelOptions | None:
    options = None
    for key in [key for key in _OPTIONS if key in agent.values]:
        with errors_at(agent.where(key)):
            options = evolve(options or ModelOptions(), **{key: _without_lines(agent.values[key])})
    return options


def _tools(agent: Section, warnings: list[str]) -> tuple[Named, ...] | None:
    if "tools" not in agent.values:
        return None
    if isinstance(block := agent.values["tools"], dict) and "builtin" in block:  # as ra writes it
        section = agent.section("tools")
        for key, value in section.values.items():
            if isinstance(value, dict):  # ra's way to disable or confine one tool
                raise ConfigError(f"{section.where(key)}: would have no effect. List the tools.")
        warnings += check_keys(section, ("builtin",))
        with errors_at(section.where("builtin")):
            checks.arguments(checks.flag, it=block["builtin"])
        names = BUILTIN_NAMES if block["builtin"] else ()
        return tuple(Named(name, agent.where("tools")) for name in names)
    return tuple(_reference(agent.place, *item, BUILTIN_NAMES) for item in agent.items("tools"))


def _reference(place: str, item: Any, name: str, line: int, builtin: Collection[str]) -> Named:
    where = f"{place}, line {line}, {name}"
    if not isinstance(item, str):
        raise ConfigError(f'{where}: must be text, such as "module:name" in quotes.')
    module, _, attribute = item.partition(":")
    if item not in builtin and not (module and attribute):
        hint = suggestion(item, builtin)
        raise ConfigError(
            f'{where}: {preview(item)!r} is neither built in nor "module:name".{hint}'
        )
    return Named(item, where)


def _all_servers(top: Section, agent: Section) -> tuple[Named, ...]:
    """The servers of both levels. One under `agent` replaces one of the same name at the top."""
    servers = {each.name: each for each in _servers(top)}
    for server in _servers(agent):
        other = servers.get(server.name, server)
        if _asks_approval(other) and not _asks_approval(server):
            raise ConfigError(f"{other.where}: this server is defined twice. Keep one.")
        servers[server.name] = server
    return tuple(servers.values())


def _asks_approval(server: Named) -> bool:
    return isinstance(server.entry, dict) and server.entry.get("approval") is True


def _servers(section: Section) -> list[Named]:
    block = section.values.get("mcp_servers", located_yaml.Mapping())
    if not isinstance(block, located_yaml.Mapping):
        raise ConfigError(
            f"{section.where('mcp_servers')}: must map each server's name to its command or url."
        )
    for name, entry in block.items():
        if isinstance(entry, dict):
            line = block.lines[name]
            check_server_keys(Section(entry, f"mcp_servers.{name}", section.place, line))
    return [
        Named(name, f"{section.place}, line {block.lines[name]}", _without_lines(entry))
        for name, entry in block.items()
    ]


def _named(agent: Section, key: str) -> Named | None:
    value = agent.text(key)
    return None if value is None else Named(value, agent.where(key))


def _count(agent: Section, key: str) -> int | None:
    value = agent.values.get(key)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if value is not None:
        with errors_at(agent.where(key)):
            checks.arguments(checks.count, it=value)
    return value


def _duration(agent: Section, key: str) -> float | None:
    with errors_at(agent.where(key)):
        return durations.seconds(agent.values[key], "it") if key in agent.values else None


def _without_none(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _without_lines(value: Any) -> Any:
    """A parsed value as ordinary dicts and lists."""
    if isinstance(value, dict):
        return {key: _without_lines(each) for key, each in value.items()}
    return [_without_lines(each) for each in value] if isinstance(value, list) else value
