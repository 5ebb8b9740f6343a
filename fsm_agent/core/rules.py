"""Rules and memories, as a user declares them. docs/rules.md says what each key means."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, Literal, NamedTuple

from attrs import field, frozen

from fsm_agent.core import checks, declarations
from fsm_agent.core.declarations import Code, build, condition, listed, some_names, text
from fsm_agent.core.tallies import NEVER, SUCCEEDED, Fewer, Succeeded
from fsm_agent.errors import ConfigError
from fsm_agent.support.text import preview, suggestion

Action = Literal["refuse", "ask", "warn"]

ACTIONS: tuple[Action, ...] = ("refuse", "ask", "warn")
PHASE_RULE = "phase"  # the name under which a tool that is not on offer is refused


def matches(patterns: Iterable[str], tool: str) -> bool:
    return any(each == tool or fnmatchcase(tool, each) for each in patterns)


@frozen
class Earlier:
    """The calls of `tool` for which `when` holds."""

    tool: tuple[str, ...] = field(converter=some_names)
    when: str | None = field(default=None, converter=condition)

    def __str__(self) -> str:
        shown = "" if isinstance(self.when, Code | None) else f" (when {preview(self.when, 200)})"
        return " or ".join(self.tool) + shown


_Call = str | Earlier | Mapping[str, Any]


def _earlier(value: _Call | Iterable[_Call]) -> tuple[Earlier, ...]:
    return tuple(Earlier(x) if isinstance(x, str) else build(Earlier, x) for x in listed(value))


def _one_of(value: object, *known: str) -> Any:
    if value not in known:
        raise ConfigError(f"{preview(repr(value))} is not known.{suggestion(str(value), known)}")
    return str(value)


def _action(value: Action) -> Action:
    return _one_of(value, *ACTIONS)  # type: ignore[no-any-return]


def _scope(value: Literal["conversation", "run"]) -> str:
    return str(_one_of(value, "conversation", "run"))


def _name(value: str) -> str:
    if value == PHASE_RULE:
        raise ConfigError(f"the name {PHASE_RULE!r} is kept for tools that are not on offer.")
    return str(declarations.name(value))


def _count(value: int | None) -> int | None:
    checks.arguments(checks.count, at_most=0 if value is None else value)
    return value


class Test(NamedTuple):
    """One test of a rule on the calls before it."""

    key: str
    calls: tuple[Earlier, ...]
    tally: Succeeded | Fewer

    @property
    def is_requirement(self) -> bool:
        return self.tally is SUCCEEDED


@frozen(slots=False)
class Rule:
    """What must hold for a call of `tool`, and what happens `otherwise`."""

    name: str = field(converter=_name)
    tool: tuple[str, ...] = field(default=("*",), converter=some_names)
    when: str | None = field(default=None, converter=condition, kw_only=True)
    check: str | None = field(default=None, converter=condition, kw_only=True)
    requires: tuple[Earlier, ...] = field(default=(), converter=_earlier, kw_only=True)
    requires_any: tuple[Earlier, ...] = field(default=(), converter=_earlier, kw_only=True)
    never_after: tuple[Earlier, ...] = field(default=(), converter=_earlier, kw_only=True)
    at_most: int | None = field(default=None, converter=_count, kw_only=True)
    reset_by: tuple[Earlier, ...] = field(default=(), converter=_earlier, kw_only=True)
    per: str | None = field(default=None, converter=condition, kw_only=True)
    otherwise: Action = field(default="refuse", converter=_action, kw_only=True)
    say: str = field(default="", converter=text, kw_only=True)
    scope: str = field(default="conversation", converter=_scope, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if (self.per or self.reset_by) and not self.tests:
            raise ConfigError(
                f"{'per' if self.per else 'reset_by'} has no effect without requires, "
                "requires_any, never_after or at_most."
            )

    @cached_property
    def tests(self) -> tuple[Test, ...]:
        tests = [Test("requires", (each,), SUCCEEDED) for each in self.requires]
        if self.requires_any:
            tests.append(Test("requires_any", self.requires_any, SUCCEEDED))
        if self.never_after:
            tests.append(Test("never_after", self.never_after, NEVER))
        if self.at_most is not None:
            tests.append(Test("at_most", (Earlier(self.tool, self.when),), Fewer(self.at_most)))
        return tuple(tests)

    @cached_property
    def watched(self) -> tuple[Earlier, ...]:
        """The calls that change what the rule has seen."""
        return (*(call for test in self.tests for call in test.calls), *self.reset_by)


@frozen
class Memory:
    """Keeps `value` of each successful call of `source`, whose key in a mapping is `from`."""

    source: tuple[str, ...] = field(converter=some_names, metadata={"key": "from"})
    key: str | None = field(default=None, converter=condition, kw_only=True)
    value: str | None = field(default=None, converter=condition, kw_only=True)  # else the result


@frozen
class Breach:
    """A call broke a rule. `cause` is set if a condition failed on its data."""

    tool: str
    rule: str
    action: Action
    advice: str = ""  # what the model can do about it
    cause: str = ""
    call_id: str = ""
