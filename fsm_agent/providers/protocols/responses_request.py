"""Requests of OpenAI Responses. They are stateless: nothing is stored at the provider."""

from typing import Any

from fsm_agent.conversation.messages import Message, ToolSchema
from fsm_agent.providers.protocols.encoder import Encoder, Turn
from fsm_agent.providers.protocols.responses_reply import text_of
from fsm_agent.providers.protocols.values import Json, mappings


class ResponsesEncoder(Encoder):
    HISTORY_FIELD = b"input"

    def _settings(self) -> Json:
        effort = self._options.reasoning_effort
        return {
            "store": False,
            "include": ["reasoning.encrypted_content"],
            "reasoning": {"effort": effort} if effort else None,
        }

    def _tool(self, tool: ToolSchema) -> Json:
        return {
            "type": "function",
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.parameters,
            "strict": False,
        }

    def _system(self, prompt: str) -> tuple[Json, list[Json]]:
        return {"instructions": prompt}, []

    def _turn(self, turn: Turn) -> list[Json]:
        items = _assistant(turn.reply, turn) if turn.reply else []
        for call_id, result in turn.results:
            output = _content(result)
            items.append({"type": "function_call_output", "call_id": call_id, "output": output})
        return items + [{"role": each.role, "content": _content(each)} for each in turn.inputs]


def _assistant(reply: Message, turn: Turn) -> list[Json]:
    layout = turn.native
    if not _describes(layout, reply):
        text = {"type": "message", "role": "assistant", "content": reply.content}
        layout = [text, *[{"type": "function_call"}] * len(turn.calls)]
    calls, items = iter(turn.calls), []
    for item in layout:
        if item["type"] == "function_call":
            call = next(calls)
            items.append(
                {**item, "call_id": call.id, "name": call.name, "arguments": call.arguments}
            )
        elif _is_accepted(item):
            items.append(item)
    while items and items[-1]["type"] == "reasoning":  # refused without the item that followed it
        items.pop()
    return items if len(items) == len(layout) else [_without_id(item) for item in items]


def _describes(layout: Any, reply: Message) -> bool:
    """Whether stored items still agree with the message, which has the last word."""
    items = mappings(layout)
    kinds = [item.get("type") for item in items]
    return (
        items == layout
        and all(isinstance(kind, str) for kind in kinds)
        and kinds.count("function_call") == len(reply.tool_calls)
        and "".join(map(text_of, items)) == reply.content
    )


def _is_accepted(item: Json) -> bool:
    if item["type"] == "reasoning":  # without its content the server looks the id up, in vain
        return isinstance(sealed := item.get("encrypted_content"), str) and bool(sealed)
    return item["type"] != "message" or bool(text_of(item).strip())


def _without_id(item: Json) -> Json:
    """An id ties an item to its neighbours, so it must go when one of them has gone."""
    if item["type"] not in ("message", "function_call", "reasoning"):
        return item
    return {name: value for name, value in item.items() if name != "id"}


def _content(message: Message) -> str | list[Json]:
    if not message.images:
        return message.content
    parts: list[Json] = [{"type": "input_text", "text": message.content}] if message.content else []
    return parts + [{"type": "input_image", "image_url": image.url} for image in message.images]
