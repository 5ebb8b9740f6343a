"""Finds what looks like a tool call, in JSON or in text, without knowing the format."""

import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

from attrs import frozen

from fsm_agent.transcripts.fields import parsed

_MAX_DECODED_PATH = 80  # bounds the nesting of JSON within texts within JSON

_TOOL = r"(tool|function|func|fn|mcp|shell|command|plugin|skill)"
_USE = r"(call|use|invo[ck]|request|exec|run|start|begin)[a-z]{0,9}"

# Keys and kinds are matched in lower case, without punctuation.
_KEYS = {
    "id": r"id|[a-z]*(call|tool|use|invocation)id",
    "kind": r"type|kind|role|event|(part|event|message|item|block)(type|kind)",
    "tool": r"tool|(tool|function|func|fn)name|recipientname",
    "name": r"name|function|func|fn|action|op|operation|method|command|cmd|skill|capability|verb",
    "arguments": r"(tool|function|action|call|raw)?(arg(ument)?s|input|param(eter)?s)(json)?"
    r"|kwargs|argv|inputs|with",
    "calls": rf"[a-z]*{_TOOL}s?(calls?|uses?|used|invocations?|requests?|executions?|runs?)"
    r"|calls?|invocations?|invoke|actions|commands|executablecode",
    # A proxy may keep what the model sent as text.
    "body": r"(raw|llm|model|api|http)?(response|completion|body|payload)(body|json|text)?",
    # What a tool gave back, what a task should have led to, and settings may hold anything.
    "data": rf"{_TOOL}(use|call)?(results?|responses?|outputs?|choice|defs|definitions)"
    r"|resultdisplay|artifact|[a-z]*schema|(expected|groundtruth|gold|reference|reward)[a-z]*|task"
    r"|[a-z]*(config|settings|usage|metrics|stats)",
}
_KEY = re.compile("|".join(f"(?P<{role}>{pattern})" for role, pattern in _KEYS.items()))
_CALL_KIND = re.compile(rf"[a-z]*{_TOOL}{_USE}|(call|use|run|invoke|execute){_TOOL}|call|invoke")
_RESULT_KIND = re.compile(rf"[a-z]*{_TOOL}[a-z]*(result|response|output|return)|tool")
_ABOUT_TOOLS = re.compile(
    r"tool|function|call|invo[ck]|^action|exec|shell|bash|command|observation|python|environment"
)
_PUNCTUATION = re.compile("[^a-z]")

_ENCODED = re.compile(r"\s*([\[{]|(?P<events>(data|event):))")
_EVENT = re.compile(r"^data: ?(\{.*)", re.M)

_CODE = re.compile(r"```.*?(```|\Z)|`[^`\n]*`", re.S)
_MARKED_CALL = re.compile(
    r"<[|\uff5c]?(\w{1,20}:)?(tool.?(call|use|code)|function.?call|invoke name|function=|python_tag"
    r"|execute_(bash|ipython|command))|\[TOOL_(CALL|REQUEST)|^Action Input:|\bto=functions\.",
    re.I | re.M,
)
_WRITTEN_CALL = re.compile(
    r"""["'](name|tool|tool_name|function|action)["']: ?["'][\w.-]{1,80}["'],\s{0,40}"""
    r"""["'](arguments|args|parameters|params|input|\w{1,9}_input)["']:"""
    r"|^ {0,8}<[a-z]{1,30}_[a-z_]{1,40}>\s{0,40}<\w{1,40}>|^Action( \d{1,4})?: ?\w{1,60}[\[(:]"
    r"|^```tool",
    re.M,
)
_WRITTEN_RESULT = re.compile(
    r"\s{0,9}(observation( \d{1,4})?:|<(observation|returncode)>|exit ?code:"
    r"|[<\[]?(tool|function|command|execution)[ _](result|response|output)s?(:|>|\]| of | for )"
    r"|\[[^\n]{1,500}\] result:)",
    re.I,
)


@frozen
class Shape:
    """Something that looks like a call, with as much as can be told of it."""

    path: str
    ids: tuple[str, ...] = ()
    name: str = ""
    arguments: Any = None


def shapes_in(
    value: Any, path: str, passed: Callable[[dict[str, Any]], bool], listed: bool = False
) -> Iterator[Shape]:
    """The calls in a value, outside the objects that are `passed`.

    It is `listed` if it stands under a key such as `toolCalls`.
    """
    if isinstance(value, list):
        for index, each in enumerate(value):
            yield from shapes_in(each, f"{path}[{index}]", passed, listed)
    elif isinstance(value, str):
        if listed and ("{" in value or "(" in value):
            yield Shape(path)
    elif isinstance(value, dict) and value and not passed(value):
        listed = listed and any(isinstance(each, str | dict | list) for each in value.values())
        yield from _shapes_in_object(value, path, passed, listed)


