"""The conversation as it is sent to the model: with nudges, and perhaps shortened."""

from collections.abc import Callable, Sequence

from attrs import evolve

from fsm_agent.conversation.compaction import compact
from fsm_agent.conversation.estimates import size
from fsm_agent.conversation.messages import Message, ToolCall


class View:
    """The next request's messages. An unchanged one stays the same object, for caching."""

    def __init__(self, messages: Sequence[Message], task: int, instruction: str = "") -> None:
        self.messages: list[Message] = []
        self.size = 0
        self._accepted_size = 0  # the size of the last request that the model accepted
        first = next((at for at, message in enumerate(messages) if message.from_person), 0)
        self._expendable = {id(each): each for each in messages[first + 1 : task]}
        for message in instructed(messages, instruction):
            self.add(message)

    def add(self, message: Message) -> None:
        if message.role == "assistant" and _is_empty(message):
            return
        self.messages.append(_with_nudge(message))
        self.size += size(self.messages[-1])

    def mark_accepted(self) -> None:
        self._accepted_size = self.size

    def replace(self, old: Message, new: Message) -> None:
        for at in reversed(range(len(self.messages))):
            if self.messages[at] is old:
                self.messages[at] = _with_nudge(new)
                self.size += size(self.messages[at]) - size(old)
                return

    def collapse(self, is_repeat: Callable[[ToolCall, Message], bool]) -> None:
        """Take the repeats out of every reply but the last."""
        replies = [at for at, message in enumerate(self.messages) if message.tool_calls]
        messages = list(self.messages)
        for at in reversed(replies[:-1]):
            reply = messages[at]
            end = at + 1 + len(reply.tool_calls)
            pairs = zip(reply.tool_calls, messages[at + 1 : end], strict=False)
            left = [
                (call, result)
                for call, result in pairs
                if not is_repeat(call, _without_nudge(result))
            ]
            if not left:
                del messages[at:end]
            elif len(left) < len(reply.tool_calls):
                calls, results = zip(*left, strict=True)
                # What the provider signed no longer matches the reply.
                messages[at:end] = [evolve(reply, tool_calls=calls, native=None), *results]
        self._set_messages(messages)

    def can_compact(self) -> bool:
        return sum(map(size, self._compacted())) < self.size

    def compact(self) -> None:
        self._set_messages(self._compacted())

    def _compacted(self) -> list[Message]:
        """The shortened messages. Only one retry follows, so they aim at a size known to fit."""
        target = min(self.size // 2, self._accepted_size) if self._accepted_size else self.size // 4
        return compact(self.messages, target, self._is_essential)

    def _is_essential(self, message: Message) -> bool:
        person = message.from_person and id(message) not in self._expendable
        return person or message.role == "system"

    def _set_messages(self, messages: list[Message]) -> None:
        self.messages, self.size = messages, sum(map(size, messages))


def instructed(messages: Sequence[Message], instruction: str) -> Sequence[Message]:
    """The messages with `instruction` at the end of their system prompt."""
    if not instruction:
        return messages
    if messages and messages[0].role == "system":
        return [Message("system", f"{messages[0].content}\n\n{instruction}"), *messages[1:]]
    return [Message("system", instruction), *messages]


def _is_empty(reply: Message) -> bool:
    return not (reply.content.strip() or reply.tool_calls or reply.native)


def _with_nudge(result: Message) -> Message:
    return evolve(result, content=f"{result.content}\n\n{result.nudge}") if result.nudge else result


def _without_nudge(result: Message) -> Message:
    if not result.nudge:
        return result
    return evolve(result, content=result.content.removesuffix(f"\n\n{result.nudge}"), nudge="")
