"""Reads tool calls that are written as text, in the dialects of the model families.

The dialects are made of the same parts: tokens around the calls, and for each call either JSON or
Python, or else a head with the name and then the arguments.
"""
# ruff: noqa: RUF001  (the unusual characters are meant)

import ast
import itertools
import json
import re
import uuid
import warnings
from collections.abc import Iterator
from typing import Any

import msgspec
from attrs import frozen

from fsm_agent.conversation import arguments
from fsm_agent.conversation.messages import ToolCall
from fsm_agent.conversation.quotes import Quotes, is_set_off

MAX_BLOCKS = 1_024  # places in one text that are tried
MAX_BROKEN = 16  # each may cost a pass over the text, so the last takes all the rest

_SPACE = r"(?:[\w-]{1,20}:|[|｜]DSML[|｜])?"
_TAG = rf"{_SPACE}(?:(?:longcat_)?tool_?calls?|TOOLCALL|function_?calls?|tool_use|tool_code)"
_OPENER = (
    rf"<{_TAG}>|<[|｜]tool[_▁]calls?(?:[_▁]section)?(?:[_▁](?:begin|start))?[|｜]?>"
    r"|<\|(?:python_tag|python_start|START_ACTION|action_start|plugin|tools_prefix)\|>"
    r"|<start_function_call>|\[TOOL_(?:CALLS?|REQUEST)\]|functools(?=\[\s*\{)"
    r"|<\|start\|>assistant(?=\s*to=|<\|channel\|>\w+ to=)|<\|channel\|>\w+(?= to=)"
)
_CLOSER = (
    rf"</{_TAG}>|<[|｜]tool[_▁]calls?(?:[_▁]section)?[_▁]end[|｜]>|<tool_call\|>|<\|/tool_calls?\|>"
    r"|<\|(?:eom_id|eot_id|im_end|python_end|END_ACTION|action_end|tools_suffix|call)\|>"
    r"|<end_function_call>|\[(?:END_TOOL_REQUEST|/TOOL_CALLS?)\]|</s>"
)
_NAME = r"([\w.:/-]{1,128}+)"
_ELEMENT = rf"<function=[\"']?{_NAME}[\"']?>|<{_SPACE}(?:invoke|function) name=[\"']{_NAME}[\"']>"
_KEYS = "name|tool|tool_name|function|tool_calls|function_call|type|id|action|arguments|parameters"

MARKER = re.compile(rf"{_OPENER}|{_ELEMENT}|<\|open\|>tools")
_START = re.compile(rf'{MARKER.pattern}|\[\s*+\{{\s*+"(?:{_KEYS})"|\{{\s*+"(?:{_KEYS})"')
_OPENERS = re.compile(rf"(?:\s*+(?:{_OPENER}))*+\s*+")
_CLOSERS = re.compile(rf"(?:\s*+(?:{_CLOSER}))*+")
_BROKEN_END = re.compile(rf'"(?:[^"\\\n]++|\\.)*+"|({_CLOSER}|(?={_OPENER}))')
_HEAD = re.compile(
    rf"{_ELEMENT}|<(?:tool_)?name>{_NAME}</(?:tool_)?name>\s*+<(?:arguments|parameters)>"
    rf"|(?:function)?<[|｜]tool[_▁]sep[|｜]>{_NAME}"
    rf"|to={_NAME}(?:\s|<\|(?:channel|constrain)\|>|commentary|analysis|json|code)*+<\|message\|>"
    rf"|{_NAME}(?! +</)\s*+(?:<[|｜]tool[_▁](?:sep|call_argument_begin)[|｜]>"
    r"|(?:\[CALL_ID\]\w+)?\[ARGS\]|(?=\{|<arg_key>|</tool_call>))"
)
_END = re.compile(rf"\s*+</{_SPACE}(?:function|invoke|arguments|parameters)>")
_PARAMETER = re.compile(
    rf"\s*+(?:<{_SPACE}param(?:eter)?(?:=| name=)[\"']?([^\s\"'<>]++)[\"']?([^<>]*+)>"
    rf"(.*?)</{_SPACE}param(?:eter)?>"
    r"|<(?:longcat_)?arg_key>([^<>]++)</\w+>\s*+<(?:longcat_)?arg_value>(.*?)</\w*arg_value>)",
    re.DOTALL,
)
_OBJECT = re.compile(r"\s*+(```(?:json)?\s*+)?(?=\{)")
_HAS_ARGUMENTS = re.compile(r'[^{}]{0,200}"(?:arguments|parameters)"\s*:')
_BETWEEN = re.compile(r"[\s;,]*+")
_FENCE = re.compile(r"```(?:json)?\s*+")
_FENCE_END = re.compile(r"\s*+```")
_GEMMA = re.compile(r'(<\|"\|>|<escape>)(.*?)\1|([\w-]++)\s*+:|[\w.+-]++|[\s,\[\]{}]', re.DOTALL)
_PYTHON = re.compile(r"\[?\s*+[\w.]++\(|\[?\s*+\{\s*+'")
_PYTHON_PARTS = re.compile(r""""(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'|[()\[\]{}]""", re.DOTALL)
_CALL_LIKE = re.compile(
    r"\s*+(?:\Z|[\[{]|<(?!/)|```\w*\s*+[\[{]|[\w.:=-]++(?:[(\[]|\s*+(?:\{|<(?!/))))"
)
_NAMED = re.compile(rf"""["']name["']\s*:\s*["']{_NAME}["']|{_ELEMENT}""")
_UNREADABLE = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)

