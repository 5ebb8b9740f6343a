"""Reads the messages of a model call's span, under each convention that has been used for them."""

import json
import re
from collections import defaultdict
from typing import Any

from attrs import Factory, define, field

from fsm_agent.conversation.messages import HARNESS
from fsm_agent.transcripts.fields import dumps, parsed
from fsm_agent.transcripts.formats.otel.spans import Span

_INPUT = (
    "gen_ai.input.messages",
    "gen_ai.prompt",
    "llm.input_messages",
    "ai.prompt.messages",
    "gcp.vertex.agent.llm_request",
)
_OUTPUT = (
    "gen_ai.output.messages",
    "gen_ai.completion",
    "llm.output_messages",
    "gcp.vertex.agent.llm_response",
)
_VERCEL = {"ai.response.text": "content", "ai.response.toolCalls": "tool_calls"}
_MESSAGE_EVENT = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")
_NUMBERED = re.compile(
    r"(\d{1,9})\.(?:message\.)?(?:tool_calls\.(\d{1,9})\.)?(?:tool_call\.)?(?:function\.)?(.*)"
)
_CALLS = ("tool_call", "tool-call", "tool_use", "function_call")
_RESULTS = ("tool_call_response", "tool-result", "tool_result", "function_call_output")
_ID = ("tool_call_id", "toolCallId", "tool_use_id", "toolUseId", "call_id", "id")
_ROLES = {"model": "assistant", "ai": "assistant", "human": "user", "developer": "system"}
_WRAPPED = ({"output"}, {"result"}, {"type", "value"})  # by Gemini, ADK and Vercel's AI SDK
_ERRORS = ("error-text", "error-json", "execution-denied")  # of Vercel's AI SDK
_UNSAID = ("reasoning", "thinking", "redacted_thinking")


@define(eq=False)
class Call:
    """A call, of which a span may record little. None stands for what it does not."""

    id: str
    name: str
    arguments: str | None
    result: str | None = None
    failed: bool = False
    time: float | None = None  # when its own span ended, if it has one
    is_told: bool = False  # whether a message has given its result
    is_guess: bool = False  # whether its span may be that of another call of the reply
    _key: tuple[str, str | None] | None = field(default=None, init=False)

    @property
    def key(self) -> tuple[str, str | None]:
        """Its name and its arguments, however those are spaced and ordered."""
        if self._key is None or self._key[1] is None:  # arguments may be learned later
            value = parsed(self.arguments)
            plain = self.arguments if value is None else json.dumps(value, sort_keys=True)
            self._key = self.name, plain
        return self._key


@define
class Said:
    role: str
    name: str = ""
    texts: list[str] = Factory(list)
    calls: list[Call] = Factory(list)
    results: list[tuple[str, str | None, bool]] = Factory(list)  # id, text and whether it failed
    unread: list[Any] = Factory(list)
    is_new: bool = False  # whether its place in a request shows that no span has recorded it

    @property
    def is_task(self) -> bool:
        return self.role == "user" and not self.results and self.name != HARNESS


def has_reply(span: Span) -> bool:
    return any(key.startswith(_OUTPUT) for key in span.attributes) or any(
        name == "gen_ai.choice" or any(key in fields for key in _OUTPUT)
        for name, fields in span.events
    )


def exchange(span: Span) -> tuple[list[Said], list[Said]]:
    """What the model was sent, and what came after that. Either is empty if it is not recorded."""
    attributes, events = dict(span.attributes), list(span.events)
    listed = parsed(attributes.get("events"))  # where a backend has no events
    events += [(str(x.get("event.name")), x) for x in _list(listed) if isinstance(x, dict)]
    sent, made = list[Any](), list[Any]()
    for name, fields in events:
        if name == "gen_ai.choice":
            if not fields.get("index"):
                message = parsed(fields.get("message")) or fields.get("message")
                made.append(message if isinstance(message, dict) else {"content": message})
        elif role := _MESSAGE_EVENT.fullmatch(name):
            whole = parsed(fields.get("gen_ai.event.content"))
            message = whole if isinstance(whole, dict) else fields
            (made or sent).append(message | {"role": role[1]})
        else:
            attributes = fields | attributes
    vercel = {name: attributes[key] for key, name in _VERCEL.items() if key in attributes}
    sent = _messages(attributes, _INPUT) or sent
    made = _messages(attributes, _OUTPUT) or made or ([vercel] if vercel else [])
    if system := attributes.get("gen_ai.system_instructions"):
        sent = [{"role": "system", "content": parsed(system) or system}, *sent]
    return [_said(each, "user") for each in sent], [_said(each, "assistant") for each in made]


def text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else dumps(value)


