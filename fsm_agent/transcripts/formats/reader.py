"""The base class of the readers, and what many formats share: content blocks, calls and usage."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from typing import ClassVar, Self

from fsm_agent.conversation.messages import Usage
from fsm_agent.support.text import preview
from fsm_agent.transcripts.builder import Builder
from fsm_agent.transcripts.fields import Fields, ShapeError, dumps
from fsm_agent.transcripts.sessions import by_session

_CALLS = (
    "tool_use",
    "tool_result",
    "mcp_tool_use",
    "mcp_tool_result",
    "toolCall",
    "tool_call",
    "function_call",
)
_HOSTED = ("server_tool_use", "server_tool_call", "web_search_call")
_REASONING = ("thinking", "redacted_thinking", "reasoning")
_MEDIA = ("image", "image_url", "input_image", "document", "file", "input_file", "input_audio")
_ID_FIELDS = ("id", "session_id", "sessionId", "instance_id", "thread_id")
_TOTAL_COSTS = (
    ("usage", "dollars"),
    ("usage", "cost"),
    ("total_cost_usd",),
    ("info", "model_stats", "instance_cost"),
    ("final_metrics", "total_cost_usd"),
    ("metrics", "accumulated_cost"),
)


class Reader(Builder):
    """Reads one run: a list of items (messages, events or steps), perhaps in a wrapping object."""

    name: ClassVar[str]
    bookkeeping: ClassVar[str] = ""  # a pattern for the kinds of record that hold no conversation
    reads_text: ClassVar[bool] = False  # whether it finds the calls that are written in replies

    def __init__(self) -> None:
        super().__init__()
        # What `losses` compares. Objects are known by their identity.
        self.items: list[Fields] = []
        self.wrapper = Fields({})
        self.explained: set[int] = set()  # they may look like calls, but hide none
        self.routine: set[int] = set()  # skipped as bookkeeping
        self.unknown: list[tuple[int, str]] = []  # the line and kind of all else that was skipped
        self.doubts: list[tuple[int, str]] = []  # a reader's own warnings, each with its line
        self.hidden = Counter[str]()  # what an audit will not see

    @classmethod
    def runs(cls, items: list[Fields], wrapper: Fields) -> Iterator[Self]:
        """A reader for each run in these items, having read it."""
        sessions = by_session(items, cls.names_own_session)
        # A wrapper's id, label and cost are those of one run, so that is not split.
        for session, own in ({"": items} if wrapper else sessions).items():
            reader = cls._having_read(own, wrapper)
            reader.id = reader.id or session
            if wrapper and len(sessions) > 1:
                what = f"the messages of {len(sessions):,} sessions were taken for one run"
                reader.doubts.append((wrapper.line, what))
            yield reader

    @classmethod
    def _having_read(cls, items: list[Fields], wrapper: Fields) -> Self:
        reader = cls()
        reader.items, reader.wrapper = items, wrapper
        try:
            reader.id = next(filter(None, map(wrapper.id, _ID_FIELDS)), "")
            reader.read(items, wrapper)
        except ShapeError as error:
            reader.faults.append((wrapper.line, str(error)))
        reader.dollars = reader.dollars or max(wrapper.amount(*path) for path in _TOTAL_COSTS)
        return reader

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

    @staticmethod
    def names_own_session(item: Fields) -> bool:
        """Whether a session id on this item tells which run it belongs to."""
        return True

    def read(self, items: list[Fields], wrapper: Fields) -> None:
        """Read every item, and keep the faults. The wrapper is empty if there is none."""
        for item in items:
            self.item, self.now = item, item.time("timestamp")
            try:
                self.read_item(item)
            except ShapeError as error:
                self.faults.append((item.line, str(error)))

    def read_item(self, item: Fields, /) -> None:
        raise NotImplementedError

    def skip(self, kind: str, part: Fields | None = None) -> None:
        """Leave out the item, or a part of it. Unless it is `bookkeeping`, that may be a loss."""
        self.note(f"records of type {preview(kind, 40)!r}, left out")
        if kind and re.fullmatch(self.bookkeeping, kind):
            self.routine.add(id((part or self.item).data))
        else:
            self.unknown.append((self.item.line, kind))

    def explain(self, part: Fields) -> None:
        """Vouch that an object holds no call beyond those that are read."""
        self.explained.add(id(part.data))

    def skip_hosted(self, call: Fields) -> None:
        """Leave out a call of a tool that ran at the provider, such as its web search."""
        self.note("calls of the provider's own tools, not counted as tool calls")
        self.explain(call)

    def skip_sub_agent(self) -> None:
        """Leave out an item of a sub-agent, whose turns are not this agent's."""
        self.note("lines of sub-agents (side chains), left out")
        self.hidden["the lines of sub-agents"] += 1
        self.explain(self.item)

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

    def add_chat_result(self, item: Fields, id_key: str = "tool_call_id") -> None:
        text, name = self.result_of(item, "content"), item.json("name") or item.json("tool_name")
        self.result(item.id(id_key), text, is_error=item.flag("is_error"), name=name)

    def _block_text(self, block: Fields) -> str:
        kind = block.text("type")
        if kind in _CALLS:
            return ""
        if kind in _HOSTED:
            self.skip_hosted(block)
            return f"[{kind}]"
        if kind in _REASONING:
            self.note("blocks of reasoning, left out")
            return ""
        if "text" in block or "refusal" in block:
            return block.text("text") or block.text("refusal")
        if not kind:
            return dumps(block.data)
        return self.digest(kind, block)

    def digest(self, kind: str, block: Fields) -> str:
        """Text in place of a block. With it, two screenshots do not count as the same result."""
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
        dollars=usage.amount("cost") or usage.amount("cost_usd"),
    )


def typed_query(text: str) -> str:
    """What a person typed, where the agent wraps that in `<user_query>` among its own text."""
    _, opened, rest = text.partition("<user_query>")
    return (
        rest.rpartition("</user_query>")[0].strip() if opened and "</user_query>" in rest else text
    )


def spans(text: str, opener: re.Pattern[str], closer: str) -> Iterator[tuple[int, int, str]]:
    """Start, end and inside of each closed span. A lazy regex would take quadratic time."""
    at = 0
    while (opened := opener.search(text, at)) and (end := text.find(closer, opened.end())) >= 0:
        at = end + len(closer)
        yield opened.start(), at, text[opened.end() : end]
