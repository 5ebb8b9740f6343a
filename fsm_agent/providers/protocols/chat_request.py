"""Writes the requests of OpenAI Chat Completions."""

from collections.abc import Sequence
from typing import Any, ClassVar

from fsm_agent.conversation.messages import Image, Message, ToolSchema
from fsm_agent.conversation.roles import AFTER_RESULTS
from fsm_agent.providers.protocols.encoder import Encoder, Turn
from fsm_agent.providers.protocols.offer import Mode
from fsm_agent.providers.protocols.values import Json, mapping, mappings

_NATIVE_FIELDS = {
    "reasoning_content": str,
    "reasoning": str,
    "reasoning_details": list,
    "extra_content": dict,
}
# What Gemini takes in place of a signature, on a call that another model made.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_REPLY_TO_RESULTS = {"role": "assistant", "content": AFTER_RESULTS.content}


class ChatEncoder(Encoder):
    ONE_CALL: ClassVar[Json] = {"parallel_tool_calls": False}

    def _settings(self) -> Json:
        effort, dialect = self.options.reasoning_effort, self.dialect
        return {
            "stream_options": {"include_usage": True} if dialect.asks_for_usage else None,
            "reasoning": {"effort": effort} if effort and dialect.nests_effort else None,
            "reasoning_effort": None if dialect.nests_effort else effort,
        }

    def _tool(self, tool: ToolSchema) -> Json:
        described = {"name": tool.name, "description": tool.description}
        return {"type": "function", "function": {**described, "parameters": tool.parameters}}

    def _choice(self, mode: Mode, allowed: Sequence[str]) -> Json | str:
        tools = [{"type": "function", "function": {"name": name}} for name in allowed]
        narrowed = {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": tools}}
        return narrowed if allowed else mode

    def _system(self, prompt: str) -> tuple[Json, list[Json]]:
        return {}, [{"role": "system", "content": prompt}]

    def _turn(self, turn: Turn) -> list[Json]:
        entries = []
        if turn.reply and (turn.calls or turn.reply.content.strip()):
            entries.append(self._assistant(turn.reply, turn))
        pictures: list[Json] = []
        for call_id, result in turn.results:
            entries.append({"role": "tool", "tool_call_id": call_id, "content": result.content})
            if result.images:  # a tool message cannot hold them
                pictures += _parts(f"From the result of call {call_id}:", result.images)
        later: list[Json] = [{"role": "user", "content": pictures}] if pictures else []
        later += map(_input, turn.inputs)
        needs_reply = self.dialect.needs_reply_after_tools or self.dialect.alternates
        if later and turn.results and needs_reply:
            entries.append(_REPLY_TO_RESULTS)
        return entries + later

    def _assistant(self, reply: Message, turn: Turn) -> Json:
        native = {} if turn.stale else mapping(turn.native)
        entry: Json = {"role": "assistant", "content": reply.content}
        for name, kind in _NATIVE_FIELDS.items():
            if isinstance(native.get(name), kind):
                entry[name] = native[name]
        if turn.calls:
            entry["content"] = reply.content or None
            entry["tool_calls"] = self._calls(turn, native.get("calls"))
        if thoughts := mappings(native.get("thinking")):
            entry["content"] = thoughts + _parts(reply.content, ())
        if self.dialect.needs_reasoning:
            entry.setdefault("reasoning_content", "")
        return entry

    def _calls(self, turn: Turn, extras: Any) -> list[Json]:
        calls: list[Json] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": call.arguments},
            }
            for call in turn.calls
        ]
        if isinstance(extras, list) and len(extras) == len(calls):
            for call, extra in zip(calls, extras, strict=True):
                if mapping(extra):
                    call["extra_content"] = extra
        if self.dialect.needs_signature:
            calls[0].setdefault("extra_content", _UNSIGNED)
        return calls


def _input(message: Message) -> Json:
    if message.images:
        return {"role": "user", "content": _parts(message.content, message.images)}
    return {"role": message.role, "content": message.content}


def _parts(text: str, images: Sequence[Image]) -> list[Json]:
    parts: list[Json] = [{"type": "text", "text": text}] if text else []
    return parts + [{"type": "image_url", "image_url": {"url": image.url}} for image in images]
