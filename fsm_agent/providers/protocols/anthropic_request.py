"""Requests of Anthropic Messages."""

import re
from typing import Any

import msgspec

from fsm_agent.conversation.messages import Image, Message, ToolSchema
from fsm_agent.errors import ConfigError
from fsm_agent.providers.protocols.encoder import Encoder, Turn
from fsm_agent.providers.protocols.values import Json, mappings

DEFAULT_OUTPUT_TOKENS = 16_000  # the protocol has no default of its own

_CACHE = {"type": "ephemeral"}
# Up to Claude 4.5, thinking takes a number of tokens and not an effort.
_TAKES_A_BUDGET = re.compile(r"claude-(3|[a-z]+-4([-.][0-5])?(?![-.]?\d{1,2}\b))")
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16_000}
_THINKING = ("thinking", "redacted_thinking")


class AnthropicEncoder(Encoder):
    def _settings(self) -> Json:
        return {
            "max_tokens": self._options.max_output_tokens or DEFAULT_OUTPUT_TOKENS,
            # At the top level the marker follows the history without changing a byte of it.
            "cache_control": _CACHE if self._options.prompt_caching else None,
            **self._thinking(),
        }

    def _thinking(self) -> Json:
        effort, limit = self._options.reasoning_effort, self._options.max_output_tokens
        if effort is None:
            return {}
        if effort == "none":
            return {"thinking": {"type": "disabled"}}
        if not _TAKES_A_BUDGET.search(self._model):
            level = "low" if effort == "minimal" else effort
            return {"thinking": {"type": "adaptive"}, "output_config": {"effort": level}}
        if effort not in _BUDGETS:
            levels = ", ".join(_BUDGETS)
            raise ConfigError(f"reasoning_effort for {self._model} is none or one of: {levels}.")
        least, budget = _BUDGETS["minimal"], _BUDGETS[effort]
        limit = limit or budget + DEFAULT_OUTPUT_TOKENS
        if limit <= least:
            raise ConfigError(f"For {self._model} to think, max_output_tokens must exceed {least}.")
        budget = min(budget, max(limit // 2, least))
        return {"max_tokens": limit, "thinking": {"type": "enabled", "budget_tokens": budget}}

    def _tool(self, tool: ToolSchema) -> Json:
        return {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}

    def _system(self, prompt: str) -> tuple[Json, list[Json]]:
        # A marker of its own lets other runs of the agent share the tools and the prompt.
        marker = {"cache_control": _CACHE} if self._options.prompt_caching else {}
        return {"system": [{"type": "text", "text": prompt, **marker}]}, []

    def _turn(self, turn: Turn) -> list[Json]:
        said = _assistant(turn.reply, turn) if turn.reply else []
        heard = [_result(call_id, result) for call_id, result in turn.results]
        heard += (block for message in turn.inputs for block in _blocks(message))
        if not heard and turn.inputs:  # or the reply before would be taken for one to continue
            heard = [{"type": "text", "text": "(empty)"}]
        sides = (("assistant", said), ("user", heard))
        return [{"role": role, "content": blocks} for role, blocks in sides if blocks]


def _assistant(reply: Message, turn: Turn) -> list[Json]:
    layout = turn.native
    if not _describes(layout, reply):
        layout = [
            {"type": "text", "text": reply.content},
            *[{"type": "tool_use"}] * len(turn.calls),
        ]
    calls, blocks = iter(turn.calls), []
    for block in layout:
        if block["type"] == "tool_use":
            call = next(calls)
            given = msgspec.json.decode(call.arguments)
            blocks.append({**block, "id": call.id, "name": call.name, "input": given})
        elif _is_accepted(block):
            blocks.append(block)
    return blocks if any(block["type"] not in _THINKING for block in blocks) else []


def _describes(layout: Any, reply: Message) -> bool:
    """Whether stored blocks still agree with the message, which has the last word."""
    blocks = mappings(layout)
    kinds = [block.get("type") for block in blocks]
    texts: list[Any] = [block.get("text") for block in blocks if block.get("type") == "text"]
    return (
        blocks == layout
        and all(isinstance(each, str) for each in kinds + texts)
        and kinds.count("tool_use") == len(reply.tool_calls)
        and "".join(texts) == reply.content
    )


def _is_accepted(block: Json) -> bool:
    match block:
        case {"type": "text", "text": str(text)}:
            return bool(text.strip())
        case {"type": "thinking", "thinking": str(), "signature": str(seal)}:
            return bool(seal)
        case {"type": "redacted_thinking", "data": str(seal)}:
            return bool(seal)
    return block["type"] not in _THINKING


def _result(call_id: str, result: Message) -> Json:
    block: Json = {"type": "tool_result", "tool_use_id": call_id}
    if result.images:
        block["content"] = _blocks(result)
    elif result.content.strip():
        block["content"] = result.content
    if result.is_error:  # which is refused without content
        block = {"content": "The tool failed.", **block, "is_error": True}
    return block


def _blocks(message: Message) -> list[Json]:
    text: list[Json] = [{"type": "text", "text": message.content}]
    return [*(text if message.content.strip() else []), *map(_image, message.images)]


def _image(image: Image) -> Json:
    if not image.url.startswith("data:"):
        return {"type": "image", "source": {"type": "url", "url": image.url}}
    header, _, data = image.url.partition(",")
    media_type = header.removeprefix("data:").partition(";")[0]
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}
