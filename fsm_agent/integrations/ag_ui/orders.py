"""Reads what a client asks for. Its history, tools, context and state are never used."""

import base64
import binascii
from collections.abc import Mapping

from ag_ui import core as ui
from attrs import field, frozen
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request

from fsm_agent.conversation.messages import Image, Message
from fsm_agent.errors import InputError
from fsm_agent.integrations.ag_ui.thread import OURS
from fsm_agent.stores import Conversation, runs
from fsm_agent.stores.tables import RUNNING
from fsm_agent.support.text import preview

CANCEL, CONTINUE = "cancel", "continue"


@frozen
class Order:
    """A new message, decisions or an action. With none of them, the client only wants to look."""

    prompt: Message | None = None
    key: str = ""  # the client's id of that message
    decisions: Mapping[str, bool | str] = field(factory=dict)
    action: str = ""


async def read_input(request: Request, limit: int) -> ui.RunAgentInput:
    # A page of another site cannot send this content type without the server's consent.
    if request.headers.get("content-type", "").split(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "Send the request as application/json.")
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > limit:
            raise HTTPException(413, f"A request may have at most {limit:,} bytes.")
    try:
        return ui.RunAgentInput.model_validate_json(body)
    except ValidationError as error:
        first = error.errors(include_input=False, include_url=False)[0]
        place = preview(".".join(map(str, first["loc"]))) or "the body"
        raise InputError(
            f"This is no RunAgentInput: {place}: {preview(first['msg'], 200)}."
        ) from None


async def order_of(given: ui.RunAgentInput, chat: Conversation) -> Order:
    props = given.forwarded_props
    if isinstance(props, dict) and (action := props.get("action")) in (CANCEL, CONTINUE):
        return Order(action=action)
    decisions = {each.interrupt_id: _decision(each) for each in given.resume or ()}
    if len(decisions) < len(given.resume or ()):
        raise InputError("An interrupt is answered twice.")
    last = given.messages[-1] if given.messages else None
    if not isinstance(last, ui.UserMessage) or last.id.startswith(OURS):
        return Order(decisions=decisions)
    used = await runs.earlier_use(chat, last.id)
    if used == "older" or (used and (decisions or await chat.status() == RUNNING)):
        return Order(decisions=decisions)
    if True in decisions.values():
        raise InputError("A new message denies the waiting calls. Send the approvals first.")
    return Order(_prompt(last), last.id)


def _decision(entry: ui.ResumeEntry) -> bool | str:
    if entry.status == "cancelled":
        return False
    match entry.payload:
        case bool(approved):
            return approved
        case {"approved": False, "reason": str(reason)}:
            return reason or False
        # Anything more, such as edited arguments, would be an approval of some other call.
        case {"approved": bool(approved), **more} if more.keys() <= {"reason"}:
            return approved
    raise InputError(
        f"The answer to {preview(entry.interrupt_id)!r} must be "
        '{"approved": true} or {"approved": false, "reason": "..."}.'
    )


def _prompt(message: ui.UserMessage) -> Message:
    content = message.content
    texts, images = list[str](), list[Image]()
    for part in [ui.TextPart(text=content)] if isinstance(content, str) else content:
        if isinstance(part, ui.TextPart):
            texts.append(part.text)
        elif isinstance(part, ui.ImagePart) and isinstance(part.source, ui.DataSource):
            try:
                images.append(Image.from_bytes(base64.b64decode(part.source.value)))
            except (binascii.Error, ValueError):
                raise InputError("An image must be a PNG, JPEG, GIF or WebP in base64.") from None
        else:
            raise InputError("A message may have only text, and images that are sent as data.")
    if not (images or "".join(texts).strip()):
        raise InputError("The message is empty.")
    return Message("user", "\n\n".join(texts), images)
