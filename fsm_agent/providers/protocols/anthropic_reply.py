"""Reads the streams of Anthropic Messages."""

import io
from collections import defaultdict
from typing import Any

from attrs import define, field

from fsm_agent.conversation import arguments
from fsm_agent.providers.dialects import Dialect
from fsm_agent.providers.model import Finish, ModelError
from fsm_agent.providers.protocols import failures
from fsm_agent.providers.protocols.decoder import OBJECTS, Call, Decoder, argument_text, index
from fsm_agent.providers.protocols.values import Json, count, damaged, mapping, mappings, string

_FINISHES: dict[str, Finish] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refused",
    "pause_turn": "continue",
    "compaction": "continue",
}
_INPUTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_COUNTS = (*_INPUTS, "output_tokens", "thinking_tokens")
_CALL_FIELDS = ("id", "name", "input")


@define
class _Block:
    """A content block as it started, and the text that has streamed into each of its fields."""

    start: Json
    streamed: dict[str, io.StringIO] = field(factory=lambda: defaultdict(io.StringIO))
    citations: list[Any] = field(factory=list)
    closed: bool = False


class AnthropicDecoder(Decoder):
    def __init__(self, origin: str, output_limit: int | None, dialect: Dialect) -> None:
        super().__init__(origin, output_limit, dialect)
        self._blocks: list[_Block] = []
        self._by_index: dict[int | None, _Block] = {}
        self._counts: dict[str, int] = {}

    def _read(self, data: str) -> None:
        if data.startswith("[DONE]"):
            return
        event = self._decode(data, OBJECTS)
        place = index(event.get("index"))
        match event.get("type"):
            case "content_block_delta":
                if place not in self._by_index:
                    raise damaged("a block goes on that never started.")
                self._add_delta(self._by_index[place], mapping(event.get("delta")))
            case "content_block_start":
                self._open(place, mapping(event.get("content_block")))
            case "content_block_stop":
                if block := self._by_index.get(place):
                    block.closed = True
            case "message_start":
                if self._blocks:
                    raise damaged("a second message starts inside the first.")
                message = mapping(event.get("message"))
                self._read_usage(message)
                self._identify(message.get("model"), message.get("id"))
            case "message_delta":
                self._read_usage(event)
                self._stop(string(mapping(event.get("delta")).get("stop_reason")))
            case "message_stop":
                self._finish, self.ended = self._finish or "stop", True
            case kind if kind == "error" or event.get("error"):
                raise failures.from_event(event)

    def _read_usage(self, holder: Json) -> None:
        """Update the counts that an event gives, and restate the usage under OpenAI's names."""
        usage, counts = mapping(holder.get("usage")), self._counts
        usage = mapping(usage.get("output_tokens_details")) | usage
        counts |= {name: count(usage[name]) for name in _COUNTS if usage.get(name) is not None}
        self._usage = counts | {
            "input_tokens": sum(counts.get(name, 0) for name in _INPUTS),
            "cached_tokens": counts.get("cache_read_input_tokens"),
            "output_tokens_details": {"reasoning_tokens": counts.get("thinking_tokens")},
        }

    def _stop(self, reason: str) -> None:
        if reason == "schema_enforcement_failed":
            raise ModelError("The reply did not fit its schema, and was discarded.", "retry")
        if reason:
            self._finish = _FINISHES.get(reason, "stop")

    def _open(self, place: int | None, start: Json) -> None:
        self._count_part()
        block = self._by_index[place] = _Block(self._checked(start))
        self._blocks.append(block)
        kind = string(start.get("type"))
        if not kind:
            raise damaged("a block has no type.")
        if kind in ("text", "thinking"):
            self._add_delta(block, {"type": f"{kind}_delta", kind: start.get(kind)})

    def _add_delta(self, block: _Block, delta: Json) -> None:
        match delta.get("type"):
            case "text_delta":
                self._add_text(string(delta.get("text")), block.streamed["text"])
            case "thinking_delta":
                self._add_reasoning(string(delta.get("thinking")), block.streamed["thinking"])
            case "input_json_delta":
                self._add_arguments(string(delta.get("partial_json")), block.streamed["input"])
            case "citations_delta":
                block.citations.append(self._checked(delta.get("citation")))
            case "signature_delta" | "compaction_delta":
                for name in ("signature", "content", "encrypted_content"):
                    if text := string(delta.get(name)):
                        self._count_characters(block.streamed[name].write(text))

    def _contents(self) -> tuple[str, list[Call], Any]:
        """The stored blocks mark only where each call was. The message has the call itself."""
        calls, layout = [], []
        for block in self._blocks:
            whole = block.start | {name: text.getvalue() for name, text in block.streamed.items()}
            if block.citations:
                whole["citations"] = mappings(whole.get("citations")) + block.citations
            if whole["type"] == "tool_use":
                calls.append(_call(block))
                layout.append({name: whole[name] for name in whole if name not in _CALL_FIELDS})
            elif "input" not in block.streamed or self._fill_input(whole, block):
                layout.append(whole)
        if self._finish in ("length", "refused"):
            layout = _without_unanswered(layout)
        text = "".join(block["text"] for block in layout if block["type"] == "text")
        return text, calls, None if all(map(_is_plain, layout)) else layout

    def _fill_input(self, whole: Json, block: _Block) -> bool:
        """Give a tool that ran at the provider its input. False if that was cut off."""
        try:
            whole["input"] = arguments.parse(whole["input"]) or block.start.get("input") or {}
        except arguments.UnparseableError:
            return False
        return True


def _call(block: _Block) -> Call:
    start, text = block.start, block.streamed["input"]
    if not text.tell() and start.get("input"):  # sent whole; the usual {} is a placeholder
        text.write(argument_text(start["input"]))
    return Call(string(start.get("id")), string(start.get("name")), text, cut=not block.closed)


def _is_plain(block: Json) -> bool:
    """Whether the message's text and calls say all that this block does."""
    others = (value for name, value in block.items() if name not in ("type", "text"))
    return block["type"] in ("text", "tool_use") and not any(others)


def _without_unanswered(layout: list[Json]) -> list[Json]:
    """The blocks without server-side calls that have no result, which the provider refuses."""
    answered = {str(block.get("tool_use_id")) for block in layout}
    return [
        block
        for block in layout
        if not block["type"].endswith("_tool_use") or str(block.get("id")) in answered
    ]
