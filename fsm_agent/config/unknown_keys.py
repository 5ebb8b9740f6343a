"""Tells the unknown keys that may be ignored from those that were meant to guard the agent.

A file may hold other programs' keys, so an unknown key is usually a warning. Ignoring a limit, a
policy or an approval would leave the agent less guarded than its file says, so that is an error.
"""

import difflib
from collections.abc import Collection, Iterator

from attrs import fields_dict

from fsm_agent.config.section import Section
from fsm_agent.core.budgets import BUDGETS
from fsm_agent.core.phases import Phase
from fsm_agent.core.rulebook import KEYS
from fsm_agent.core.rules import Rule
from fsm_agent.support import located_yaml
from fsm_agent.support.text import snake_case, suggestion

_BUDGET_KEYS = [budget.key for budget in BUDGETS]
_GUARD_KEYS = (
    *_BUDGET_KEYS,
    *KEYS,
    *("agent", "policies", "loop_detection", "spec", "tools", "hooks", "parallel_tool_calls"),
    *("tool_timeout", "hook_timeout", "idle_timeout"),
)
# The keys of rules and phases, less those that the agent has too.
_INNER_KEYS = {*fields_dict(Rule), *fields_dict(Phase)} - {"name", "tool", "tools", "model"}
# Keys that people try for a guard.
_GUESSED_KEYS = (
    *("timeout", "duration", "seconds", "iterations", "turns", "tokens", "cost"),
    *("read_only", "dry_run", "disabled_toolsets", "memories", "fail_when", "fails_when"),
)
# One of these words makes a key a guard.
_RULE_WORDS = (
    *("policy", "policies", "rules", "phases", "guardrails", "sandbox", "never"),
    *("approval", "approve", "confirm", "confirmation", "permissions"),
    *("allow", "allowed", "allowlist", "deny", "denied", "denylist", "blocked", "forbidden"),
)
# Other programs limit many things. A limit is a guard only if it is on something that a run uses.
_LIMIT_WORDS = ("max", "maximum", "limit", "budget", "deadline", "guard")
_USE_WORDS = (
    *("iterations", "turns", "steps", "loops", "calls", "requests", "tokens", "run", "runtime"),
    *("time", "duration", "seconds", "minutes", "cost", "spend", "dollars", "usd"),
)
# Sections of ra and hermes-agent whose guards are for features that are absent here.
_FOREIGN_KEYS = ("compaction", "memory", "personalities", "toolsets", "delegation", "goals")
_NO_GUARD = (("builtin_tools", True), ("permissions", {"no_rules_rules": True}))  # in ra
_ADVICE = {
    "limits": f" The budgets are {', '.join(_BUDGET_KEYS)}, each a key of its own.",
    "max_tokens": " Write max_token_budget for a whole run, or max_output_tokens for one reply.",
    "approval": " Approval is set on a tool, with @tool(approval=True), or on an MCP server.",
    "permissions": " Write them as rules.",
    "memories": " Write them under remember.",
}


def check_keys(section: Section, known: Collection[str], foreign: Collection[str] = ()) -> None:
    """Warn of each unknown key. Raise `ConfigError` for one that is a guard and not `foreign`."""
    for key in section.unknown(known):
        value, hint = section.values.get(key), suggestion(key, known)
        if key not in (*foreign, *_FOREIGN_KEYS, *section.anchored) and _is_guard(key, value):
            if key in _GUARD_KEYS and "agent" in section.values:
                section.fail(key, "would have no effect. Indent it under agent.")
            advice = next((_ADVICE[each] for each in _similar(key, _ADVICE)), hint)
            section.fail(
                key,
                "unknown key. It looks like a guard, and would have no effect: "
                f"correct or remove it.{advice}",
            )
        section.warn(key, f"unknown key.{hint}")


def refuse_stray_rules(section: Section, *, has_rules: bool) -> None:
    """Raise `ConfigError` for a rule, a phase or one of their keys that is indented wrongly."""
    for key in section.values.keys() - {"agent", *KEYS, "policies", *section.anchored}:
        if has_rules and key in _INNER_KEYS:
            section.fail(key, "would have no effect. Indent it under its rule or phase.")
        if found := next(_rules_in(section.values[key]), None):
            section.fail(key, f"has {found}, which would have no effect here. Move it under agent.")


def _rules_in(value: object) -> Iterator[str]:
    if isinstance(value, located_yaml.Mapping):
        keys = {*map(snake_case, value)}
        if {"name", "tool"} <= keys and not keys.isdisjoint(_INNER_KEYS):
            yield f"a rule on line {value.line}"
        for key in value.keys() - value.anchored:
            is_section = key in ("phases", "remember") and isinstance(value[key], dict)
            if is_section or snake_case(key) == "failed_when":
                yield f"{key} on line {value.lines[key]}"
            yield from _rules_in(value[key])
    elif isinstance(value, list):
        for item in value:
            yield from _rules_in(item)


def _is_guard(key: str, value: object) -> bool:
    if value in (None, [], {}) or (key, value) in _NO_GUARD:
        return False
    if value is False:  # it switches a guard off, unless it takes away something that is allowed
        return bool(_similar(key, _GUARD_KEYS, 0.8)) or "allow" in key or "tools" in key
    return looks_like_guard(key) or any(each in _GUARD_KEYS for each in _keys_in(value))


def looks_like_guard(key: str) -> bool:
    """Whether a key in snake case is, or nearly is, a name for a limit, policy or approval."""
    words = key.split("_")
    rule, limit, use = (
        [word for word in words if _similar(word, kind)]
        for kind in (_RULE_WORDS, _LIMIT_WORDS, _USE_WORDS)
    )
    if rule or "tools" in words or (limit and use) or limit == words:
        return True
    # Only a name of as many words, so that `parallel_tool_call_guidance` is no misspelling.
    names = [each for each in (*_GUARD_KEYS, *_GUESSED_KEYS) if each.count("_") >= key.count("_")]
    return bool(_similar(key, names, 0.8))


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
