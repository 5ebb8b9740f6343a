"""The conversation as it is sent to the model: with nudges, and perhaps shortened."""

from collections.abc import Callable, Sequence

from attrs import evolve

from fsm_agent.conversation import wording
from fsm_agent.conversation.compaction import compact, old_turns
from fsm_agent.conversation.estimates import BYTES_A_TOKEN, size
from fsm_agent.conversation.messages import HARNESS, Message, ToolCall


class View:
    """The next request's messages. An unchanged one stays the same object, for caching."""

    def __init__(self, messages: Sequence[Message], task: int, instruction: str = "") -> None:
        self.messages: list[Message] = []
        self.size = 0
        self._accepted_size = 0  # the size of the last request that the model accepted
        self._accepted_tokens = 0  # its input, as the provider counted it
        self.shortened = False
        first = next((at for at, message in enumerate(messages) if message.from_person), 0)
        self._expendable = {id(each): each for each in messages[first + 1 : task]}
        for message in instructed(messages, instruction):
            self.add(message)

    def add(self, message: Message) -> None:
        if message.role == "assistant" and _is_empty(message):
            return
        self.messages.append(_with_nudge(message))
        self.size += size(self.messages[-1])

    def mark_accepted(self, tokens: int = 0) -> None:
        self._accepted_size, self._accepted_tokens = self.size, tokens

    def context(self) -> list[Message]:
        """The messages as a history for a later run, without the system prompt."""
        has_prompt = bool(self.messages) and self.messages[0].role == "system"
        return [_without_nudge(x, keep=True) for x in self.messages[has_prompt:]]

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

    def room(self, at_tokens: int, overhead: int) -> int | None:
        """The size to come down to, if a request with `overhead` more bytes would pass `at_tokens`.

        It is about half of that, so that many turns go by before the next time. None if nothing
        can go, or if the request would still be too large and less than a quarter of that can.
        """
        counted = self._accepted_tokens * BYTES_A_TOKEN - self._accepted_size
        whole, limit = self.size + max(overhead, counted), at_tokens * BYTES_A_TOKEN
        if whole <= limit:
            return None
        room = max(min(self.size * limit // whole, limit - overhead) // 2, 0)
        return room if self._saving(room) >= max(min(whole - limit, limit // 4), 1) else None

    def can_compact(self) -> bool:
        return self._saving(None) > 0

    def compact(self, room: int | None = None) -> None:
        self._set_messages(self._compacted(room))
        self.shortened = True

    def old_turns(self, room: int) -> dict[int, Message]:
        """What a summary would replace, by place. An earlier summary alone is not worth one."""
        found = old_turns(self.messages, self.size - room, self._is_essential)
        return {} if all(map(_is_summary, found.values())) else found

    def sum_up(self, room: int, summary: str) -> None:
        """Put the summary in the place of the old turns. If that is not enough, prune."""
        dropped, note = (
            self.old_turns(room),
            Message("user", wording.SUMMARY + summary, name=HARNESS),
        )
        kept = [each for at, each in enumerate(self.messages) if at not in dropped]
        kept.insert(min(dropped, default=len(kept)), note)
        self._set_messages(kept)
        self.compact(room * 3 // 2)

    def _saving(self, room: int | None) -> int:
        return self.size - sum(map(size, self._compacted(room)))

    def _compacted(self, room: int | None) -> list[Message]:
        """The shortened messages. After an overflow, they aim at a size that is known to fit."""
        if room is None:
            room = min(self.size // 2, self._accepted_size) or self.size // 4
        return compact(self.messages, room, lambda x: self._is_essential(x) or _is_summary(x))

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


def _is_summary(message: Message) -> bool:
    return message.name == HARNESS and message.content.startswith(wording.SUMMARY)


def _is_empty(reply: Message) -> bool:
    return not (reply.content.strip() or reply.tool_calls or reply.native)


def _with_nudge(result: Message) -> Message:
    return evolve(result, content=f"{result.content}\n\n{result.nudge}") if result.nudge else result


def _without_nudge(result: Message, *, keep: bool = False) -> Message:
    """The result with its own content. With `keep`, the nudge stays in its field."""
    if not result.nudge:
        return result
    content = result.content.removesuffix(f"\n\n{result.nudge}")
    return evolve(result, content=content, nudge=result.nudge if keep else "")
