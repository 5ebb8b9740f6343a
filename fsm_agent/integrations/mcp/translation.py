"""Turns a server's tools, instructions and results into this package's."""

import base64
import json

import mcp_types as wire

from fsm_agent.conversation.messages import Image, ToolSchema
from fsm_agent.support.text import clip, encodable
from fsm_agent.tools.results import ToolResult, result_of
from fsm_agent.tools.tool import legal_name

MAX_INSTRUCTIONS = 8_000  # characters


def schema_of(listed: wire.Tool) -> ToolSchema:
    parameters = {"type": "object", "properties": {}, **listed.input_schema}
    parameters.pop("$schema", None)  # some providers refuse it
    return ToolSchema(legal_name(listed.name), listed.description or listed.title or "", parameters)


def instructions_of(server: str, text: str) -> str:
    """A server's instructions for the system prompt, under a line that says whose they are."""
    text = encodable(clip(text.strip(), MAX_INSTRUCTIONS))
    return text and f"The MCP server {server!r} says this about using its tools:\n{text}"


def result_from(answer: wire.CallToolResult) -> ToolResult:
    parts = [_part(block) for block in answer.content]
    texts = [part for part in parts if isinstance(part, str) and part]
    data = answer.structured_content
    if data is not None and not (texts and _holds(texts, data)):
        texts.append(result_of(data).content)
    text = "\n".join(texts)
    if answer.is_error and not text.startswith("Error"):
        text = f"Error: {text or 'the tool failed and gave no reason.'}"
    return ToolResult(text, answer.is_error, tuple(p for p in parts if isinstance(p, Image)))


def _holds(texts: list[str], data: object) -> bool:
    """Whether the texts already contain the data, in one text or as one list item each."""
    parsed = [*map(_parsed, texts)]
    forms = [texts, "\n".join(texts), *texts, parsed, *parsed]
    # SDKs wrap a result that is no object, as in {"result": 5}, and send it bare as text.
    wrapped = isinstance(data, dict) and len(data) == 1 and next(iter(data.values())) in forms
    return data == {} or data in forms or wrapped


def _parsed(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _part(block: wire.ContentBlock) -> str | Image:
    match block:
        case wire.TextContent():
            return block.text
        case wire.ImageContent() | wire.AudioContent():
            return _image(block.data, block.mime_type)
        case wire.ResourceLink():
            return f"[a link to {block.name}: {block.uri}]"
        case wire.EmbeddedResource():
            if isinstance(block.resource, wire.TextResourceContents):
                return block.resource.text
            return _image(block.resource.blob, block.resource.mime_type or "binary")


def _image(data: str, media_type: str) -> str | Image:
    try:
        return Image.from_bytes(base64.b64decode(data))
    except ValueError:
        return f"[{media_type} data that cannot be shown]"
