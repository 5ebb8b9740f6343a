"""What each signal means. Anyone can send one, so nothing about its arguments is assumed."""

from collections.abc import Sequence
from typing import Any

import msgspec
from attrs import frozen

from fsm_agent.core import events
from fsm_agent.errors import InputError
from fsm_agent.integrations.temporal import wire
from fsm_agent.runtime.entries import Entry
from fsm_agent.runtime.handlers import person_message
from fsm_agent.runtime.journal.format import read_entry
from fsm_agent.support.text import clip, encodable

MAX_REASON_CHARACTERS = 2_000

# Temporal raises the last two for a payload that it cannot decode.
UNREADABLE = (ValueError, TypeError, msgspec.ValidationError, KeyError, RuntimeError)


@frozen
class Keyed:
    """An entry, and the key that finds it in the history. One that the workflow made has none."""

    entry: Entry
    key: str = ""


class Named(msgspec.Struct):
    """A call. With `arguments`, a decision holds only if the call still has them."""

    id: str
    arguments: dict[str, Any] | None = None


@frozen
class Ruling:
    calls: list[Named]
    decision: bool | str


class _Queues(msgspec.Struct, forbid_unknown_fields=True):
    steering: bool = True
    follow_ups: bool = True


def read(name: str, arguments: Sequence[Any]) -> Keyed | Ruling | wire.Report:
    """Raises one of `UNREADABLE` for a signal that means nothing."""
    match name, arguments:
        case "steer" | "follow_up", [message]:
            event = events.EVENTS[name]()
            return Keyed(Entry(event, person_message(message)), wire.key_of(message))
        case "approve", [] | [_]:
            return Ruling(_calls(*arguments), True)
        case "deny", [] | [_]:
            return Ruling(_calls(*arguments), False)
        case "deny", [calls, str(reason)]:
            return Ruling(_calls(calls), clip(encodable(reason), MAX_REASON_CHARACTERS) or False)
        case wire.REPORT, [report]:
            return _report(report)
    return Keyed(Entry(_event(name, arguments)))


def _event(name: str, arguments: Sequence[Any]) -> events.Event:
    match name, arguments:
        case "cancel", []:
            return events.Cancel()
        case "cancel_after_turn", []:
            return events.WindDown()
        case "cancel_retry", []:
            return events.RetryCancelled()
        case "set_retry", [bool(enabled)]:
            return events.SwitchRetry(enabled=enabled)
        case "clear", [] | [_]:
            queues = msgspec.convert(arguments[0] if arguments else {}, _Queues)
            return events.Clear(steering=queues.steering, follow_ups=queues.follow_ups)
    raise InputError("there is no signal with this name and these arguments")


def _report(given: Any) -> wire.Report:
    report = msgspec.convert(given, wire.Report)
    for data in report.entries:
        read_entry(data)
    return report


def _calls(given: Any = ()) -> list[Named]:
    listed = given if isinstance(given, list | tuple) else [given]
    return [
        Named(each) if isinstance(each, str) else msgspec.convert(each, Named) for each in listed
    ]
