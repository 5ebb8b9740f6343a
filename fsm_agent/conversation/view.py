"""What the model sees of a conversation. The record keeps everything; this may not."""

from collections.abc import Callable, Sequence

from attrs import evolve

from fsm_agent.conversation.compaction import compact
from fsm_agent.conversation.estimates import size
from fsm_agent.conversation.messages import Message, ToolCall


class View:
    """A message that has not changed stays the same object, which lets providers cache it."""

    def __init__(self, messages: Sequence[Message], task: int, instruction: str = "") -> None:
        self.messages: list[Message] = []
        self.size = 0
        self._fitted = 0  # the size of the last request that the model accepted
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
        self._fitted = self.size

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
            left = [(call, result) for call, result in pairs if not is_repeat(call, _bare(result))]
            if not left:
                del messages[at:end]
            elif len(left) < len(reply.tool_calls):
                calls, results = zip(*left, strict=True)
                # What the provider signed no longer matches the reply.
                messages[at:end] = [evolve(reply, tool_calls=calls, native=None), *results]
        self._become(messages)

    def can_compact(self) -> bool:
        return sum(map(size, self._compacted())) < self.size

    def compact(self) -> None:
        self._become(self._compacted())

    def _compacted(self) -> list[Message]:
        """There is only one more try, so aim at a size that is known to fit."""
        target = min(self.size // 2, self._fitted) if self._fitted else self.size // 4
        return compact(self.messages, target, self._is_essential)

    def _is_essential(self, message: Message) -> bool:
        person = message.from_person and id(message) not in self._expendable
        return person or message.role == "system"

    def _become(self, messages: list[Message]) -> None:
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


def _bare(result: Message) -> Message:
    if not result.nudge:
        return result
    return evolve(result, content=result.content.removesuffix(f"\n\n{result.nudge}"), nudge="")
