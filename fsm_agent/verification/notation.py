"""Events, effects and settings written as calls with literal arguments, and read back."""

import ast
from collections.abc import Iterator
from typing import Any

import attrs
import msgspec

from fsm_agent.core import checks
from fsm_agent.core.budgets import Limits
from fsm_agent.core.control import Call
from fsm_agent.core.events import EVENTS, Event
from fsm_agent.core.phases import Phase
from fsm_agent.core.rulebook import Rulebook
from fsm_agent.core.settings import Compaction, LoopDetection, Retry, Settings
from fsm_agent.support.text import suggestion

_PARTS = {"limits": Limits, "loop_detection": LoopDetection, "retry": Retry}
_SETTINGS = (*_PARTS, "parallel_tool_calls", "fallback", "compaction", "policy", "phases", "spec")


def write(name: str, record: Any) -> str:
    """A record, less its operation id and the fields that have their defaults."""
    parts = [
        f"{field.name}={_value(value)}"
        for field in attrs.fields(type(record))
        if (value := getattr(record, field.name)) != field.default and field.name != "operation"
    ]
    return f"{name}({', '.join(parts)})" if parts else name


def write_settings(settings: Settings) -> Iterator[str]:
    for name, kind in _PARTS.items():
        if (part := getattr(settings, name)) != kind():
            yield write(name, part)
    if not settings.parallel_tool_calls:
        yield "parallel_tool_calls(False)"
    if settings.fallback:
        yield f"fallback({_value(settings.fallback)})"
    if settings.compaction:
        yield write("compaction", settings.compaction)
    yield from (write("policy", policy) for policy in settings.policies)
    if book := settings.phased:
        yield f"phases({', '.join(_write_phase(*each) for each in book.phases.items())})"


def _write_phase(name: str, phase: Phase) -> str:
    """Only what the core reads of a phase."""
    facts = {key: limit for key, limit in attrs.asdict(phase.limits).items() if limit}
    facts |= {} if phase.may_finish else {"may_finish": False}
    facts |= {"when_spent": phase.when_spent} if phase.when_spent else {}
    facts |= {"model": phase.model} if phase.model else {}
    return f"phase({', '.join([repr(name), *(f'{k}={v!r}' for k, v in facts.items())])})"


def _read_phase(name: str, **facts: Any) -> dict[str, Any]:
    limits = {key: facts.pop(key) for key in attrs.fields_dict(Limits) if key in facts}
    return {name: facts | ({"limits": limits} if limits else {})}


def read_event(text: str) -> Event:
    name, values, facts = _read(text, tuple(EVENTS))
    event = EVENTS[name](*values, **facts)
    calls: tuple[object, ...] = checks.several(getattr(event, "calls", ()))
    records: list[Any] = [event, *(each for each in calls if type(each) is Call)]
    for record in records:
        for field in attrs.fields(type(record)):  # events have no validators of their own
            try:
                msgspec.convert(value := getattr(record, field.name), field.type)
            except msgspec.ValidationError:
                raise ValueError(f"{field.name} cannot be {_value(value)}") from None
    return event


def read_setting(text: str, settings: Settings) -> Settings | str:
    """The settings as a `set` line changes them, or else the path of the spec that it names."""
    name, values, named = _read(text, _SETTINGS)
    if name in _PARTS:
        return attrs.evolve(settings, **{name: _PARTS[name](*values, **named)})
    if name == "compaction":
        return attrs.evolve(settings, compaction=Compaction(*values, **named))
    if name == "policy":
        return attrs.evolve(settings, policies=(*settings.policies, named))
    if name == "phases":
        if named or not all(isinstance(each, dict) for each in values):
            raise ValueError("phases takes values such as phase('plan', may_finish=False)")
        book = {"phases": {key: phase for each in values for key, phase in each.items()}}
        return attrs.evolve(settings, rulebooks=Rulebook.read(book))
    if len(values) != 1 or named:
        raise ValueError(f"{name} takes one value")
    return str(values[0]) if name == "spec" else attrs.evolve(settings, **{name: values[0]})


def _value(value: object) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(_value(each) for each in value)}]"
    if isinstance(value, Call):
        return write("call", value).replace("tool=", "", 1)
    return repr(value)


def _read(text: str, known: tuple[str, ...]) -> tuple[str, list[Any], dict[str, Any]]:
    return _call(ast.parse(text, mode="eval").body, known)


def _call(node: ast.expr, known: tuple[str, ...]) -> tuple[str, list[Any], dict[str, Any]]:
    call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
    name = ast.unparse(call.func)
    if name not in known:
        raise ValueError(f"there is no {name!r} here.{suggestion(name, known)}")
    named = {str(each.arg): _literal(each.value) for each in call.keywords}
    return name, [_literal(each) for each in call.args], named


def _literal(node: ast.expr) -> Any:
    if isinstance(node, ast.List | ast.Tuple):
        return tuple(_literal(each) for each in node.elts)
    if isinstance(node, ast.Call):
        name, values, facts = _call(node, ("call", "phase"))
        return Call(*values, **facts) if name == "call" else _read_phase(*values, **facts)
    if isinstance(node, ast.Constant | ast.UnaryOp):
        return ast.literal_eval(node)
    raise ValueError(f"{ast.unparse(node)} is not a plain value")
