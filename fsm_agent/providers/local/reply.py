"""A model's raw output, split into reasoning, text and tool calls."""

import re
import uuid
from typing import Literal

import msgspec

from fsm_agent.conversation import arguments
from fsm_agent.conversation.messages import Message, ToolCall
from fsm_agent.providers.model import Progress, ReasoningDelta, TextDelta

TAGS = CALL, END_CALL, THINK, END_THINK = "<tool_call>", "</tool_call>", "<think>", "</think>"
UNNAMED = "unnamed"  # the name of a call so broken that it has none

# How calls may be written: not at all, between tags, or also as a reply that is nothing but JSON.
Calls = Literal["none", "tagged", "bare"]
Delta = TextDelta | ReasoningDelta | Progress

_STRING_OR_END = re.compile(rf'"(?:[^"\\\n]++|\\.)*+"|({END_CALL}|(?={CALL}))')
_NAME = re.compile(r'"name"\s*:\s*"([\w.-]{1,128})"')


class _WrittenCall(msgspec.Struct, forbid_unknown_fields=True):
    """Unknown fields are forbidden: they may be misplaced arguments, which would be lost."""

    name: str
    arguments: msgspec.Raw = msgspec.Raw()
    parameters: msgspec.Raw = msgspec.Raw()
    type: str = ""
    id: str | int = ""


class ReplyParser:
    """Takes the output in pieces. How it is cut into pieces makes no difference to the result."""

    def __init__(self, calls: Calls, *, thinking: bool = False) -> None:
        self._form = calls
        self._state: Literal["start", "thought", "text", "calls", "json"]
        self._state = "thought" if thinking else "start"
        self._held = ""
        self._text = ""

    def feed(self, piece: str) -> list[Delta]:
        self._held += piece
        deltas: list[Delta] = []
        state = None
        while state != self._state:
            state = self._state
            match state:
                case "start":
                    self._begin()
                case "thought":
                    deltas += self._read_thought()
                case "text":
                    deltas += self._read_text()
                case "calls" | "json":
                    deltas.append(Progress(len(piece)))
        return deltas

    def finish(self, *, cut: bool) -> tuple[list[Delta], Message]:
        """The last deltas and the whole reply. `cut` says that the model had not finished."""
        calls: list[ToolCall] = []
        if self._state == "thought":
            return [ReasoningDelta(self._held)] if self._held else [], Message("assistant")
        if self._state == "calls":
            self._held, calls = _split_blocks(self._held, cut)
        elif self._state == "json" and not cut and (calls := _bare_calls(self._held)):
            self._held = ""
        elif self._state == "json":
            self._held, calls = _split_blocks(self._held, cut)
        rest = self._held.rstrip() if self._text else self._held.strip()
        message = Message("assistant", self._text + rest, tool_calls=tuple(calls))
        return [TextDelta(rest)] if rest else [], message

    def _begin(self) -> None:
        self._held = self._held.lstrip()
        if self._held.startswith(THINK):
            self._held, self._state = self._held.removeprefix(THINK), "thought"
        elif self._form == "bare" and self._held.startswith(("{", "[")):
            self._state = "json"
        elif not THINK.startswith(self._held):
            self._state = "text"

    def _read_thought(self) -> list[Delta]:
        end = _start_of(END_THINK, self._held)
        thought, self._held = self._held[:end], self._held[end:]
        if self._held.startswith(END_THINK):
            self._held, self._state = self._held.removeprefix(END_THINK), "start"
        return [ReasoningDelta(thought)] if thought else []

    def _read_text(self) -> list[Delta]:
        end = len(self._held) if self._form == "none" else _start_of(CALL, self._held)
        if self._held.startswith(CALL, end):
            self._state = "calls"
        text = self._held[:end].rstrip()  # white space waits, as only a call may follow it
        self._held = self._held[len(text) :]
        self._text += text
        return [TextDelta(text)] if text else []


def _start_of(tag: str, text: str) -> int:
    """Where `tag` starts, or may yet turn out to start. Failing that, the end."""
    if tag in text:
        return text.index(tag)
    starts = range(max(len(text) - len(tag), 0), len(text) + 1)
    return next(start for start in starts if tag.startswith(text[start:]))


def _split_blocks(output: str, cut: bool) -> tuple[str, list[ToolCall]]:
    """The text around the call blocks, and their calls."""
    text, calls = "", []
    while CALL in output:
        before, _, output = output.partition(CALL)
        # A tag inside a JSON string is an argument's text.
        end = next((each for each in _STRING_OR_END.finditer(output) if each[1] is not None), None)
        body, closed = (output[: end.start()], bool(end[1])) if end else (output, False)
        output = output[end.end() :] if end else ""
        if not closed and body.lstrip()[:1] not in ("", "[", "{"):
            text += before + CALL + body  # prose that mentions the tag
            continue
        text += before
        found = None if cut and not end else _read_calls(body)
        calls += [_broken(CALL + body + END_CALL * closed)] if found is None else found
    return text + output, calls


def _bare_calls(output: str) -> list[ToolCall]:
    # Without either key, {"name": "Ada"} would be a call, and not an answer in JSON.
    has_arguments = re.search(r'"(arguments|parameters)"\s*:', output)
    return (_read_calls(output) or []) if has_arguments else []


def _read_calls(body: str) -> list[ToolCall] | None:
    """The calls in a JSON list or object, or None if anything is wrong with it."""
    if arguments.nests_deeper(body, 2 * arguments.MAX_DEPTH):
        return None
    try:
        written = msgspec.json.decode(body, type=list[_WrittenCall] | _WrittenCall)
        return [_call(each) for each in (written if isinstance(written, list) else [written])]
    except (msgspec.DecodeError, UnicodeError):
        return None


def _call(written: _WrittenCall) -> ToolCall:
    text = bytes(written.arguments or written.parameters).decode() or "{}"
    if text.startswith('"'):  # JSON inside a string, as OpenAI has it
        text = msgspec.json.decode(text, type=str)
    return ToolCall(_new_id(), written.name, text)


def _broken(block: str) -> ToolCall:
    """A call that never runs: its arguments are the whole block, which starts with a tag."""
    name = _NAME.search(block)
    return ToolCall(_new_id(), name[1] if name else UNNAMED, block)


def _new_id() -> str:
    return f"call_{uuid.uuid4().hex[:12]}"
