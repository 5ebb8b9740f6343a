"""Cline's messages: Anthropic's blocks or, in older logs, calls as XML and results as user text."""

import re
from collections.abc import Iterator

from fsm_agent.conversation.messages import Usage
from fsm_agent.transcripts.fields import Fields, dumps
from fsm_agent.transcripts.formats.anthropic import Anthropic
from fsm_agent.transcripts.formats.reader import blocks_of, usage_of

_TAG = re.compile(r"<([a-z][a-z_]{0,60})>")
_NO_TOOLS = ("task_progress", "environment_details")
_RESULT = re.compile(r"^\[[a-z_]{1,60}(?: (?:[^\n]|\n(?!\[[a-z])){0,9999}?)?\] Result:", re.M)
_MAX_UNCLOSED = 100  # kinds of tag, each of which costs a pass over the text
_COUNTS = ("inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens")
_DETAILS = "<environment_details>"
_FAILURES = ("The tool execution failed", "The user denied this operation")
_TYPED = re.compile("^<(task|feedback|answer|user_message)>", re.M)
_HARNESS_MARKS = (
    "[ERROR]",
    "[TASK RESUMPTION]",
    "# TODO LIST",
    "# task_progress",
    "Tool [",
    "Skipping tool",
)


class Cline(Anthropic):
    name = "cline"
    reads_text = True

    @staticmethod
    def owns(item: Fields) -> bool:
        if item.peek("role") == "assistant":
            return "modelInfo" in item or item.peek("metrics", "inputTokens") is not None
        texts = [item.peek("content"), *(each.peek("text") for each in blocks_of(item, "text"))]
        return item.peek("role") == "user" and any(
            isinstance(text, str)
            and (
                text.startswith(_DETAILS)
                or _RESULT.match(text)
                or (text.startswith("<task>") and _DETAILS in text)
            )
            for text in texts
        )

    def read(self, items: list[Fields], wrapper: Fields) -> None:
        if system := wrapper.text("system_prompt"):
            self.system(system)
        self._written = False  # whether the latest reply's calls are in its text
        super().read(items, wrapper)

    def read_item(self, message: Fields) -> None:
        self.now = message.time("ts")
        match message.speaker("role"):
            case "assistant":
                text = self.text_of(message, "content")
                self.reply(
                    text, _usage(message.object("metrics")) or usage_of(message.object("usage"))
                )
                self.add_tool_uses(message)
                self.add_chat_calls(message)
                self._written = not self.awaited
                for name, body in _elements(text) if self._written else ():
                    given = {key: value.strip() for key, value in _elements(body)}
                    if "_" in name and name not in _NO_TOOLS and (given or not body.strip()):
                        self.call("", name, dumps(given))
            case "user":
                self._read_input(message)
            case "tool":
                self.result(message.id("tool_call_id"), self.result_of(message, "content"))
            case _:
                super().read_item(message)

    def _read_input(self, message: Fields) -> None:
        results = blocks_of(message, "tool_result")
        self.add_results(results)
        whole = self.text_of(message, "content")
        # The details hold the time of day, which would make every repeated result look new.
        text, mark, details = whole.partition(_DETAILS)
        answers = [each.strip() for each in _RESULT.split(text)[1:]] if self._written else []
        for answer in answers[: self.awaited]:
            self.result("", answer, is_error=answer.startswith(_FAILURES))
        answered = "\n".join([text, *(self.result_of(each, "content") for each in results)])
        if typed := _TYPED.search(answered) if answers or results else None:
            self.person(answered[typed.end() :].partition(f"</{typed[1]}>")[0].strip())
        elif text.strip() and not answers:
            is_added = results or (
                text.lstrip().startswith(_HARNESS_MARKS) and not _TYPED.search(text)
            )
            (self.harness if is_added else self.person)(text.strip())
        if mark:
            self.harness(mark + details)


def _elements(text: str) -> Iterator[tuple[str, str]]:
    """The name and the inside of each outermost element. Nothing in them is escaped."""
    at, unclosed = 0, set[str]()
    while (tag := _TAG.search(text, at)) and len(unclosed) < _MAX_UNCLOSED:
        at, closer = tag.end(), f"</{tag[1]}>"
        if tag[1] in unclosed or (end := text.find(closer, at)) < 0:
            unclosed.add(tag[1])
        else:
            yield tag[1], text[at:end]
            at = end + len(closer)


def _usage(metrics: Fields) -> Usage | None:
    given, made, read, written = map(metrics.count, _COUNTS)
    if older := metrics.object("tokens"):  # there the prompt leaves out the cache
        read = older.count("cached")
        given, made = older.count("prompt") + read, older.count("completion")
    return Usage(given, made, read, False, 0, written, metrics.amount("cost")) if metrics else None
