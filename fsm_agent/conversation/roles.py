"""Rewrites a request's messages for a chat template in which the roles must alternate."""

from collections.abc import Sequence

from attrs import evolve

from fsm_agent.conversation.messages import Message

AFTER_RESULTS = Message("assistant", "I have the results.")

_BEFORE_A_REPLY = Message("user", "(The start of this conversation is left out.)")


def alternating(messages: Sequence[Message], *, system_role: bool = True) -> list[Message]:
    """One system prompt, then user and assistant in turn. Calls and results count as neither."""
    turns: list[Message] = []
    for message in messages:
        last = turns[-1].role if turns else "system"
        if message.role == "system" and not (system_role and last == "system"):
            message = evolve(message, role="user")
        if message.role == "assistant" and not (message.content.strip() or message.tool_calls):
            continue
        if message.role == "assistant" and last == "system":
            turns.append(_BEFORE_A_REPLY)
        elif message.role == "user" and last == "tool":
            turns.append(AFTER_RESULTS)
        elif turns and message.role == last != "tool":
            before = turns.pop()
            content = "\n\n".join(filter(None, (before.content, message.content)))
            message = evolve(message, content=content, images=before.images + message.images)
        turns.append(message)
    return turns
