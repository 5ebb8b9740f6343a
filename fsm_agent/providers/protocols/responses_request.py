"""Writes the requests of OpenAI Responses. Nothing is stored at the provider."""

from collections.abc import Mapping, Sequence
from typing import Any

from fsm_agent.conversation.messages import Message, ToolSchema
from fsm_agent.providers.protocols.encoder import Encoder, Turn
from fsm_agent.providers.protocols.offer import Mode
from fsm_agent.providers.protocols.responses_reply import text_of
from fsm_agent.providers.protocols.values import Json, mapping

# Fields of Chat Completions, and where Responses has them.
_MOVED = {
    "reasoning_effort": ("reasoning", "effort"),
    "verbosity": ("text", "verbosity"),
    "response_format": ("text", "format"),
}


class ResponsesEncoder(Encoder):
    HISTORY_FIELD = b"input"

    def _settings(self) -> Json:
        effort = self.options.reasoning_effort
        return {
            "store": False,
            "include": ["reasoning.encrypted_content"],
            "reasoning": {"effort": effort} if effort else None,
        }

    def _extra_body(self) -> Mapping[str, Any]:
        if not self.dialect.converts_extra_body:
            return self.options.extra_body
        body: Json = {}
        for name, value in self.options.extra_body.items():
            if name in ("response_format", "tool_choice") and isinstance(value, dict):
                kind = str(value.get("type"))  # Chat Completions nests the details under it
                details = mapping(value.get(kind))
                value = {key: value[key] for key in value if key != kind} | details
            if name in _MOVED:
                outer, name = _MOVED[name]
                if value is not None or outer == "reasoning":
                    body[outer] = {**mapping(body.get(outer)), name: value}
            elif name in ("max_tokens", "max_completion_tokens"):
                body |= {"max_output_tokens": value} if value else {}
            elif name != "stream_options":
                body[name] = value
        return body

    def _tool(self, tool: ToolSchema) -> Json:
        return {
            "type": "function",
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.parameters,
            "strict": False,
        }

    def _choice(self, mode: Mode, allowed: Sequence[str]) -> Json | str:
        tools = [{"type": "function", "name": name} for name in allowed]
        return {"type": "allowed_tools", "mode": mode, "tools": tools} if allowed else mode

    def _system(self, prompt: str) -> tuple[Json, list[Json]]:
        return {"instructions": prompt}, []

    def _turn(self, turn: Turn) -> list[Json]:
        items = _assistant(turn.reply, turn) if turn.reply else []
        if not self.dialect.item_ids:
            items = [{name: item[name] for name in item if name != "id"} for item in items]
        for call_id, result in turn.results:
            output = _content(result)
            items.append({"type": "function_call_output", "call_id": call_id, "output": output})
        return items + [{"role": each.role, "content": _content(each)} for each in turn.inputs]


def _assistant(reply: Message, turn: Turn) -> list[Json]:
    text = {"type": "message", "role": "assistant", "content": reply.content}
    plain = [text, *[{"type": "function_call"}] * len(turn.calls)]
    layout = turn.layout("function_call", text_of) or plain
    calls, items = iter(turn.calls), []
    for item in layout:
        if item["type"] == "function_call":
            call = next(calls)
            items.append(
                {**item, "call_id": call.id, "name": call.name, "arguments": call.arguments}
            )
        elif _is_accepted(item) and not (turn.stale and item["type"] == "reasoning"):
            items.append(item)
    while items and items[-1]["type"] == "reasoning":  # refused without the item that followed it
        items.pop()
    return items if len(items) == len(layout) else [_without_id(item) for item in items]


def _is_accepted(item: Json) -> bool:
    if item["type"] == "reasoning":  # without its content the server looks the id up, and fails
        return isinstance(content := item.get("encrypted_content"), str) and bool(content)
    return item["type"] != "message" or bool(text_of(item).strip())


def _without_id(item: Json) -> Json:
    """The item without its id, which the server refuses once a neighbouring item is missing."""
    if item["type"] not in ("message", "function_call", "reasoning"):
        return item
    return {name: value for name, value in item.items() if name != "id"}


def _content(message: Message) -> str | list[Json]:
    if not message.images:
        return message.content
    parts: list[Json] = [{"type": "input_text", "text": message.content}] if message.content else []
    return parts + [{"type": "input_image", "image_url": image.url} for image in message.images]