def is_flagged(result: Any) -> bool:
    """Whether a result, or the message or part that holds it, is marked as an error."""
    return isinstance(result, dict) and (
        any(result.get(key) in (True, "true", "True") for key in ("is_error", "isError"))
        or result.get("type") in _ERRORS
        or (result.keys() == {"error"} and bool(result["error"]))
    )


def _result(holder: dict[str, Any], answer: Any) -> tuple[str, str | None, bool]:
    failed = holder.get("status") == "error" or is_flagged(holder)
    failed = failed or is_flagged(parsed(answer))
    if isinstance(answer, dict) and answer.keys() in _WRAPPED:
        answer = _first(answer, "output", "result", "value")
    return _id(holder), text(answer), failed


def _messages(attributes: dict[str, Any], keys: tuple[str, ...]) -> list[Any]:
    for key in keys:
        value = parsed(raw := attributes.get(key))
        if isinstance(value, dict):
            value = _first(value, "messages", "contents", "choices") or (value and [value])
        elif isinstance(raw, str) and not raw.lstrip().startswith(("[", "{")):
            value = [raw]
        if found := _list(value) or _numbered(attributes, f"{key}."):
            return found
    return []


def _numbered(attributes: dict[str, Any], prefix: str) -> list[Any]:
    """Messages that are spread over attributes such as `gen_ai.prompt.2.tool_calls.0.name`."""
    found = defaultdict[int, dict[int, dict[str, Any]]](lambda: defaultdict(dict))
    for key, value in attributes.items():
        if key.startswith(prefix) and (parts := _NUMBERED.fullmatch(key, len(prefix))):
            if parts[3].startswith("function_call."):
                found[int(parts[1])][0][parts[3].partition(".")[2]] = value
            else:
                name = "content" if parts[3].endswith("message_content.text") else parts[3]
                found[int(parts[1])][int(parts[2] or -1)][name] = value
    return [
        {"tool_calls": [call for at, call in sorted(message.items()) if at >= 0]} | message[-1]
        for _, message in sorted(found.items())
    ]


def _said(message: Any, role: str) -> Said:
    fields = message if isinstance(message, dict) else {"content": message}
    for key in ("message", "content"):  # a choice, or a response of Gemini's
        if isinstance(inner := fields.get(key), dict) and "role" in inner:
            fields = inner
    role = str(fields.get("role") or role).lower()
    said = Said(_ROLES.get(role, role), str(fields.get("name") or ""))
    content = _first(fields, "parts", "content")
    blocks = parsed(content) if isinstance(content, str) and content.startswith("[{") else content
    for part in blocks if _are_parts(blocks) else _list(content) or [content]:
        _add_part(said, part)
    if said.role in ("tool", "function") and not said.results:
        said.results.append(_result(fields, content))
        said.texts, said.unread = [], []
    listed = _list(parsed(fields.get("tool_calls")))
    said.calls = [_call(each) for each in listed if isinstance(each, dict)] or said.calls
    read = ("parts", "content", "tool_calls")
    said.unread.append({key: value for key, value in fields.items() if key not in read})
    return said


def _are_parts(value: Any) -> bool:
    keys = {"type", "text", "toolUse", "toolResult"}
    return bool(_list(value)) and all(isinstance(x, dict) and keys & x.keys() for x in value)


def _add_part(said: Said, part: Any) -> None:
    if not isinstance(part, dict):
        said.texts += [text(part) or ""] if part else []
        return
    kind = part.get("type")
    call = part if kind in _CALLS else _first(part, "function_call", "functionCall", "toolUse")
    inner = _first(part, "function_response", "functionResponse", "toolResult")
    result = part if kind in _RESULTS else inner
    if isinstance(call, dict):
        said.calls.append(_call(call))
    elif isinstance(result, dict):
        answer = _first(result, "response", "result", "output", "content")
        said.results.append(_result(result, answer))
    elif kind in _UNSAID or part.get("thought") or str(kind).startswith("server_tool"):
        return
    elif kind in ("text", "input_text", "output_text") or "text" in part:
        said.texts.append(text(_first(part, "content", "text")) or "")
    else:
        said.unread.append(part)


def _call(call: dict[str, Any]) -> Call:
    fields = call | inner if isinstance(inner := call.get("function"), dict) else call
    name, given = _first(fields, "name", "toolName"), _first(fields, "arguments", "args", "input")
    return Call(_id(call), str(name or "unknown"), text(given))


def _id(fields: dict[str, Any]) -> str:
    return str(_first(fields, *_ID) or "")


def _first(fields: dict[str, Any], *keys: str) -> Any:
    return next((fields[key] for key in keys if fields.get(key) is not None), None)


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
