"""The base class of the readers, and what many formats share: content blocks, calls and usage."""

import hashlib
import re
from collections.abc import Iterator
from typing import ClassVar

from fsm_agent.conversation.messages import Usage
from fsm_agent.transcripts.builder import Builder
from fsm_agent.transcripts.fields import Fields, ShapeError, dumps

_CALLS = ("tool_use", "tool_result", "toolCall", "tool_call", "function_call")
_REASONING = ("thinking", "redacted_thinking", "reasoning")
_MEDIA = ("image", "image_url", "input_image", "document", "file", "input_file", "input_audio")


class Reader(Builder):
    """Reads one run: a list of items (messages, events or steps), perhaps in a wrapping object."""

    name: ClassVar[str]

    @staticmethod
    def owns(item: Fields) -> bool:
        """Whether an item can only be of this format. It must not fail."""
        raise NotImplementedError

    @staticmethod
    def unwrap(record: Fields) -> list[Fields] | None:
        """The items, if the record is a wrapper that only this format has."""
        return None

    @staticmethod
    def session(item: Fields) -> str | None:
        """The id of the session that an item opens, if any. Joined logs are split there."""
        return None

    def read(self, items: list[Fields], wrapper: Fields) -> None:
        """Read every item, and keep the faults. The wrapper is empty if there is none."""
        for item in items:
            self.now = item.time("timestamp")
            try:
                self.read_item(item)
            except ShapeError as error:
                self.faults.append((item.line, str(error)))

    def read_item(self, item: Fields, /) -> None:
        raise NotImplementedError

    def text_of(self, item: Fields, key: str) -> str:
        """The text of a string, a block or a list of blocks, without any calls or results in it."""
        value = item.peek(key)
        if value is None or isinstance(value, str):
            return value or ""
        if not isinstance(value, dict | list):
            item.refuse(key, "text or a list of blocks")
        texts = []
        for index, block in enumerate(value if isinstance(value, list) else [value]):
            if isinstance(block, dict):
                texts.append(self._block_text(Fields(block, f"{item.place(key)}[{index}]")))
            else:
                texts.append(block if isinstance(block, str) else dumps(block))
        return "\n".join(filter(None, texts))

    def result_of(self, item: Fields, key: str) -> str:
        """A tool's answer: content, or else any data, which is kept as JSON."""
        value = item.peek(key)
        first = value[0] if isinstance(value, list) and value else value
        kind = first.get("type") if isinstance(first, dict) else None
        is_content = kind in ("text", "input_text", "output_text", *_MEDIA)
        return self.text_of(item, key) if is_content else item.json(key)

    def add_chat_calls(self, item: Fields) -> None:
        """Add the calls of a Chat Completions message."""
        for call in item.objects("tool_calls"):
            function = call.object("function") or call.object("custom") or call
            arguments = function.json("arguments") or function.json("input")
            self.call(call.id("id"), function.required("name"), arguments)
        if function := item.object("function_call"):
            self.call("", function.required("name"), function.json("arguments"))

    def _block_text(self, block: Fields) -> str:
        kind = block.text("type")
        if kind in _CALLS:
            return ""
        if kind in _REASONING:
            self.note("blocks of reasoning, left out")
            return ""
        if "text" in block or "refusal" in block:
            return block.text("text") or block.text("refusal")
        if not kind:
            return dumps(block.data)
        # With a digest, two different screenshots do not count as the same result.
        self.note("images and other blocks, replaced by a digest")
        return f"[{kind} {hashlib.sha256(ascii(block.data).encode()).hexdigest()[:12]}]"


def blocks_of(item: Fields, *kinds: str) -> list[Fields]:
    """The blocks of these types in an item's content. It never fails."""
    content = item.peek("content")
    return [
        Fields(block, f"{item.place('content')}[{index}]", item.line)
        for index, block in enumerate(content if isinstance(content, list) else [])
        if isinstance(block, dict) and block.get("type") in kinds
    ]


def usage_of(usage: Fields) -> Usage | None:
    """Usage under the names of OpenAI or Anthropic. Only Anthropic's input omits the cache."""
    if not any(key in usage for key in ("prompt_tokens", "input_tokens")):
        return None
    read = usage.count("cache_read_input_tokens")
    apart = 0 if "prompt_tokens" in usage else read + usage.count("cache_creation_input_tokens")
    details = usage.object("prompt_tokens_details") or usage.object("input_tokens_details")
    return Usage(
        (usage.count("prompt_tokens") or usage.count("input_tokens")) + apart,
        usage.count("completion_tokens") or usage.count("output_tokens"),
        read
        or details.count("cached_tokens")
        or usage.count("cached_tokens")
        or usage.count("cached_input_tokens"),
    )


def spans(text: str, opener: re.Pattern[str], closer: str) -> Iterator[tuple[int, int, str]]:
    """Start, end and inside of each closed span. A lazy regex would take quadratic time."""
    at = 0
    while (opened := opener.search(text, at)) and (end := text.find(closer, opened.end())) >= 0:
        at = end + len(closer)
        yield opened.start(), at, text[opened.end() : end]
