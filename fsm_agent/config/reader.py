"""Reads a configuration file into a `Config`, without importing anything that it names."""

import os
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import msgspec
from attrs import evolve, fields_dict

from fsm_agent.config.record import Config, Named
from fsm_agent.config.section import Section, errors_at
from fsm_agent.config.unknown_keys import check_keys, refuse_stray_rules
from fsm_agent.core import checks, durations
from fsm_agent.core.budgets import BUDGETS, Budget, Limits
from fsm_agent.core.declarations import located
from fsm_agent.core.policies import POLICY_KEYS, Policy, read_policies
from fsm_agent.core.rulebook import KEYS, Rulebook
from fsm_agent.core.settings import Compaction, LoopDetection
from fsm_agent.errors import ConfigError
from fsm_agent.providers import ModelOptions
from fsm_agent.providers.prices import Prices, read_prices
from fsm_agent.rules.conditions import programs
from fsm_agent.support import located_yaml
from fsm_agent.support.files import StrPath, read_text
from fsm_agent.support.text import preview, snake_case, suggestion
from fsm_agent.tools import BUILTIN_NAMES

CONFIG_VARIABLE = "FSM_AGENT_CONFIG"
VERSION = 1

_OPTIONS = tuple(fields_dict(ModelOptions))
_KEYS = (
    *("model", "provider", "base_url", "api_key", "api_key_env", "system", "spec"),
    *("tools", "tool_timeout", "max_concurrent_tools", "parallel_tool_calls", "mcp_servers"),
    *(budget.key for budget in BUDGETS),
    *("loop_detection", "policies", *KEYS),
    *("max_retries", "retry_delay", "idle_timeout", "hooks", "hook_timeout", *_OPTIONS),
    *("fallback", "prices", "compaction"),
)
# The tools of ra that have no counterpart here, so that their settings guard nothing.
_ABSENT_TOOLS = ("agent", "web_fetch", "web_search", "ask_user_question", "todo_write")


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
    top = Section(located_yaml.parse(text, str(path), ConfigError), str(path))
    if top.values.get("version", VERSION) != VERSION:
        top.fail("version", f"this release reads version {VERSION}.")
    if "agent" in top.values:
        agent = top.section("agent")
        check_keys(top, ("agent", "mcp_servers", "version"))
        check_keys(agent, _KEYS)
    else:
        agent = top
        check_keys(top, (*_KEYS, "agent", "version"))
    for section in {id(top): top, id(agent): agent}.values():
        refuse_stray_rules(section, has_rules=not agent.values.keys().isdisjoint(KEYS))
    spec, variable = agent.text("spec"), agent.text("api_key_env")
    if spec and "\0" in spec:
        agent.fail("spec", "has a null character. Put a backslash in single quotes.")
    return Config(
        path=Path(path).absolute(),
        model=_model(agent),
        base_url=agent.text("base_url"),
        api_key=agent.text("api_key"),
        api_key_env=None if variable is None else Named(variable, agent.where("api_key_env")),
        system=agent.text("system"),
        spec=None if spec is None else Path(path).absolute().parent / os.path.expanduser(spec),
        settings_given=_settings_given(agent),
        options=_options(agent),
        prices=_prices(agent),
        tools=_tools(agent),
        tool_timeout=agent.get("tool_timeout", durations.seconds),
        hooks=tuple(_references(agent, "hooks", ())),
        hook_timeout=agent.get("hook_timeout", durations.seconds),
        max_concurrent_tools=agent.get("max_concurrent_tools", _number),
        mcp_servers=_servers(top, agent),
        warnings=tuple(top.warnings),
    )


def _model(agent: Section) -> str | None:
    model, provider = agent.text("model"), agent.text("provider")
    if model and provider and not model.startswith(f"{provider}/"):
        return f"{'gemini' if provider == 'google' else provider}/{model}"
    return model


def _settings_given(agent: Section) -> dict[str, Any]:
    """The fields of `Settings` that the file sets. A nested record is a dict of its own fields."""
    policies = [each for item in agent.items("policies") for each in _policies(agent.file, *item)]
    return _without_none(
        limits=_without_none(**{budget.field: _limit(agent, budget) for budget in BUDGETS}),
        loop_detection=_loop_detection(agent.section("loop_detection")),
        retry=_without_none(
            retries=agent.get("max_retries", _number),
            base_seconds=agent.get("retry_delay", durations.seconds),
            idle_seconds=agent.get("idle_timeout", durations.seconds),
        ),
        parallel_tool_calls=agent.get("parallel_tool_calls", _flag),
        policies=policies if "policies" in agent.values else None,
        rulebooks=_rulebooks(agent) if agent.values.keys() & KEYS else None,
        fallback=_fallback(agent),
        compaction=_compaction(agent),
    )


def _fallback(agent: Section) -> tuple[str, ...] | None:
    names = checks.several(agent.values.get("fallback", ()))
    is_ours = isinstance(names, tuple) and all(isinstance(x, str) and "/" in x for x in names)
    return names if _counts(agent, "fallback", is_ours, "[provider/model, ...]") else None


def _prices(agent: Section) -> Prices | None:
    given = agent.values.get("prices")
    is_ours = isinstance(given, dict) and all(isinstance(x, dict) for x in given.values())
    if not _counts(agent, "prices", is_ours, "{provider/model: {input: 3, output: 15}}"):
        return None
    agent.get("prices", read_prices)
    return given