_json_end = json.JSONDecoder().raw_decode


@frozen
class Block:
    """A stretch of text that is written like calls. `calls` is None if it cannot be read."""

    start: int
    end: int
    calls: tuple[ToolCall, ...] | None
    marked: bool  # it has a dialect's own markers, which bare JSON lacks
    quote: str  # the mark that would end the quotation or the fence that it stands in


class _Written(msgspec.Struct, forbid_unknown_fields=True):
    """Unknown fields are forbidden: they may be misplaced arguments, which would be lost."""

    name: str = ""
    tool: str = ""
    tool_name: str = ""
    action: str = ""
    arguments: msgspec.Raw = msgspec.Raw()
    parameters: msgspec.Raw = msgspec.Raw()
    args: msgspec.Raw = msgspec.Raw()
    input: msgspec.Raw = msgspec.Raw()
    action_input: msgspec.Raw = msgspec.Raw()
    function: "_Written | str | None" = None
    function_call: "_Written | None" = None
    tool_calls: "list[_Written] | None" = None
    type: str = ""
    id: str | int = ""
    tool_call_id: str | int = ""
    index: int = 0


def blocks(text: str) -> list[Block]:
    """The blocks of a text, in order. A marker inside a call's arguments starts none."""
    found, quotes, at, read, broken = [], Quotes(), 0, 0, 0
    for _ in range(MAX_BLOCKS if "<" in text or "[" in text or "{" in text else 0):
        if (opening := _START.search(text, at)) is None:
            break
        start, at, marked = opening.start(), opening.end(), not opening[0].endswith('"')
        quote = quotes.read(text[read:start]).closer or "\n" * is_set_off(text, start)
        body, read = _after(_OPENERS, text, start), start
        try:
            calls, end = _marked(text, body) if marked else _bare(text, start)
        except _UNREADABLE:
            if marked and _is_mention(text, start, at := max(at, body)):
                continue
            if not (marked or _HAS_ARGUMENTS.match(text, at)):
                continue
            calls, end = None, at if quote or not marked else _broken_end(text, at)
            end = len(text) if (broken := broken + 1) == MAX_BROKEN else end
        if marked or calls != ():
            found.append(Block(start, end, calls, marked, quote))
        at, read = end, start if calls is None and not marked else end
    return found


def name_in(markup: str) -> str:
    """The tool that a broken block seems to call, or ""."""
    found = _NAMED.search(markup)
    return next(filter(None, found.groups())) if found else ""


def new_call(name: str, text: str) -> ToolCall:
    return ToolCall(f"call_{uuid.uuid4().hex[:12]}", name, text)


def _after(pattern: re.Pattern[str], text: str, at: int) -> int:
    found = pattern.match(text, at)
    return found.end() if found else at


def _is_mention(text: str, start: int, body: int) -> bool:
    """Whether a marker that no call follows is only a word of a sentence."""
    if not text[max(start - 1, 0) : start].strip("\n"):
        is_subject = " " in text[body - 1 : body + 1]
        return is_subject and not _CALL_LIKE.match(text, body)
    return not _CALL_LIKE.match(text, body) or (body == len(text) and text[start - 1] == " ")


def _broken_end(text: str, at: int) -> int:
    ends = (each.end() for each in _BROKEN_END.finditer(text, at) if each[1] is not None)
    return next(ends, len(text))


def _marked(text: str, at: int) -> tuple[tuple[ToolCall, ...] | None, int]:
    """The calls that begin here, and the end of the tokens that close them."""
    calls, at = _calls(text, at)
    for _ in range(MAX_BLOCKS):  # several may share one pair of tokens
        start = _after(_BETWEEN, text, at)
        if not (text.startswith("{", start) or _PYTHON.match(text, start)):
            break
        more, at = _calls(text, start)
        calls += more
    return tuple(calls), _after(_CLOSERS, text, at)


def _bare(text: str, at: int) -> tuple[tuple[ToolCall, ...], int]:
    """Without a key for the arguments, {"name": "Ada"} would be a call."""
    end = _json_end(text, at)[1]
    try:
        return tuple(_from_json(text[at:end], needs_arguments=True)), end
    except ValueError:
        return (), end


def _calls(text: str, at: int) -> tuple[list[ToolCall], int]:
    if head := _HEAD.match(text, at):
        given, end = _arguments(text, head.end(), head[0])
        if closed := _END.match(text, end):
            end = closed.end()
        elif _after(_CLOSERS, text, end) == end and text[end - 1] not in "}`":
            raise ValueError("more parameters may have been meant")
        return [new_call(next(filter(None, head.groups())).removeprefix("call:"), given)], end
    if _PYTHON.match(text, at):
        return _from_python(text, at)
    fenced = _FENCE.match(text, at)
    end = _json_end(text, at := fenced.end() if fenced else at)[1]
    return _from_json(text[at:end]), _after(_FENCE_END, text, end) if fenced else end


