"""Recognises a reply that is a tool call written as text."""

import re
from collections.abc import Collection

import msgspec

from fsm_agent.conversation.arguments import MAX_DEPTH, nests_deeper

_FENCE = re.compile(r"```[\w-]*\n(.*)```", re.DOTALL)
_OPENING_TAG = re.compile(r"<(tool_calls?|function_calls?|function(?==)|invoke)\b")
_MARKERS = ("[TOOL_CALLS]", "<|python_tag|>", "<|tool_call")
_PYTHON_CALL = re.compile(r"""([\w.-]++)\((?:"[^"]*+"|'[^']*+'|[^()"'])*+\)""")


def is_call_as_text(text: str, tools: Collection[str]) -> bool:
    """Whether the text is a tool call and nothing else. An answer that quotes one is not."""
    if not tools:
        return False
    text = text.strip()
    if fenced := _FENCE.fullmatch(text):
        text = fenced[1].strip()
    if tag := _OPENING_TAG.match(text):
        closing = f"</{tag[1]}>"
        return text.endswith(closing) or closing not in text
    if call := _PYTHON_CALL.fullmatch(text):
        return call[1] in tools
    return text.startswith(_MARKERS) or _is_json_call(text, tools)


def _is_json_call(text: str, tools: Collection[str]) -> bool:
    if not text.startswith(("{", "[")) or nests_deeper(text, MAX_DEPTH):
        return False
    try:
        value = msgspec.json.decode(text)
    except msgspec.DecodeError:
        return False
    if isinstance(value, dict):
        value = value.get("tool_calls", [value])
    return isinstance(value, list) and bool(value) and all(_names(each, tools) for each in value)


def _names(call: object, tools: Collection[str]) -> bool:
    if isinstance(call, dict) and isinstance(call.get("function"), dict):
        call = call["function"]
    if not isinstance(call, dict) or call.keys().isdisjoint(("arguments", "parameters", "input")):
        return False
    name = call.get("name", call.get("tool"))
    return isinstance(name, str) and name in tools
