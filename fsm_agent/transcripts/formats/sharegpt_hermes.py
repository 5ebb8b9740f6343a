"""ShareGPT conversations: calls in Hermes's tags, or in turns of their own. They pair by order."""

import json
import re
from typing import Any

from fsm_agent.conversation.arguments import nests_deeper
from fsm_agent.transcripts import limits
from fsm_agent.transcripts.builder import Builder
from fsm_agent.transcripts.fields import Fields
from fsm_agent.transcripts.formats.format import Format
from fsm_agent.transcripts.formats.parts import spans

_THINK = re.compile("<think>")
_CALL = re.compile("<tool_call>")
_RESPONSE = re.compile("<tool_response>")
_NAME = re.compile(r"""["']name["']\s{0,9}:\s{0,9}["']([^"']{1,200})["']""")


def _read_turn(turn: Fields, builder: Builder) -> None:
    match turn.speaker("from"):
        case "system":
            builder.system(turn.text("value"))
        case "human" | "user" if builder.awaited and _RESPONSE.match(turn.text("value").lstrip()):
            _read_results(turn.text("value"), builder)
        case "human" | "user":
            builder.person(turn.text("value"))
        case "gpt" | "assistant":
            text, calls = _split(_spoken(turn.text("value"), builder), _CALL, "</tool_call>")
            _add_reply(text, calls, builder)
        case "function_call":
            text, calls = _split(_spoken(turn.json("value"), builder), _CALL, "</tool_call>")
            _add_reply(text if calls else "", calls or [text], builder)
        case "tool" | "observation" | "function_response":
            _read_results(turn.json("value"), builder)
        case speaker:
            builder.skip(speaker)


def _spoken(text: str, builder: Builder) -> str:
    """The text without its leading reasoning, which may quote calls that were never made."""
    text = text.lstrip()
    if _THINK.match(text) and "</think>" in text:
        builder.note("blocks of reasoning, left out")
        return text.partition("</think>")[2]
    return text


def _split(text: str, opener: re.Pattern[str], closer: str) -> tuple[str, list[str]]:
    outside, inside, at = [], [], 0
    for start, end, body in spans(text, opener, closer):
        outside.append(text[at:start])
        inside.append(body.strip())
        at = end
    return "".join([*outside, text[at:]]).strip(), inside


def _add_reply(text: str, bodies: list[str], builder: Builder) -> None:
    builder.reply(text)
    for body in bodies:
        value = _parsed(body)
        for call in value if isinstance(value, list) else [value]:
            if isinstance(call, dict) and isinstance(call.get("name"), str):
                fields = Fields(call)
                builder.call(
                    "", call["name"], fields.json("arguments") or fields.json("parameters")
                )
            else:
                # It still takes its place, or every later result would go to the wrong call.
                name = _NAME.search(body) if call is value else None
                builder.call("", name[1] if name else "unknown", body if call is value else "")
                builder.note("calls that are not valid JSON")


def _read_results(text: str, builder: Builder) -> None:
    bodies = _split(text, _RESPONSE, "</tool_response>")[1]
    for body in bodies:
        value = _parsed(body)
        is_wrapped = isinstance(value, dict) and "content" in value and "name" in value
        builder.result("", Fields(value).json("content") if is_wrapped else body)
    if not bodies:
        builder.shared_result(text)


def _parsed(text: str) -> Any:
    if text.count(",") > limits.MAX_MARKS or nests_deeper(text, limits.MAX_DEPTH):
        return None
    try:
        return json.loads(text, strict=False)
    except ValueError:
        return None


FORMAT = Format(
    "sharegpt_hermes",
    owns=lambda item: "from" in item and "value" in item.data,
    read=lambda items, _, builder: builder.each(items, _read_turn),
)
