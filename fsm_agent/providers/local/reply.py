"""A model's raw output, split into reasoning, text and tool calls."""

from typing import Literal

from fsm_agent.conversation import markup
from fsm_agent.conversation.messages import Message, ToolCall
from fsm_agent.conversation.replies import around
from fsm_agent.conversation.thoughts import Thoughts, start_of
from fsm_agent.providers.model import Progress, ReasoningDelta, TextDelta, deltas

TAGS = CALL, END_CALL, THINK, END_THINK = "<tool_call>", "</tool_call>", "<think>", "</think>"
UNNAMED = "unnamed"  # the name of a call so broken that it has none

# How calls may be written: not at all, between tags, or also as a reply that is nothing but JSON.
Calls = Literal["none", "tagged", "bare"]
Delta = TextDelta | ReasoningDelta | Progress


class ReplyParser:
    """Takes the output in pieces. How it is cut into pieces makes no difference to the result.

    It reads calls in the form that the prompt taught. Any other is left in the text, for the loop.
    """

    def __init__(self, calls: Calls, *, thinking: bool = False) -> None:
        self._form = calls
        self._thoughts = Thoughts(END_THINK if thinking else "")
        self._in_calls = False  # what follows may be calls, and is held until the end
        self._held = ""
        self._text = ""

    def feed(self, piece: str) -> list[Delta]:
        thought, text = self._thoughts.feed(piece)
        found: list[Delta] = [*deltas(thought, self._certain(text))]
        return [*found, Progress(len(piece))] if self._in_calls else found

    def finish(self, *, cut: bool) -> tuple[list[Delta], Message]:
        """The last deltas and the whole reply. `cut` says that the model had not finished."""
        thought, text = self._thoughts.rest()
        output, calls = self._text + self._held + text, list[ToolCall]()
        found = markup.blocks(output) if self._in_calls else []
        if self._form == "bare" and not cut and not around(output, found).strip("; \n"):
            own = [each for each in found if each.calls or output.startswith(CALL, each.start)]
        else:
            own = [each for each in found if output.startswith(CALL, each.start) and not each.quote]
        for block in own:
            written = output[block.start : block.end]
            is_cut = cut and block.end == len(output) and not written.endswith(END_CALL)
            calls += [_broken(written)] if block.calls is None or is_cut else block.calls
        rest = around(output, own)[len(self._text) :]
        rest = rest.rstrip() if self._text else rest.strip()
        return [*deltas(thought, rest)], Message("assistant", self._text + rest, tool_calls=calls)

    def _certain(self, text: str) -> str:
        """The new text that can be no part of a call."""
        self._held += text
        if not self._text:
            self._held = self._held.lstrip()
            self._in_calls |= self._form == "bare" and self._held.startswith(("{", "["))
        if self._in_calls:
            return ""
        end = len(self._held)
        if self._form != "none":
            self._in_calls = CALL in self._held
            end = self._held.index(CALL) if self._in_calls else start_of(CALL, self._held)
        certain = self._held[:end].rstrip()  # white space waits, as only a call may follow it
        self._held = self._held[len(certain) :]
        self._text += certain
        return certain


def _broken(block: str) -> ToolCall:
    """A call that never runs: its arguments are the whole block, which starts with a tag."""
    return markup.new_call(markup.name_in(block) or UNNAMED, block)
