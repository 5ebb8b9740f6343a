"""Shortens a conversation for the model."""

from collections.abc import Callable, Sequence

from attrs import evolve

from fsm_agent.conversation import wording
from fsm_agent.conversation.estimates import size
from fsm_agent.conversation.messages import Message
from fsm_agent.support.text import clip

NEWEST_RESULTS_ROOM = 2_000  # characters that the last batch may keep, however tight the target
SHORTEST_RESULT = 200


def compact(
    messages: Sequence[Message], target: int, keep: Callable[[Message], bool]
) -> list[Message]:
    """Get down to `target` bytes, as far as that can be done.

    Old results go first, then the middle of the newest results, then whole old turns. A message
    that `keep` names always stays, and so does the last reply.
    """
    shorter = list(messages)
    last_reply = _last_reply(shorter)
    excess = sum(map(size, shorter)) - target

    def shorten(at: int, content: str) -> int:
        old, new = shorter[at], evolve(shorter[at], content=content, images=())
        if size(new) < size(old):
            shorter[at] = new
        return size(old) - size(shorter[at])

    results = [at for at, each in enumerate(shorter) if each.role == "tool"]
    for at in results:
        if at < last_reply and excess > 0:
            excess -= shorten(at, wording.COMPACTED)
    if excess > 0 and (newest := [at for at in results if at > last_reply]):
        length = sum(len(shorter[at].content) for at in newest)
        room = max(target // 2, min(NEWEST_RESULTS_ROOM, length // 2))
        for at in newest:
            excess -= shorten(
                at, clip(shorter[at].content, max(room // len(newest), SHORTEST_RESULT))
            )
    dropped = old_turns(shorter, excess, keep)
    return [each for at, each in enumerate(shorter) if at not in dropped]


def old_turns(
    messages: Sequence[Message], excess: int, keep: Callable[[Message], bool]
) -> dict[int, Message]:
    """The oldest turns that make up `excess` bytes, by place. The last reply is never one."""
    found, dropping = {}, False
    for at, message in enumerate(messages[: _last_reply(messages)]):
        if message.role != "tool":  # a result is kept or dropped with its call
            dropping = excess > 0 and not keep(message)
        if dropping:
            excess -= size(message)
            found[at] = message
    return found


def _last_reply(messages: Sequence[Message]) -> int:
    return max((at for at, each in enumerate(messages) if each.role == "assistant"), default=0)
