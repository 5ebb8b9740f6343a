"""What a model wrote for the calls that were repaired.

A `received` entry has the calls as they are judged and run in its message, and these in its text.
"""

from collections.abc import Mapping

import msgspec
from attrs import evolve

from fsm_agent.conversation.messages import Message, ToolCall


class Original(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    arguments: str
    markup: str = ""  # if the call was written as text

    def of(self, call: ToolCall) -> ToolCall:
        return ToolCall(call.id, self.name, self.arguments)


def to_text(originals: Mapping[int, Original]) -> str:
    return msgspec.json.encode(originals).decode() if originals else ""


def from_text(text: str, reply: Message) -> dict[int, Original]:
    """The originals by slot. They decide nothing, so a damaged text only gives none."""
    try:
        found = msgspec.json.decode(text, type=dict[int, Original]) if text else {}
    except ValueError:
        return {}
    return {slot: each for slot, each in found.items() if 0 <= slot < len(reply.tool_calls)}


def as_written(reply: Message, originals: Mapping[int, Original]) -> Message:
    calls = enumerate(reply.tool_calls)
    return evolve(
        reply, tool_calls=[originals[at].of(x) if at in originals else x for at, x in calls]
    )
