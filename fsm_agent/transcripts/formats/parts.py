"""What many formats write alike: blocks of content, calls, usage and tagged text."""

import hashlib
import re
from collections.abc import Iterator

from fsm_agent.conversation.messages import Usage
from fsm_agent.transcripts.builder import Builder
from fsm_agent.transcripts.fields import Fields, dumps

_CALLS = ("tool_use", "tool_result", "toolCall", "tool_call", "function_call")
_REASONING = ("thinking", "redacted_thinking", "reasoning")
_MEDIA = ("image", "image_url", "input_image", "document", "file", "input_file", "input_audio")


def text_of(item: Fields, key: str, builder: Builder) -> str:
    """Content that is text, a block or a list of blocks. Calls in it are the reader's to find."""
    value = item.peek(key)
    if value is None or isinstance(value, str):
        return value or ""
    if not isinstance(value, dict | list):
        item.refuse(key, "text or a list of blocks")
    texts = []
    for index, block in enumerate(value if isinstance(value, list) else [value]):
        if isinstance(block, dict):
            texts.append(_block_text(Fields(block, f"{item.place(key)}[{index}]"), builder))
        else:
            texts.append(block if isinstance(block, str) else dumps(block))
    return "\n".join(filter(None, texts))


def result_of(item: Fields, key: str, builder: Builder) -> str:
    """A tool's answer: content, or else any data, which is kept as JSON."""
    value = item.peek(key)
    first = value[0] if isinstance(value, list) and value else value
    kind = first.get("type") if isinstance(first, dict) else None
    is_content = kind in ("text", "input_text", "output_text", *_MEDIA)
    return text_of(item, key, builder) if is_content else item.json(key)


def blocks_of(item: Fields, *kinds: str) -> list[Fields]:
    """The blocks of these types in an item's content. It never fails."""
    content = item.peek("content")
    return [
        Fields(block, f"{item.place('content')}[{index}]", item.line)
        for index, block in enumerate(content if isinstance(content, list) else [])
        if isinstance(block, dict) and block.get("type") in kinds
    ]


def add_chat_calls(item: Fields, builder: Builder) -> None:
    """Add the calls of a message in the manner of Chat Completions."""
    for call in item.objects("tool_calls"):
        function = call.object("function") or call.object("custom") or call
        arguments = function.json("arguments") or function.json("input")
        builder.call(call.id("id"), function.required("name"), arguments)
    if function := item.object("function_call"):
        builder.call("", function.required("name"), function.json("arguments"))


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


def _block_text(block: Fields, builder: Builder) -> str:
    kind = block.text("type")
    if kind in _CALLS:
        return ""
    if kind in _REASONING:
        builder.note("blocks of reasoning, left out")
        return ""
    if "text" in block or "refusal" in block:
        return block.text("text") or block.text("refusal")
    if not kind:
        return dumps(block.data)
    # The digest keeps two screenshots different results.
    builder.note("images and other blocks, replaced by a digest")
    return f"[{kind} {hashlib.sha256(ascii(block.data).encode()).hexdigest()[:12]}]"
