"""Writes the requests of Anthropic Messages."""

from collections.abc import Sequence

import msgspec

from fsm_agent.conversation.messages import Image, Message, ToolSchema
from fsm_agent.errors import ConfigError
from fsm_agent.providers.model import Request
from fsm_agent.providers.protocols.anthropic_changes import Changes
from fsm_agent.providers.protocols.encoder import CACHE, Encoder, Turn
from fsm_agent.providers.protocols.offer import Mode, Offer, is_declared
from fsm_agent.providers.protocols.values import Json

DEFAULT_OUTPUT_TOKENS = 16_000  # the protocol has no default of its own

_VERSION = "2023-06-01"
_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_CHANGES_BETA = "mid-conversation-tool-changes-2026-07-01"
_BINDING = {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16_000}
_THINKING = ("thinking", "redacted_thinking")


class AnthropicEncoder(Encoder):
    def headers(self) -> dict[str, str]:
        used = {_BINDING_BETA: self._server_drops(), _CHANGES_BETA: self._appends_changes()}
        betas = ",".join(name for name in used if used[name])
        return {"anthropic-version": _VERSION, **({"anthropic-beta": betas} if betas else {})}

    def _appends_changes(self) -> bool:
        return self.dialect.tool_changes and self.options.prompt_caching

    def _offer(self, request: Request, prompts: list[Message]) -> Offer:
        offer = super()._offer(request, prompts)
        if not (self._appends_changes() and is_declared(request)):
            return offer
        # Not kept by encoder, since a remedy makes a new one.
        changes: Changes = request.cache.setdefault((Changes, self.origin, self._model), Changes())
        return changes.tell(offer, request.all_tools, request.messages[len(prompts) :])

    def _server_drops(self) -> bool:
        """Whether the request asks the server to drop stale thinking. Only adaptive ones can."""
        given = self.options.extra_body.get("thinking", {})
        return (
            self.dialect.stale_thinking == "server_drops"
            and self.options.reasoning_effort != "none"
            and isinstance(given, dict)
            and given.get("type", "adaptive") == "adaptive"
        )

    def _omits_stale_thinking(self) -> bool:
        return self.dialect.stale_thinking != "send" and not self._server_drops()

    def _settings(self) -> Json:
        version = self.dialect.body_version
        return {
            "max_tokens": self.options.max_output_tokens or DEFAULT_OUTPUT_TOKENS,
            **({"model": None, "anthropic_version": version} if version else {}),
            **self._thinking(),
        }

    def _thinking(self) -> Json:
        effort, limit = self.options.reasoning_effort, self.options.max_output_tokens
        adaptive = {"type": "adaptive", **(_BINDING if self._server_drops() else {})}
        if effort is None:
            return {"thinking": adaptive if self._server_drops() else None}
        if effort == "none":
            return {"thinking": self.dialect.thinking_off and {"type": self.dialect.thinking_off}}
        if not self.dialect.thinking_budget:
            level = "low" if effort == "minimal" else effort
            return {"thinking": adaptive, "output_config": {"effort": level}}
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

    def _choice(self, mode: Mode, allowed: Sequence[str]) -> Json | str:
        return {"type": "any" if mode == "required" else mode}

    def _system(self, prompt: str) -> tuple[Json, list[Json]]:
        # A marker of its own lets other runs of the agent share the tools and the prompt.
        marker = {"cache_control": CACHE} if self.options.prompt_caching else {}
        return {"system": [{"type": "text", "text": prompt, **marker}]}, []

    def _turn(self, turn: Turn) -> list[Json]:
        assistant = _assistant(turn.reply, turn) if turn.reply else []
        user = [_result(call_id, result) for call_id, result in turn.results]
        user += (block for message in turn.inputs for block in _blocks(message))
        if not user and turn.inputs:  # or the reply before would be taken for one to continue
            user = [{"type": "text", "text": "(empty)"}]
        sides = (("assistant", assistant), ("user", user))
        return [{"role": role, "content": blocks} for role, blocks in sides if blocks]


def _assistant(reply: Message, turn: Turn) -> list[Json]:
    plain = [{"type": "text", "text": reply.content}, *[{"type": "tool_use"}] * len(turn.calls)]
    calls, blocks = iter(turn.calls), []
    for block in turn.layout("tool_use", _text_of) or plain:
        if block["type"] == "tool_use":
            call = next(calls)
            given = msgspec.json.decode(call.arguments)
            blocks.append({**block, "id": call.id, "name": call.name, "input": given})
        elif _is_accepted(block) and not (turn.stale and block["type"] in _THINKING):
            blocks.append(block)
    return blocks if any(block["type"] not in _THINKING for block in blocks) else []


def _text_of(block: Json) -> str:
    text = block.get("text")
    return text if block["type"] == "text" and isinstance(text, str) else ""


def _is_accepted(block: Json) -> bool:
    """Whether the server takes a block: it refuses empty text and unsigned thinking."""
    match block:
        case {"type": "text"}:
            return bool(_text_of(block).strip())
        case {"type": "thinking", "thinking": str(), "signature": str(signature)}:
            return bool(signature)
        case {"type": "redacted_thinking", "data": str(data)}:
            return bool(data)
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
