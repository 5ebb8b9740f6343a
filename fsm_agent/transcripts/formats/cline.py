"""Cline's messages: Anthropic's blocks or, in older logs, calls as XML and results as user text."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator

from fsm_agent.conversation.messages import Usage
from fsm_agent.transcripts.fields import Fields, dumps
from fsm_agent.transcripts.formats.anthropic import Anthropic
from fsm_agent.transcripts.formats.reader import blocks_of, usage_of

_TAG = re.compile(r"<([a-z][a-z_]{0,60})>")
_NO_TOOLS = ("task_progress", "environment_details")
_RESULT = re.compile(r"^\[([a-z_]{1,60})(?: (?:[^\n]|\n(?!\[[a-z])){0,9999}?)?\] Result:", re.M)
_MAX_UNCLOSED = 100  # kinds of tag, each of which costs a pass over the text
_MAX_HEADS = 1000  # in one message, each of which costs a pass over the reply
_COUNTS = ("inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens")
_DETAILS = "<environment_details>"
_FAILURES = ("The tool execution failed", "The user denied this operation")
_TYPED = re.compile("^<(task|feedback|answer|user_message)>", re.M)
# In a tool's output the tag alone proves nothing. Cline puts a line of its own before it.
_FEEDBACK = re.compile(
    r"^(?:The user (?:has |also )?(?:provided|denied|approved)|You seem to be having trouble"
    r"|New (?:instructions for|message to respond)).{0,300}\r?\n<(feedback|user_message)>",
    re.M,
)
_ASKING = (
    "ask_followup_question",
    "ask_question",
    "plan_mode_respond",
    "plan_mode_response",
    "attempt_completion",
)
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
        self._unanswered = Counter[str]()  # those calls, by name
        self._rest = ""  # the text after them
        self._asking: set[str] = set()  # the ids of its other calls that a person answers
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
                self._add_written(text if self._written else "")
                uses = blocks_of(message, "tool_use")
                self._asking = {each.id("id") for each in uses if each.peek("name") in _ASKING}
            case "user":
                self._read_input(message)
            case "tool":
                self.add_chat_result(message)
            case _:
                super().read_item(message)

    def _add_written(self, text: str) -> None:
        self._unanswered, last = Counter(), ""
        for name, body in _elements(text):
            given = {key: value.strip() for key, value in _elements(body)}
            if "_" in name and name not in _NO_TOOLS and (given or not body.strip()):
                self.call("", name, dumps(given))
                self._unanswered[name] += 1
                last = name
        self._rest = text.rpartition(f"</{last}>")[2] if last else text

    def _read_input(self, message: Fields) -> None:
        results = blocks_of(message, "tool_result")
        self.add_results(results)
        whole = self.text_of(message, "content")
        # The details hold the time of day, which would make every repeated result look new.
        text, mark, details = whole.rpartition(_DETAILS) if _DETAILS in whole else (whole, "", "")
        lines = itertools.islice(_RESULT.finditer(text), _MAX_HEADS if self._written else 0)
        heads = [*filter(self._is_head, lines)]
        outputs = [
            (each.id("tool_use_id") in self._asking, self.result_of(each, "content"))
            for each in results
        ]
        for head, after in itertools.zip_longest(heads, heads[1:]):
            answer = text[head.end() : after and after.start()].strip()
            self.result("", answer, is_error=answer.startswith(_FAILURES), name=head[1])
            outputs.append((head[1] in _ASKING, answer))
        beside = text[: heads[0].start()] if heads else text
        said = [*filter(None, (_typed(*each) for each in [*outputs, (True, beside)]))]
        if outputs and said:
            self.person("\n".join(said))
        elif beside.strip():
            is_marked = beside.lstrip().startswith(_HARNESS_MARKS) and not said
            is_added = outputs or is_marked or _RESULT.match(beside)
            (self.harness if is_added else self.person)(beside.strip())
        if mark:
            self.harness(mark + details)

    def _is_head(self, head: re.Match[str]) -> bool:
        """Whether this line starts a result, and is not a part of one. It adds a missing call."""
        name = head[1]
        if self._unanswered[name]:
            self._unanswered[name] -= 1
            return True
        # Cline also runs a call that is cut short, which then shows only by its result.
        before, opened, body = self._rest.rpartition(f"<{name}>")
        if opened:
            self._rest, body = before, body.partition(f"</{name}>")[0]
            self.call("", name, dumps({k: v.strip() for k, v in _elements(body, to_end=True)}))
        elif not head.start():
            self.doubts.append((self.item.line, f"no call was found for a result of {name!r}"))
        return bool(opened) or not head.start()


def _typed(is_persons: bool, text: str) -> str:
    """What a person typed, in a text that is theirs or else in a tool's output."""
    tag = (_TYPED if is_persons else _FEEDBACK).search(text)
    return text[tag.end() :].partition(f"</{tag[1]}>")[0].strip() if tag else ""


def _elements(text: str, *, to_end: bool = False) -> Iterator[tuple[str, str]]:
    """The name and the inside of each outermost element. Nothing in them is escaped.

    One that is not closed is left out, unless it may run `to_end`.
    """
    at, unclosed = 0, set[str]()
    while (tag := _TAG.search(text, at)) and len(unclosed) < _MAX_UNCLOSED:
        at, closer = tag.end(), f"</{tag[1]}>"
        if tag[1] not in unclosed and (end := text.find(closer, at)) >= 0:
            yield tag[1], text[at:end]
            at = end + len(closer)
        elif to_end:
            yield tag[1], text[at:]
            return
        else:
            unclosed.add(tag[1])


def _usage(metrics: Fields) -> Usage | None:
    given, made, read, written = map(metrics.count, _COUNTS)
    if older := metrics.object("tokens"):  # there the prompt leaves out the cache
        read = older.count("cached")
        given, made = older.count("prompt") + read, older.count("completion")
    return Usage(given, made, read, False, 0, written, metrics.amount("cost")) if metrics else None