def _arguments(text: str, at: int, head: str) -> tuple[str, int]:
    """The arguments after a head, as JSON text. A value between tags stays text."""
    if opened := _OBJECT.match(text, at):
        if head.startswith("call:") and not text.startswith('{"', opened.end()):
            return _from_gemma(text, opened.end())
        end = _json_end(text, opened.end())[1]
        return text[opened.end() : end], _after(_FENCE_END, text, end) if opened[1] else end
    pairs = []
    while found := _PARAMETER.match(text, at):
        key, value = (found[1], found[3]) if found[1] else (found[4].strip(), found[5])
        if re.search(r"<(?:param(?:eter)?[= ]|arg_key>)", value):
            raise ValueError("a parameter was not closed")
        if 'string="false"' in (found[2] or ""):
            msgspec.json.decode(value)
        else:
            value = json.dumps(value.removeprefix("\n").removesuffix("\n"), ensure_ascii=False)
        pairs.append(f"{json.dumps(key)}: {value}")
        at = found.end()
    return f"{{{', '.join(pairs)}}}", at


def _from_gemma(text: str, at: int) -> tuple[str, int]:
    """Gemma writes JSON with bare keys, and with a token in place of each quotation mark."""
    parts, depth = [], 0
    while found := _GEMMA.match(text, at):
        if found[1]:
            parts.append(json.dumps(found[2], ensure_ascii=False))
        else:
            parts.append(f'"{found[3]}": ' if found[3] else found[0])
        depth, at = depth + (found[0] == "{") - (found[0] == "}"), found.end()
        if depth == 0:
            arguments.parse(given := "".join(parts))
            return given, at
    raise ValueError("the arguments do not end")


def _from_json(body: str, *, needs_arguments: bool = False) -> list[ToolCall]:
    if arguments.nests_deeper(body, 2 * arguments.MAX_DEPTH):
        raise ValueError("nested too deeply")
    if body.count('"name"') > 1 or body.count('"arguments"') > 1:
        arguments.decode_with_digits(body)  # raises if a key has two values
    written = msgspec.json.decode(body, type=list[_Written] | _Written)
    return list(_unwrapped(written if isinstance(written, list) else [written], needs_arguments))


def _unwrapped(written: list[_Written], needs_arguments: bool) -> Iterator[ToolCall]:
    for each in written:
        inner = [x for x in (each.function, each.function_call) if isinstance(x, _Written)]
        inner += each.tool_calls or ()
        labels = (each.name, each.tool, each.tool_name, each.action, each.function)
        names = [x for x in labels if x and isinstance(x, str)]
        keys = (each.arguments, each.parameters, each.args, each.input, each.action_input)
        given = [bytes(x).decode() for x in keys if x]
        if inner and not (names or given):
            yield from _unwrapped(inner, needs_arguments)
        elif inner or len(names) != 1 or not needs_arguments <= len(given) <= 1:
            raise ValueError("it is no call")
        else:
            text = given[0] if given else "{}"
            is_string = text.startswith('"')  # JSON inside a string, as OpenAI has it
            yield new_call(names[0], msgspec.json.decode(text, type=str) if is_string else text)


def _from_python(text: str, at: int) -> tuple[list[ToolCall], int]:
    """The calls in `f(a=1)` or in a list of such, and their end. Nothing is evaluated."""
    parts, copies = itertools.tee(_PYTHON_PARTS.finditer(text, at))
    depths = itertools.accumulate((x[0] in "([{") - (x[0] in ")]}") for x in copies)
    end = next((part.end() for part, depth in zip(parts, depths, strict=True) if depth == 0), at)
    with warnings.catch_warnings(action="ignore"):  # of unknown escapes
        tree = ast.parse(text[at:end], mode="eval").body
    calls = []
    for node in tree.elts if isinstance(tree, ast.List) else [tree]:
        if isinstance(node, ast.Dict):
            calls += _from_json(_literal(node))
        elif isinstance(node, ast.Call) and not node.args and all(x.arg for x in node.keywords):
            pairs = (f"{json.dumps(x.arg)}: {_literal(x.value)}" for x in node.keywords)
            calls.append(new_call(ast.unparse(node.func), f"{{{', '.join(pairs)}}}"))
        else:
            raise ValueError("it is no call with named arguments")
    return calls, end


def _literal(node: Any) -> str:
    """A Python literal as JSON text. A key that stands twice still does."""
    if isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        return f"{{{', '.join(f'{_literal(key)}: {_literal(each)}' for key, each in pairs)}}}"
    if isinstance(node, ast.List | ast.Tuple):
        return f"[{', '.join(map(_literal, node.elts))}]"
    if isinstance(node, ast.Name) and node.id in ("true", "false", "null"):
        return node.id
    return json.dumps(ast.literal_eval(node), ensure_ascii=False, allow_nan=False)
