"""Writes a conversation as the text that a model continues."""

import json
import os
from collections.abc import Sequence
from typing import Any

from attrs import frozen

from fsm_agent.conversation import arguments
from fsm_agent.conversation.messages import Message, ToolCall, ToolSchema
from fsm_agent.providers.local import wording
from fsm_agent.providers.local.reply import CALL, END_CALL, THINK, Calls, ReplyParser
from fsm_agent.providers.local.tokens import Vocabulary
from fsm_agent.providers.model import ModelError
from fsm_agent.support.text import describe, preview

IMAGE_NOTE = "\n[An image is left out: this model reads only text.]"

_CALL_START = CALL + '[{"name": "'  # where the tools are given as text
_PROBE_TOOL = ToolSchema(
    "probe_tool",
    "probe_description",
    {"type": "object", "properties": {"key": {"type": "string", "description": "A key."}}},
)
_PROBE_CALL = ToolCall("call_0123456789ab", "probe_tool", '{"key": "value"}')
_PROBE = (
    Message("system", "probe_system"),
    Message("user", "probe_question"),
    Message("assistant", tool_calls=(_PROBE_CALL,)),
    Message("tool", "probe_result", tool_call_id=_PROBE_CALL.id, name=_PROBE_CALL.name),
)

_Turn = dict[str, Any]


@frozen
class Prompt:
    """What the model reads, and how it may write calls in answer.

    `text` ends with `begun`, the part of the reply that is written for the model.
    """

    text: str
    calls: Calls
    begun: str = ""

    def parser(self) -> ReplyParser:
        parser = ReplyParser(self.calls, thinking=self._opens_a_thought())
        parser.feed(self.begun)
        return parser

    def begin(self, call: str) -> "Prompt":
        """The prompt with the start of a call, unless it has no tools or the model must think."""
        if self.calls == "none" or self._opens_a_thought():
            return self
        return Prompt(self.text + call, self.calls, call)

    def _opens_a_thought(self) -> bool:
        return self.text.rstrip().endswith(THINK)


class PromptWriter:
    """Writes prompts. It first tests the chat template, since many drop what they do not know."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._keeps_system = self._probe_system()
        self._template_calls, self._call_start = self._probe_calls()

    def write(
        self, messages: Sequence[Message], tools: Sequence[ToolSchema], must_call: bool = False
    ) -> Prompt:
        if any(message.images and message.role != "tool" for message in messages):
            raise ModelError("A local model reads only text, and this request has an image.")
        if self._template_calls:
            try:
                text = self._with_template_tools(messages, tools)
                prompt = Prompt(text, self._template_calls if tools else "none")
                return prompt.begin(self._call_start) if must_call else prompt
            except Exception:  # a template may refuse, for example, two calls in one reply
                pass
        try:
            text = self._with_tools_as_text(messages, tools)
        except Exception as error:
            cause = preview(describe(error), 300)
            raise ModelError(f"The chat template refused the conversation: {cause}") from None
        prompt = Prompt(text, "tagged" if tools else "none")
        return prompt.begin(_CALL_START) if must_call else prompt

    def _with_template_tools(self, messages: Sequence[Message], tools: Sequence[ToolSchema]) -> str:
        turns = self._vocabulary.escape([_structured(message) for message in messages])
        schemas = self._vocabulary.escape(
            [{"type": "function", "function": _schema(tool)} for tool in tools]
        )
        return self._vocabulary.render(turns, schemas or None)

    def _with_tools_as_text(self, messages: Sequence[Message], tools: Sequence[ToolSchema]) -> str:
        """Use only the roles that every template knows, in alternation, which some demand."""
        parts = [(message.role, self._plain_text(message)) for message in messages]
        if tools:
            place = 1 if parts and parts[0][0] == "system" else 0
            parts.insert(place, ("system", wording.guide(tools, self._vocabulary.escape)))
        turns: list[_Turn] = []
        for role, text in parts:
            opens = all(turn["role"] == "system" for turn in turns)
            if role == "tool" or (role == "system" and not (opens and self._keeps_system)):
                role = "user"
            if turns and turns[-1]["role"] == role:
                turns[-1]["content"] += f"\n\n{text}"
            else:
                turns.append({"role": role, "content": text})
        return self._vocabulary.render(turns)

    def _plain_text(self, message: Message) -> str:
        escape = self._vocabulary.escape
        text: str = escape(_content(message))
        if message.role == "tool":
            form = wording.FAILURE if message.is_error else wording.RESULT
            return form.format(name=escape(message.name or "the tool"), content=text)
        broken = [call for call in message.tool_calls if call.arguments.startswith(CALL)]
        if calls := [_call_text(call) for call in message.tool_calls if call not in broken]:
            text += f"{CALL}[{escape(', '.join(calls))}]{END_CALL}"
        return text + "".join(escape(call.arguments) for call in broken)

    def _probe_system(self) -> bool:
        try:
            return "probe_system" in self._vocabulary.render([*map(_structured, _PROBE[:2])])
        except Exception:
            return False

    def _probe_calls(self) -> tuple[Calls | None, str]:
        """The form and start of the template's calls, if they parse and it drops nothing."""
        try:
            asked = self._with_template_tools(_PROBE[:2], [_PROBE_TOOL])
            called = self._with_template_tools(_PROBE[:3], [_PROBE_TOOL])
            answered = self._with_template_tools(_PROBE, [_PROBE_TOOL])
        except Exception:
            return None, ""
        if not all(f"probe_{word}" in answered for word in ("system", "description", "result")):
            return None, ""
        form: Calls = "tagged" if called.count(CALL) > asked.count(CALL) else "bare"
        shared = len(os.path.commonprefix([asked, called]))  # noqa: RUF071  (text, not paths)
        turn = called[called.rindex(CALL) if form == "tagged" else shared :]
        parser = ReplyParser(form)
        parser.feed(written := self._vocabulary.first_turn(turn))
        calls = parser.finish(cut=False)[1].tool_calls
        read = [(call.name, arguments.canonical(call.arguments)) for call in calls]
        wanted = (_PROBE_CALL.name, arguments.canonical(_PROBE_CALL.arguments))
        start = written.partition(_PROBE_CALL.name)[0].partition(_PROBE_CALL.id)[0]
        return (form, start) if read == [wanted] else (None, "")


def _content(message: Message) -> str:
    return message.content + IMAGE_NOTE * len(message.images)


def _schema(tool: ToolSchema) -> dict[str, Any]:
    return {"name": tool.name, "description": tool.description, "parameters": tool.parameters}


def _structured(message: Message) -> _Turn:
    turn: _Turn = {"role": message.role, "content": _content(message)}
    if message.role == "tool":
        turn |= {"tool_call_id": message.tool_call_id, "name": message.name}
    if message.tool_calls:
        turn["tool_calls"] = [
            {"id": call.id, "type": "function", "function": _function(call)}
            for call in message.tool_calls
        ]
    return turn


def _function(call: ToolCall) -> dict[str, Any]:
    try:
        return {"name": call.name, "arguments": arguments.parse(call.arguments)}
    except arguments.UnparseableError:
        return {"name": call.name, "arguments": {"unparseable": call.arguments}}


def _call_text(call: ToolCall) -> str:
    # The arguments keep the model's own spelling, so that its tokens are found in the cache.
    return f'{{"name": {json.dumps(call.name)}, "arguments": {call.arguments.strip() or "{}"}}}'
