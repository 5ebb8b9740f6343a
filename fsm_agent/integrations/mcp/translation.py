"""A server's schemas and results in this package's terms."""

import base64
import contextlib
from collections.abc import Callable
from typing import Any

import mcp_types as wire
from jsonschema import Draft202012Validator  # type: ignore[import-untyped]
from jsonschema.validators import validator_for  # type: ignore[import-untyped]
from referencing import Registry

from fsm_agent.conversation.messages import Image, ToolSchema
from fsm_agent.support.text import clip
from fsm_agent.tools.results import ToolResult, result_of
from fsm_agent.tools.signatures import MAX_REASONS
from fsm_agent.tools.tool import legal_name


def schema_of(listed: wire.Tool) -> ToolSchema:
    parameters = {"type": "object", "properties": {}, **listed.input_schema}
    parameters.pop("$schema", None)  # some providers refuse it
    return ToolSchema(legal_name(listed.name), listed.description or listed.title or "", parameters)


def validator_of(schema: dict[str, Any]) -> Callable[[dict[str, Any]], dict[str, Any]]:
    def validate(arguments: dict[str, Any]) -> dict[str, Any]:
        reasons = []
        # What cannot be judged here (a remote reference, a broken schema) is left to the server.
        with contextlib.suppress(Exception):
            kind = validator_for(schema, default=Draft202012Validator)
            for error in kind(schema, registry=Registry()).iter_errors(arguments):  # no fetching
                place = f" - at `{error.json_path}`" if error.path else ""
                reasons.append(clip(error.message, 300) + place)
                if len(reasons) == MAX_REASONS:
                    break
        if reasons:
            raise ValueError("; ".join(reasons))
        return arguments

    return validate


def result_from(answer: wire.CallToolResult) -> ToolResult:
    parts = [_part(block) for block in answer.content]
    text = "\n".join(part for part in parts if isinstance(part, str))
    text = text or result_of(answer.structured_content).content
    if answer.is_error and not text.startswith("Error"):
        text = f"Error: {text or 'the tool failed and gave no reason.'}"
    return ToolResult(text, answer.is_error, tuple(p for p in parts if isinstance(p, Image)))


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
