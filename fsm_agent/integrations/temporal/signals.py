"""Parses signals. Any client can send one, so every argument is validated."""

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

_EVENTS = {  # of the signals that take no argument
    "cancel": events.Cancel(),
    "cancel_after_turn": events.WindDown(),
    "cancel_retry": events.RetryCancelled(),
}


@frozen
class Keyed:
    """An entry, and the key that finds it in the history. One that the workflow made has none."""

    entry: Entry
    key: str = ""


class NamedCall(msgspec.Struct):
    """A call. With `arguments`, a decision holds only if the call still has them."""

    id: str
    arguments: dict[str, Any] | None = None


@frozen
class Decision:
    """An `approve` or `deny` signal. Text as the decision is the reason for a denial."""

    calls: list[NamedCall]
    decision: bool | str


class _Queues(msgspec.Struct, forbid_unknown_fields=True):
    steering: bool = True
    follow_ups: bool = True


def read(name: str, arguments: Sequence[Any]) -> Keyed | Decision | wire.Report:
    """What a signal asks for. Raises one of `UNREADABLE` for an unknown or malformed one."""
    match name, arguments:
        case "steer" | "follow_up", [message]:
            event = events.EVENTS[name]()
            return Keyed(Entry(event, person_message(message)), wire.key_of(message))
        case "approve" | "deny", [] | [_]:
            return Decision(_calls(*arguments), name == "approve")
        case "deny", [calls, str(reason)]:
            return Decision(_calls(calls), clip(encodable(reason), MAX_REASON_CHARACTERS) or False)
        case wire.REPORT, [given]:
            report = msgspec.convert(given, wire.Report)
            for data in report.entries:
                read_entry(data)
            return report
        case "set_retry", [bool(enabled)]:
            return Keyed(Entry(events.SwitchRetry(enabled=enabled)))
        case "clear", [] | [_]:
            queues = msgspec.convert(arguments[0] if arguments else {}, _Queues)
            return Keyed(Entry(events.Clear(**msgspec.structs.asdict(queues))))
        case _, [] if name in _EVENTS:
            return Keyed(Entry(_EVENTS[name]))
    raise InputError("there is no signal with this name and these arguments")


def _calls(given: Any = ()) -> list[NamedCall]:
    listed = given if isinstance(given, list | tuple) else [given]
    return [
        NamedCall(each) if isinstance(each, str) else msgspec.convert(each, NamedCall)
        for each in listed
    ]
