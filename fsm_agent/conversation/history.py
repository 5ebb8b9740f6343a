"""Turns a caller's history and prompt into a conversation that every provider accepts."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from attrs import evolve

from fsm_agent.conversation import wording
from fsm_agent.conversation.chat_format import from_chat
from fsm_agent.conversation.messages import Message, ToolCall
from fsm_agent.conversation.names import bare_name
from fsm_agent.errors import InputError
from fsm_agent.support.text import encodable

Input = str | Message | Mapping[str, Any]
Prompt = Input | Sequence[Input]


def as_message(given: Input) -> Message:
    if isinstance(given, str):
        return Message("user", encodable(given))
    if isinstance(given, Mapping):
        given = from_chat(given)
    if not isinstance(given, Message) or not isinstance(given.content, str):
        raise InputError(f"a message must be text, a Message or a dict, not {given!r:.60}.")
    return cleaned(given)


def cleaned(message: Message) -> Message:
    """The message with nothing in it that UTF-8 cannot carry."""
    content, calls = encodable(message.content), message.tool_calls
    if not all((call.id + call.name + call.arguments).isascii() for call in calls):
        calls = tuple(
            ToolCall(encodable(call.id), encodable(call.name), encodable(call.arguments))
            for call in calls
        )
    if content == message.content and calls == message.tool_calls:
        return message
    return evolve(message, content=content, tool_calls=calls)


def opening(
    system: str, history: Iterable[Input], prompt: Prompt | None
) -> tuple[list[Message], int]:
    """The messages that a run starts with, and the place of its task among them.

    `system` replaces a system prompt at the head of the history.
    """
    if isinstance(history, str | Message | Mapping):
        raise InputError("history must be a list of messages, such as result.messages.")
    parts = () if prompt is None else prompt if isinstance(prompt, list | tuple) else [prompt]
    earlier, new = _read(history, "history"), _read(parts, "prompt")
    if any(each.role == "user" and not each.content.strip() and not each.images for each in new):
        raise InputError("The prompt is empty.")
    if system and earlier and earlier[0].role == "system":
        del earlier[0]
    head = [Message("system", encodable(system))] if system else []
    messages = head + paired(earlier + new)
    if all(message.role == "system" for message in messages):
        raise InputError("A run needs a prompt or a history.")
    people = [at for at, message in enumerate(messages) if message.from_person]
    of_task = sum(message.from_person for message in new) or 1
    return messages, people[-of_task] if people else 0


def _read(items: Iterable[Any], what: str) -> list[Message]:
    messages = []
    for index, item in enumerate(items):
        try:
            messages.append(as_message(item))
        except InputError as error:
            raise InputError(f"{what}[{index}]: {error}") from None
    return messages


def paired(messages: list[Message]) -> list[Message]:
    """Put results in call order, answer each call that has none, and drop those of no call.

    A call that ran under a repaired name gets that name, so that rules count it.
    """
    found: list[Message] = []
    waiting: dict[str, list[int]] = {}
    reply, seen, ledger = 0, set[str](), None
    for message in messages:
        if message.role != "tool":
            if ledger and not (message.ledger or message.tool_calls):
                message = evolve(message, ledger=ledger)  # it outlives the result that held it
            reply, waiting, ledger = len(found), {}, None
            found.append(evolve(message, not_run=()) if message.not_run else message)
            for call in message.tool_calls:
                seen.add(call.id)
                waiting.setdefault(call.id, []).append(len(found))
                told = wording.NOT_APPROVED if call.id in message.not_run else wording.NO_RESULT
                found.append(answer(call, told))
        elif places := waiting.get(message.tool_call_id):
            found[place := places.pop(0)] = message
            found[reply] = _as_run(found[reply], place - reply - 1, message)
        elif message.tool_call_id in seen or any(waiting.values()):  # misplaced, and not trimmed
            raise InputError(
                f"history: the result for {message.tool_call_id!r} answers no open call of the "
                "reply before it."
            )
        else:
            ledger = message.ledger or ledger
    return found


def _as_run(reply: Message, slot: int, result: Message) -> Message:
    call = reply.tool_calls[slot]
    if call.name == result.name or (name := bare_name(call.name)) == call.name:
        return reply
    if result.name not in ("", name):
        return reply
    calls = list(reply.tool_calls)
    calls[slot] = evolve(call, name=name)
    return evolve(reply, tool_calls=calls)


def answer(call: ToolCall, error: str) -> Message:
    """An error result."""
    return Message("tool", error, tool_call_id=call.id, name=call.name, is_error=True)
