"""Rules and memories as plain sentences. Text between two `CODE` marks is a name or a condition."""

from collections.abc import Iterable, Iterator

from fsm_agent.core.budgets import BUDGETS, Limits
from fsm_agent.core.declarations import Code
from fsm_agent.core.rules import Earlier, Memory, Rule
from fsm_agent.support.text import counted, printable

CODE = "\x00"  # `code` spells out any in a user's text

_UNITS = {"iterations": "reply", "tokens": "token", "seconds": "second", "dollars": "dollar"}
_OTHERWISE = {
    "refuse": "Otherwise it is refused.",
    "ask": "Otherwise a person must approve it.",
    "warn": "Otherwise it still runs, and is reported.",
}
_ALWAYS = {"refuse": "is refused", "ask": "needs a person's approval", "warn": "is reported"}


def rule(rule: Rule, *, is_assertion: bool = False) -> str:
    when = f" where {code(rule.when)}" if rule.when else ""
    subject = f"A call of {tools(rule.tool)}{when}"
    if not (rule.tests or rule.check):
        never = is_assertion and rule.otherwise != "ask"
        return f"{subject} {'never runs' if never else _ALWAYS[rule.otherwise]}."
    unasked = " unasked" * (is_assertion and rule.otherwise == "ask")
    parts = [f"{subject} runs{unasked} only if {', and '.join(_tests(rule))}."]
    if rule.per:
        parts.append(f"Only calls with the same {code(rule.per)} count.")
    if rule.reset_by:
        parts.append(f"Only calls since the last {_calls(rule.reset_by)} count.")
    if rule.scope == "run":
        parts.append("Each run starts afresh.")
    return " ".join(parts + [_OTHERWISE[rule.otherwise]] * (not is_assertion))


def condition(rule: Rule) -> str:
    """When a rule objects to a call."""
    parts = [f"when {code(rule.when)}"] if rule.when else []
    parts += [f"unless {', and '.join(_tests(rule))}"] if rule.tests or rule.check else []
    return ", ".join(parts) or "always"


def memory(memory: Memory) -> str:
    value = code(memory.value) if memory.value else "the result"
    calls = f"successful call of {tools(memory.source)}"
    if memory.key:
        return f"Keeps {value} of each {calls}, under {code(memory.key)}."
    return f"Keeps {value} of the last {calls}."


def failure(pattern: str, test: str) -> str:
    return f"A call of {tools([pattern])} has failed if {code(test)}."


def limits(limits: Limits) -> str:
    amounts = ((each.limit(limits), _UNITS.get(each.field, each.field)) for each in BUDGETS)
    return ", ".join(counted(int(x) if x == int(x) else x, unit) for x, unit in amounts if x)  # type: ignore[arg-type]


def tools(patterns: Iterable[str]) -> str:
    return " or ".join("any tool" if each == "*" else code(each) for each in patterns)


def shown(text: str) -> str:
    if isinstance(text, Code):
        return f"the Python function {text.removeprefix(Code.PREFIX).partition('#')[0]}"
    return " ".join(text.split())


def code(text: str) -> str:
    return f"{CODE}{printable(shown(text))}{CODE}"


def _tests(rule: Rule) -> Iterator[str]:
    if rule.check:
        yield f"{code(rule.check)} holds"
    for test in rule.tests:
        if test.is_requirement:
            yield f"{_calls(test.calls)} has succeeded"
        elif test.key == "never_after":
            yield f"no {_calls(test.calls)} has run"
        elif rule.at_most == 1:
            yield "no such call has run"
        else:
            yield f"fewer than {rule.at_most:,} such calls have run"


def _calls(calls: Iterable[Earlier]) -> str:
    return " or ".join(tools(x.tool) + (f" where {code(x.when)}" if x.when else "") for x in calls)
