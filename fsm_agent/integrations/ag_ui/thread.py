"""A conversation and a run's events, as AG-UI has them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from ag_ui import core as ui

from fsm_agent import events
from fsm_agent.conversation.messages import Message
from fsm_agent.result import ParsedCall
from fsm_agent.runtime.record import CHANGED
from fsm_agent.support.text import encodable

OURS = "fsm-agent-"  # begins the id of every message that comes from the store

_ANSWER = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
    "additionalProperties": False,
}


class Thread:
    """Ids go by counting, so a message has the same one when it streams and when it is stored."""

    def __init__(self, messages: Iterable[Message]) -> None:
        self._shown: list[ui.Message] = []
        self._counts, self._uses = Counter[str](), Counter[str]()
        self._calls: dict[str, str] = {}  # the client's id for the latest call with each of ours
        self._in_text = self._has_text = False
        self._reasoning = ""  # the id of the reasoning that is streaming
        for message in messages:
            self._add(message)

    def snapshot(self) -> ui.MessagesSnapshotEvent:
        return ui.MessagesSnapshotEvent(messages=list(self._shown))

    def interrupts(self, pending: Sequence[ParsedCall]) -> list[ui.Interrupt]:
        return [
            ui.Interrupt(
                id=call.id,
                reason="tool_call",
                message=f"Approve this call of {call.name}?",
                tool_call_id=self._call_behind(call.id),
                response_schema=_ANSWER,
                metadata={"tool": call.name, "arguments": call.arguments},
            )
            for call in pending
        ]

    def translate(self, event: events.Event) -> Iterator[ui.BaseEvent]:
        match event:
            case events.ReasoningDelta(text) if text:
                yield from self._reason(encodable(text))
            case events.TextDelta(text) if text:
                yield from self._say(encodable(text))
            case events.ReplyDropped():
                yield from self.close()
                yield self.snapshot()
            case events.ReplyReceived(message):
                if message.content and not self._has_text:  # the model did not stream it
                    yield from self._say(message.content)
                yield from self.close()
                if isinstance(reply := self._add(message), ui.AssistantMessage):
                    yield from _calls_of(reply)
            case events.ToolFinished(_, result):
                if isinstance(shown := self._add(result), ui.ToolMessage):
                    yield ui.ToolCallResultEvent(
                        message_id=shown.id,
                        tool_call_id=shown.tool_call_id,
                        content=shown.content,
                        role="tool",
                    )
            case events.InputDelivered(_, message):
                self._add(message)
                yield self.snapshot()
            case events.PhaseChanged(_, phase):
                yield state(phase, "running")

    def close(self) -> Iterator[ui.BaseEvent]:
        """End what is streaming."""
        yield from self._end_reasoning()
        if self._in_text:
            yield ui.TextMessageEndEvent(message_id=self._next_id("assistant"))
        self._in_text = self._has_text = False

    def _say(self, text: str) -> Iterator[ui.BaseEvent]:
        yield from self._end_reasoning()
        name = self._next_id("assistant")
        if not self._in_text:
            self._in_text = self._has_text = True
            yield ui.TextMessageStartEvent(message_id=name, role="assistant")
        yield ui.TextMessageContentEvent(message_id=name, delta=text)

    def _reason(self, text: str) -> Iterator[ui.BaseEvent]:
        if not self._reasoning:
            self._counts["reasoning"] += 1
            self._reasoning = f"{self._next_id('assistant')}-reasoning-{self._counts['reasoning']}"
            yield ui.ReasoningStartEvent(message_id=self._reasoning)
            yield ui.ReasoningMessageStartEvent(message_id=self._reasoning, role="reasoning")
        yield ui.ReasoningMessageContentEvent(message_id=self._reasoning, delta=text)

    def _end_reasoning(self) -> Iterator[ui.BaseEvent]:
        if self._reasoning:
            yield ui.ReasoningMessageEndEvent(message_id=self._reasoning)
            yield ui.ReasoningEndEvent(message_id=self._reasoning)
        self._reasoning = ""

    def _next_id(self, role: str) -> str:
        return f"{OURS}{role}-{self._counts[role] + 1}"

    def _add(self, message: Message) -> ui.Message | None:
        """What the loop itself tells the model is not shown."""
        shown: ui.Message
        name, text = self._next_id(message.role), message.content
        if message.role == "tool":
            call = self._calls.get(message.tool_call_id, message.tool_call_id)
            error = "The call failed, or was not run." if message.is_error else None
            shown = ui.ToolMessage(
                id=f"{OURS}result-{call}", tool_call_id=call, content=text, error=error
            )
        elif message.role == "assistant" and (text or message.tool_calls):
            calls = [
                ui.ToolCall(
                    id=self._new_call(each.id),
                    function=ui.FunctionCall(name=each.name, arguments=each.arguments),
                )
                for each in message.tool_calls
            ]
            shown = ui.AssistantMessage(id=name, content=text or None, tool_calls=calls or None)
        elif message.from_person:
            shown = ui.UserMessage(id=name, content=text)
        else:
            return None
        self._counts[message.role] += 1
        self._shown.append(shown)
        return shown

    def _new_call(self, call_id: str) -> str:
        """A model may use an id again in a later run, and a client would merge the two calls."""
        self._uses[call_id] += 1
        uses = self._uses[call_id]
        self._calls[call_id] = call_id if uses == 1 else f"{call_id}#{uses}"
        return self._calls[call_id]

    def _call_behind(self, pending_id: str) -> str | None:
        """For a call inside a sub-agent, that is the call of the sub-agent."""
        names = (pending_id, pending_id.removesuffix(CHANGED), pending_id.partition("/")[0])
        return next((self._calls[each] for each in names if each in self._calls), None)


def state(phase: str | None, status: str) -> ui.StateSnapshotEvent:
    return ui.StateSnapshotEvent(snapshot={"phase": phase, "status": status})


def _calls_of(reply: ui.AssistantMessage) -> Iterator[ui.BaseEvent]:
    for call in reply.tool_calls or ():
        yield ui.ToolCallStartEvent(
            tool_call_id=call.id, tool_call_name=call.function.name, parent_message_id=reply.id
        )
        if call.function.arguments:
            yield ui.ToolCallArgsEvent(tool_call_id=call.id, delta=call.function.arguments)
        yield ui.ToolCallEndEvent(tool_call_id=call.id)
