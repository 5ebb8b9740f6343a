"""From a file to a `Config`. Reading imports nothing that the file names."""

import os
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

from attrs import evolve, fields_dict

from fsm_agent.config import durations
from fsm_agent.config.record import Config, Named
from fsm_agent.config.section import Section, blaming
from fsm_agent.core import checks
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

_ALIASES = {"system_prompt": "system", "max_turns": "max_iterations"}
_OPTIONS = tuple(fields_dict(ModelOptions))
_KEYS = (
    *("model", "provider", "base_url", "api_key", "api_key_env", "system", "spec"),
    *("tools", "tool_timeout", "max_concurrent_tools", "parallel_tool_calls", "mcp_servers"),
    *("max_iterations", "max_token_budget", "max_duration", "loop_detection", "policies"),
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
    return own if own.is_absolute() and os.path.isfile(own) else None


def read_config(path: StrPath) -> Config:
    text = read_text(path, limit=located_yaml.MAX_BYTES, error=ConfigError)
    top = Section(located_yaml.parse(text, str(path), ConfigError), "", str(path), 1, _ALIASES)
    if top.values.get("version", VERSION) != VERSION:
        raise ConfigError(f"{top.where('version')}: this release reads version {VERSION}.")
    if "agent" not in top.values:
        agent, warnings = top, top.unknown((*_KEYS, "agent", "version"))
    elif "policies" in top.values:
        raise ConfigError(f"{top.where('policies')}: would have no effect. Indent it under agent.")
    else:
        agent = top.section("agent", _ALIASES)
        warnings = top.unknown(("agent", "mcp_servers", "version")) + agent.unknown(_KEYS)
    ladder = agent.section("loop_detection")
    given = _settings_given(agent, ladder)
    return Config(
        path=Path(path).absolute(),
        model=_model(agent),
        base_url=agent.text("base_url"),
        api_key=agent.text("api_key"),
        api_key_env=_named(agent, "api_key_env"),
        system=agent.text("system"),
        spec=_spec(agent, Path(path).absolute().parent),
        settings=Config(settings_given=given).laid_over(Settings()),
        settings_given=given,
        options=_options(agent),
        tools=_tools(agent, warnings),
        tool_timeout=_duration(agent, "tool_timeout"),
        hooks=tuple(_reference(agent.place, *item, ()) for item in agent.items("hooks")),
        hook_timeout=_duration(agent, "hook_timeout"),
        max_concurrent_tools=_count(agent, "max_concurrent_tools"),
        mcp_servers=tuple({each.name: each for each in _servers(top) + _servers(agent)}.values()),
        warnings=(*warnings, *ladder.unknown(fields_dict(LoopDetection))),
    )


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


def _settings_given(agent: Section, ladder: Section) -> dict[str, Any]:
    limits = _given(
        iterations=_count(agent, "max_iterations"),
        tokens=_count(agent, "max_token_budget"),
        seconds=_duration(agent, "max_duration"),
    )
    retry = _given(
        retries=_count(agent, "max_retries"),
        base_seconds=_duration(agent, "retry_delay"),
        idle_seconds=_duration(agent, "idle_timeout"),
    )
    detection = {k: v for k, v in ladder.values.items() if k in fields_dict(LoopDetection)}
    try:
        LoopDetection(**detection)
    except ConfigError as error:
        culprit = next((key for key in detection if f"{key} must" in str(error)), None)
        raise ConfigError(f"{ladder.where(culprit)}: {error}") from None
    policies = [each for item in agent.items("policies") for each in _policies(agent.place, *item)]
    parallel = _given(parallel_tool_calls=agent.values.get("parallel_tool_calls"))
    with blaming(agent.where("parallel_tool_calls")):
        Settings(**parallel)
    return parallel | _given(
        limits=limits,
        loop_detection=detection,
        retry=retry,
        policies=policies if "policies" in agent.values else None,
    )


def _policies(place: str, item: Any, name: str, line: int) -> list[Policy]:
    entry = Section(item, name, place, line)
    for complaint in entry.unknown(POLICY_KEYS):
        raise ConfigError(complaint)
    for key in entry.blank():
        raise ConfigError(f"{entry.where(key)}: has no value. Give it one, or remove it.")
    with blaming(entry.where()):
        return read_policies(entry.values)


def _options(agent: Section) -> ModelOptions | None:
    options = None
    for key in [key for key in _OPTIONS if key in agent.values]:
        with blaming(agent.where(key)):
            options = evolve(options or ModelOptions(), **{key: _plain(agent.values[key])})
    return options


def _tools(agent: Section, warnings: list[str]) -> tuple[Named, ...] | None:
    if "tools" not in agent.values:
        return None
    if isinstance(block := agent.values["tools"], dict) and "builtin" in block:  # as ra writes it
        warnings += agent.section("tools").unknown(("builtin",))
        names = BUILTIN_NAMES if block["builtin"] is True else ()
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


def _servers(section: Section) -> list[Named]:
    block = section.values.get("mcp_servers", located_yaml.Mapping())
    if not isinstance(block, located_yaml.Mapping):
        raise ConfigError(
            f"{section.where('mcp_servers')}: must map each server's name to its command or url."
        )
    return [
        Named(name, f"{section.place}, line {block.lines[name]}", _plain(entry))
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
        with blaming(agent.where(key)):
            checks.arguments(checks.count, it=value)
    return value


def _duration(agent: Section, key: str) -> float | None:
    with blaming(agent.where(key)):
        return durations.seconds(agent.values[key], "it") if key in agent.values else None


def _given(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    return [_plain(each) for each in value] if isinstance(value, list) else value
