"""What the core is told about a reply."""

from collections.abc import Collection, Sequence

from attrs import evolve

from fsm_agent.conversation import arguments, wording
from fsm_agent.conversation.history import cleaned
from fsm_agent.conversation.messages import Message, ToolCall, Usage
from fsm_agent.conversation.replies import is_call_as_text
from fsm_agent.core.control import Call
from fsm_agent.core.events import Received
from fsm_agent.core.policies import Policy, rejected_by
from fsm_agent.providers.model import Reply
from fsm_agent.runtime.entries import Entry
from fsm_agent.runtime.kit import Kit
from fsm_agent.runtime.state import RunState
from fsm_agent.tools import Tool
from fsm_agent.tools.answers import InvalidAnswerError

MAX_CALLS = 256  # of one reply; the rest are answered with an error


def received(
    reply: Reply, usage: Usage, run: RunState, kit: Kit, offered: Collection[str]
) -> Entry:
    message = _with_unique_ids(cleaned(reply.message), len(run.record.path))
    calls, notes = message.tool_calls, {}
    for slot, call in enumerate(calls):
        if slot >= MAX_CALLS:
            notes[slot] = wording.too_many_calls(MAX_CALLS)
        elif reply.finish == "length" and _is_cut(call):
            notes[slot] = wording.CUT_OFF
        elif (complaint := kit.toolbox.check(call, offered=offered)) is not None:
            notes[slot] = complaint
    same = identical_calls(calls, notes)
    facts = [
        Call(call.name, valid=False)
        if slot in notes
        else _facts(call, kit.toolbox.tools[call.name], run.settings.policies, same.get(slot))
        for slot, call in enumerate(calls)
    ]
    complaint, unusable = "", False
    if not calls and reply.finish == "stop":
        complaint = _answer_fault(message.content, kit)
        fits_type = kit.answer is not None and not complaint
        unusable = not fits_type and (
            not message.content.strip() or is_call_as_text(message.content, kit.toolbox.tools)
        )
    event = Received(
        operation=run.control.operation,
        tokens=usage.total_tokens,
        finish=reply.finish,
        calls=tuple(facts),
        unusable=unusable,
        invalid_answer=bool(complaint),
    )
    return Entry(event, message, usage, complaint, notes or None)


def identical_calls(calls: Sequence[ToolCall], skip: Collection[int] = ()) -> dict[int, int]:
    """For each call that repeats an earlier one of the reply, the slot of the first."""
    first: dict[tuple[str, str], int] = {}
    same = {}
    for slot, call in enumerate(calls if len(calls) > 1 else ()):
        if slot not in skip:
            original = first.setdefault((call.name, arguments.canonical(call.arguments)), slot)
            if original != slot:
                same[slot] = original
    return same


def broken_pattern(call: ToolCall, tool: Tool, policies: Sequence[Policy]) -> int | None:
    """The policy that rejects a valid call's arguments, the defaults among them."""
    if not policies:
        return None
    properties = tool.schema.parameters.get("properties") or {}
    defaults = {
        name: schema["default"]
        for name, schema in properties.items()
        if isinstance(schema, dict) and "default" in schema
    }
    return rejected_by(policies, call.name, defaults | arguments.parse(call.arguments))


def _facts(call: ToolCall, tool: Tool, policies: Sequence[Policy], same_as: int | None) -> Call:
    return Call(
        call.name,
        approval=tool.approval,
        idempotent=tool.idempotent,
        sequential=tool.sequential,
        spends=tool.spends,
        same_as=same_as,
        rejected_by=broken_pattern(call, tool, policies),
    )


def _is_cut(call: ToolCall) -> bool:
    try:
        arguments.parse(call.arguments)
    except arguments.UnparseableError:
        return True
    return not call.arguments.strip()


def _answer_fault(text: str, kit: Kit) -> str:
    try:
        if kit.answer is not None:
            kit.answer.parse(text)
    except InvalidAnswerError as error:
        return str(error)
    return ""


def _with_unique_ids(message: Message, serial: int) -> Message:
    seen: set[str] = set()
    calls = []
    for slot, call in enumerate(message.tool_calls):
        fresh = call.id and call.id not in seen
        calls.append(call if fresh else evolve(call, id=f"call_{serial}_{slot}_new"))
        seen.add(calls[-1].id)
    unchanged = message.role == "assistant" and tuple(calls) == message.tool_calls
    return message if unchanged else evolve(message, role="assistant", tool_calls=calls)
