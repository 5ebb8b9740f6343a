"""Messages as plain data, in OpenAI's chat format.

What that format has no place for stands under the key `fsm_agent`, which is left out when empty.
"""

from collections.abc import Mapping
from typing import Any

import msgspec

from fsm_agent.conversation.messages import Image, Message, Native, ToolCall
from fsm_agent.errors import InputError

EXTRA = "fsm_agent"

_ROLES = {"system", "user", "assistant", "tool"}


def to_chat(message: Message) -> dict[str, Any]:
    data: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.images and message.role == "user":
        data["content"] = [{"type": "text", "text": message.content}] + [
            {"type": "image_url", "image_url": {"url": image.url}} for image in message.images
        ]
    if message.tool_calls:
        data["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": call.arguments},
            }
            for call in message.tool_calls
        ]
    if message.role == "tool":
        data["tool_call_id"] = message.tool_call_id
    if message.name:
        data["name"] = message.name
    extra = {
        "images": message.role != "user" and [image.url for image in message.images],
        "is_error": bool(message.is_error),
        "nudge": message.nudge,
        "native": message.native and {"origin": message.native.origin, "data": message.native.data},
        "not_run": list(message.not_run),
        "ledger": message.ledger,
    }
    if extra := {key: value for key, value in extra.items() if value}:
        data[EXTRA] = extra
    return data


class _Function(msgspec.Struct):
    name: str
    arguments: str | dict[str, Any] | None = None


class _Call(msgspec.Struct):
    id: str
    function: _Function


class _Part(msgspec.Struct):
    type: str
    text: str = ""
    image_url: str | Image | None = None


class _Extra(msgspec.Struct):
    images: list[str] = []
    is_error: bool = False
    nudge: str = ""
    native: Native | None = None
    not_run: list[str] = []
    ledger: dict[str, Any] | None = None


class _Chat(msgspec.Struct):
    role: str
    content: str | list[_Part] | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None
    name: str | None = None
    extra: _Extra = msgspec.field(default_factory=_Extra, name=EXTRA)


def from_chat(data: Mapping[str, Any]) -> Message:
    try:
        chat = msgspec.convert(data, _Chat)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(f"this is no message in OpenAI's chat format: {error}.") from None
    role: Any = "system" if chat.role == "developer" else chat.role
    if role not in _ROLES:
        raise InputError(f"the role must be one of {', '.join(sorted(_ROLES))}, not {role!r}.")
    parts = chat.content if isinstance(chat.content, list) else [_Part("text", chat.content or "")]
    return Message(
        role,
        "\n".join(part.text for part in parts if part.type == "text"),
        [_image(part) for part in parts if part.type != "text"]
        + [Image(url) for url in chat.extra.images],
        [_call(call) for call in chat.tool_calls or ()],
        chat.tool_call_id or "",
        chat.name or "",
        chat.extra.is_error,
        chat.extra.nudge,
        chat.extra.native,
        chat.extra.not_run,
        chat.extra.ledger,
    )


def _image(part: _Part) -> Image:
    if part.image_url is None:
        raise InputError(f"a part of the content must be text or image_url, not {part.type!r}.")
    return Image(part.image_url) if isinstance(part.image_url, str) else part.image_url


def _call(call: _Call) -> ToolCall:
    given = call.function.arguments
    text = given if isinstance(given, str) else msgspec.json.encode(given or {}).decode()
    return ToolCall(call.id, call.function.name, text)