def _compaction(agent: Section) -> Compaction | None:
    given, known = agent.values.get("compaction"), fields_dict(Compaction)
    is_ours = isinstance(given, dict) and any(snake_case(key) in known for key in given)
    if not _counts(agent, "compaction", is_ours, "{at_tokens: 100000, summarize: true}"):
        return None
    section = agent.section("compaction")
    _refuse_unknown(section, known)
    size, summarize = section.get("at_tokens", _number), section.get("summarize", _flag)
    with errors_at(section.where("at_tokens")):
        return Compaction(**_without_none(at_tokens=size, summarize=summarize))


def _counts(agent: Section, key: str, is_ours: bool, example: str) -> bool:
    """Other programs use these keys too, so a value of another shape is only a warning."""
    if key in agent.values and not is_ours:
        agent.warn(key, f"has no effect in this form. Write it as {example}.")
    return is_ours and key in agent.values


def _rulebooks(agent: Section) -> tuple[Rulebook, ...]:
    places = {key: agent.place(key) for key in KEYS if key in agent.values}
    given = {located(key, *at): located(agent.values[key], *at) for key, at in places.items()}
    books = Rulebook.read(given)
    for book in books:
        programs(book)
    return books


def _limit(agent: Section, budget: Budget) -> float | None:
    if not budget.is_duration:
        check = fields_dict(Limits)[budget.field].validator
        return agent.get(budget.key, lambda value: _number(value, check))
    # Only a budget gets this warning: a short delay or timeout in milliseconds is often meant.
    if warning := agent.get(budget.key, durations.unit_warning):
        agent.warn(budget.key, warning)
    return agent.get(budget.key, durations.seconds)


def _loop_detection(section: Section) -> dict[str, Any]:
    _refuse_unknown(section, fields_dict(LoopDetection))
    try:
        LoopDetection(**section.values)
    except ConfigError as error:
        culprit = next((key for key in section.values if f"{key} must" in str(error)), None)
        section.fail(culprit, str(error))
    return section.values


def _policies(file: str, item: Any, name: str, line: int) -> list[Policy]:
    """The policies of one entry. An empty value is refused, as it would guard nothing."""
    entry = Section(item, file, name, line)
    _refuse_unknown(entry, POLICY_KEYS)
    for key in entry.written:
        if (value := entry.values.get(key)) is None:
            entry.fail(key, "has no value. Give it one, or remove it.")
        if key in ("requires", "never_after") and value == []:
            entry.fail(key, "names no tool. Name one, or remove it.")
        if key in ("reset_by", "deny") and value in (False, "", {}):
            entry.fail(key, "must be a list, such as [a, b].")
    with errors_at(entry.where()):
        return read_policies(entry.values)


def _refuse_unknown(section: Section, known: Collection[str]) -> None:
    for key in section.unknown(known):
        section.fail(key, f"unknown key.{suggestion(key, known)}")


def _options(agent: Section) -> ModelOptions | None:
    options = None
    for key in [key for key in _OPTIONS if key in agent.values]:
        with errors_at(agent.where(key)):
            value = msgspec.to_builtins(agent.values[key])
            options = evolve(options or ModelOptions(), **{key: value})
    return options


def _tools(agent: Section) -> tuple[Named, ...] | None:
    if (given := agent.values.get("tools")) is None:
        return None
    if not (isinstance(given, dict) and "builtin" in given):
        return tuple(_references(agent, "tools", BUILTIN_NAMES))
    block = agent.section("tools")  # as ra writes it, with settings that disable or confine a tool
    for section in (block, block.section("overrides")):
        for key in section.unknown(("builtin", "overrides", *_ABSENT_TOOLS)):
            value = section.values.get(key)
            if value is False or (isinstance(value, dict) and value not in ({}, {"enabled": True})):
                section.fail(key, "would have no effect. List the tools.")
    check_keys(block, ("builtin",), foreign=("overrides", *_ABSENT_TOOLS))
    names = BUILTIN_NAMES if block.get("builtin", _flag) else ()
    return tuple(Named(name, agent.where("tools")) for name in names)


def _references(agent: Section, key: str, builtin: Collection[str]) -> Iterator[Named]:
    """The items of a list of tools or hooks."""
    for item, name, line in agent.items(key):
        where = f"{agent.file}, line {line}, {name}"
        if not isinstance(item, str):
            raise ConfigError(f'{where}: must be text, such as "module:name" in quotes.')
        if item not in builtin and not all(item.partition(":")):
            cause = f'{preview(item)!r} is neither built in nor "module:name".'
            raise ConfigError(f"{where}: {cause}{suggestion(item, builtin)}")
        yield Named(item, where)


def _servers(*sections: Section) -> tuple[Named, ...]:
    """The MCP servers. One in a later section replaces one of its name, but not its approval."""
    servers: dict[str, Named] = {}
    for section in sections:
        block = section.values.get("mcp_servers", located_yaml.Mapping())
        if not isinstance(block, located_yaml.Mapping):
            section.fail("mcp_servers", "must map each server's name to its command or url.")
        for name, entry in msgspec.to_builtins(block).items():
            if name in servers and _has_approval(servers[name].entry) and not _has_approval(entry):
                raise ConfigError(f"{servers[name].where}: this server is defined twice. Keep one.")
            servers[name] = Named(name, f"{section.file}, line {block.lines[name]}", entry)
    return tuple(servers.values())


def _has_approval(entry: object) -> bool:
    return isinstance(entry, dict) and entry.get("approval") is True


def _number(value: Any, check: Any = checks.count) -> Any:
    """A number that passes an attrs validator. One such as 5.0e+5 counts as whole."""
    number = int(value) if isinstance(value, float) and value.is_integer() else value
    checks.arguments(check, it=number)
    return number


def _flag(value: Any) -> Any:
    checks.arguments(checks.flag, it=value)
    return value


def _without_none(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}