def decoded(value: Any) -> Any:
    """What a text holds as JSON or as server-sent events. Anything else is returned as it is."""
    if isinstance(value, str) and (start := _ENCODED.match(value)):
        found = [*map(parsed, _EVENT.findall(value))] if start["events"] else parsed(value)
        return found or value
    return value


def is_about_tools(kind: str) -> bool:
    """Whether a record's type or role suggests a call or a result."""
    return bool(_ABOUT_TOOLS.search(_plain(kind)))


def has_marked_call(text: str) -> bool:
    """Whether a text has one of the marks that models put around calls, other than in a quote."""
    return bool(_MARKED_CALL.search(text) and _MARKED_CALL.search(_CODE.sub("", text)))


def may_be_call(text: str) -> bool:
    """Whether a text has JSON, XML or a ReAct step in the shape of a call."""
    return bool(_WRITTEN_CALL.search(text))


def may_be_result(text: str) -> bool:
    return bool(_WRITTEN_RESULT.match(text))


def _shapes_in_object(
    value: dict[str, Any], path: str, passed: Callable[[dict[str, Any]], bool], listed: bool
) -> Iterator[Shape]:
    roles = {key: role for key in value if (role := _role(key))}
    kinds = {_kind(value[k]) for k in roles if roles[k] == "kind" and isinstance(value[k], str)}
    name, arguments = _signature(value)
    if name and arguments is None and isinstance(state := value.get("state"), dict):
        arguments = _signature(state)[1]  # one record that stands for a call and its result
    if _is_definition(value, arguments) or ("result" in kinds and arguments is None):
        return
    names_tool = name and (arguments is not None or "tool" in roles.values())
    has_call_id = arguments is not None and any(_plain(key).endswith("callid") for key in roles)
    is_message = "role" in value and "call" not in kinds and "tool" not in roles.values()
    whole = None
    if listed or "call" in kinds or ((names_tool or has_call_id) and not is_message):
        # The name or the id may be one level down, as in `{id, function: {name, arguments}}`.
        inner = [v for k, v in value.items() if isinstance(v, dict) and roles.get(k) != "arguments"]
        if any(map(passed, inner)):
            return
        signatures = [(name, arguments), *map(_signature, inner)]
        name, arguments = next((each for each in signatures if each[0]), ("", None))
        whole = Shape(path, tuple(id for x in (value, *inner) for id in _ids(x)), name, arguments)
    if whole and whole.name:
        yield whole
        return
    for key, each in value.items():
        role = roles.get(key)
        if role == "body" and "tool" not in roles.values() and len(path) < _MAX_DECODED_PATH:
            each = decoded(each)
        if role == "calls" or (role != "data" and isinstance(each, dict | list)):
            for shape in shapes_in(each, f"{path}.{key}" if path else key, passed, role == "calls"):
                if shape.name or not whole or not whole.ids:
                    whole = None
                    yield shape
    if whole:
        yield whole


def _signature(value: dict[str, Any]) -> tuple[str, Any]:
    """The tool's name and its arguments, as far as the object itself has them."""
    name, arguments = "", None
    for key, each in value.items():
        role = _role(key)
        if role == "arguments" and arguments is None:
            arguments = each
        elif isinstance(each, str) and (role == "tool" or (role == "name" and not name)):
            name = each
    return name, arguments


def _ids(value: dict[str, Any]) -> Iterator[str]:
    for key, each in value.items():
        if _role(key) == "id" and isinstance(each, str | int) and each != "":
            yield str(each)


def _is_definition(value: dict[str, Any], arguments: Any) -> bool:
    is_schema = isinstance(arguments, dict) and isinstance(arguments.get("properties"), dict)
    return is_schema and "parameters" in value and arguments.get("type", "object") == "object"


def _plain(word: str) -> str:
    return _PUNCTUATION.sub("", word[:60].lower())


def _role(key: str) -> str | None:
    return _role_of_short(key[:60])


@functools.lru_cache(4096)
def _role_of_short(key: str) -> str | None:
    found = _KEY.fullmatch(_plain(key))
    return found and found.lastgroup


def _kind(word: str) -> str:
    plain = _plain(word)
    if _RESULT_KIND.fullmatch(plain):
        return "result"
    return "call" if _CALL_KIND.fullmatch(plain) else ""
