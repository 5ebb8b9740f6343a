"""Tells the unknown keys that may be ignored from those that were meant to guard the agent.

A file may hold other programs' keys, so an unknown key is usually a warning. Ignoring a limit, a
policy or an approval would leave the agent less guarded than its file says, so that is an error.
"""

import difflib
from collections.abc import Collection, Iterator

from fsm_agent.config.section import Section, snake_case
from fsm_agent.core.budgets import BUDGETS
from fsm_agent.errors import ConfigError
from fsm_agent.support import located_yaml
from fsm_agent.support.text import suggestion

_BUDGET_KEYS = [budget.key for budget in BUDGETS]
_GUARD_KEYS = (
    *_BUDGET_KEYS,
    *("agent", "policies", "loop_detection", "spec", "tools", "hooks", "parallel_tool_calls"),
    *("tool_timeout", "hook_timeout", "idle_timeout"),
)
# Names under which people expect a guard, as a whole key or as one word of a key.
_GUESSED_KEYS = ("timeout", "time_limit", "tokens", "seconds", "read_only", "dry_run")
_GUARD_WORDS = (
    *("max", "maximum", "limit", "budget", "deadline", "duration", "iterations", "turns", "cost"),
    *("policy", "policies", "rules", "phases", "guard", "guardrails", "sandbox"),
    *("approval", "approve", "confirm", "confirmation", "permissions", "requires", "never"),
    *("allow", "allowed", "allowlist", "deny", "denied", "denylist", "blocked", "forbidden"),
)
# Keys of ra, oxi and hermes-agent that resemble a guard, but tune what is fixed or absent here.
_FOREIGN_KEYS = (
    *("max_tool_response_size", "max_response_size", "max_tool_result_bytes", "max_concurrency"),
    *("thinking_budget_cap", "max_retry_delay_ms", "auto_retry_max_attempts", "api_max_retries"),
    *("compaction", "memory", "context", "personalities", "toolsets"),
)
_SERVER_GUARD_KEYS = ("approval", "allow", "auto_approve", "always_allow", "timeout", "disabled")
_ADVICE = {
    "limits": f" The budgets are {', '.join(_BUDGET_KEYS)}, each a key of its own.",
    "max_tokens": " Write max_token_budget for a whole run, or max_output_tokens for one reply.",
    "approval": " Approval is set on a tool, with @tool(approval=True), or on an MCP server.",
    "permissions": " Write them as policies.",
}


def check_keys(section: Section, known: Collection[str]) -> list[str]:
    """Return a warning for each unknown key. Raise `ConfigError` if one looks like a guard."""
    warnings = []
    for key in section.unknown(known):
        value, hint = section.values.get(key), suggestion(key, known)
        if value not in (None, [], {}) and key not in (*_FOREIGN_KEYS, *section.anchored):
            if key in _GUARD_KEYS and "agent" in section.values:
                raise ConfigError(
                    f"{section.where(key)}: would have no effect. Indent it under agent."
                )
            if _looks_like_guard(key) or any(each in _GUARD_KEYS for each in _keys_in(value)):
                advice = next((_ADVICE[each] for each in _similar(key, _ADVICE)), hint)
                raise _ignored_guard(section, key, advice)
        warnings.append(f"{section.where(key)}: unknown key.{hint}")
    return warnings


def check_server_keys(server: Section) -> None:
    """Raise `ConfigError` if an unknown key of an MCP server looks like a guard."""
    if server.values.get("disabled") is True or server.values.get("enabled") is False:
        return
    for key in server.unknown(_SERVER_GUARD_KEYS):
        restricts = server.values.get(key) not in (None, [], ["*"])
        if restricts and (_looks_like_guard(key) or _similar(key, _SERVER_GUARD_KEYS)):
            raise _ignored_guard(server, key, suggestion(key, _SERVER_GUARD_KEYS))


def _ignored_guard(section: Section, key: str, advice: str) -> ConfigError:
    return ConfigError(
        f"{section.where(key)}: unknown key. It looks like a guard, and would have no effect: "
        f"correct or remove it.{advice}"
    )


def _looks_like_guard(key: str) -> bool:
    """Whether a key in snake case is, or nearly is, a name for a limit, policy or approval."""
    return bool(_similar(key, (*_GUARD_KEYS, *_GUESSED_KEYS), 0.75)) or any(
        word == "tools" or _similar(word, _GUARD_WORDS) for word in key.split("_")
    )


def _similar(word: str, candidates: Collection[str], cutoff: float = 0.82) -> list[str]:
    return difflib.get_close_matches(word[:100], candidates, 1, cutoff)


def _keys_in(value: object) -> Iterator[str]:
    """The keys at every depth of a value, except those that YAML aliases use elsewhere."""
    if isinstance(value, located_yaml.Mapping):
        for key in value.keys() - value.anchored:
            yield snake_case(key)
            yield from _keys_in(value[key])
    elif isinstance(value, list):
        for item in value:
            yield from _keys_in(item)
