"""Tells an answer from tool calls written as text, and finds those that are unmistakable."""

import html
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from fsm_agent.conversation import arguments, markup
from fsm_agent.conversation.markup import Block
from fsm_agent.conversation.messages import Message, ToolCall
from fsm_agent.conversation.names import bare_name

_NEAR = 300  # characters beside a block that are read to see what it is there for

_FENCES = re.compile(r"(?:```|~~~)[`~]*[\w-]*|`")
_SHOWS = re.compile(
    r"(?i)\b(?:(?:an|for) (?:example|instance)|e\.g|(?:looks?|call) like|such as)\b"
)
_EXPLAINS = re.compile(
    r"(?i)\b(?:examples?|formats?|syntax|like (?:this|so)|how|would|says?|said|reads|contain\w*"
    r"|writes?|wrote|emits?|never|not)\b|n't\b"
)
_INTENDS = re.compile(
    r"(?i)\b(?:let me|let.s|(?:I|we)(?:.ll| will| need| should|.m| am| would like))\b"
)
_LEAD_IN = re.compile(r"(?:[^.!?\n]|\.(?=\S))*+(?:(?<=:)\s*+(?:(?:```|~~~)\w*\s*+)?)?\Z")
_GOES_ON = re.compile(r" *+[a-z,;)][^\n]*")
_PYTHON_CALL = re.compile(
    r"""\[?(?:print\()?([\w.-]++)\((?:"[^"]*+"|'[^']*+'|[^()"']|\),\s*+[\w.-]++\()*+\)\)?\]?"""
)
_REACT = re.compile(r"^Action: *+`?([\w.-]++)`?\s*+^Action Input:", re.MULTILINE)
_ARGUMENTS_KEY = re.compile(r"""["'](?:arguments|parameters|args|input)\\*["']\s*:""")
_ESCAPE = re.compile(r"\\++(?:u([0-9a-fA-F]{4})|[nrt])")


class CallsAsText(NamedTuple):
    """The text around the calls, and each call with its markup. No calls: none may run."""

    prose: str = ""
    calls: Sequence[tuple[ToolCall, str]] = ()


def calls_as_text(text: str, tools: Collection[str]) -> CallsAsText | None:
    """None if the text is an answer, which may quote or explain a call."""
    if not tools:
        return None
    if not (found := markup.blocks(text)):
        return CallsAsText() if _has_unmarked_call(text, tools) else None
    is_all = not _FENCES.sub("", around(text, found)).strip(" \t\r\n,;")
    tried = [block for block in found if _is_attempt(text, block, tools, is_all)]
    if not tried:
        return None
    if len(found) == markup.MAX_BLOCKS or not all(_is_plain(text, block) for block in tried):
        return CallsAsText()
    calls = [(call, text[x.start : x.end]) for x in tried for call in x.calls or ()]
    return CallsAsText(around(text, tried).strip(), calls)


def around(text: str, found: Sequence[Block]) -> str:
    """The text without these blocks."""
    starts, ends = [0, *(x.end for x in found)], [*(x.start for x in found), len(text)]
    return "".join(text[start:end] for start, end in zip(starts, ends, strict=True))


def _is_attempt(text: str, block: Block, tools: Collection[str], is_all: bool) -> bool:
    """Whether the model seems to have meant a call."""
    names = [x.name for x in block.calls or ()] or [markup.name_in(text[block.start :][:_NEAR])]
    is_ours = any(bare_name(name) in tools for name in names)
    if is_all:
        return is_ours or block.marked
    goes_on = _GOES_ON.match(text, block.end, block.end + _NEAR)
    explained = _is_introduced(text, block) or bool(goes_on and _EXPLAINS.search(goes_on[0]))
    if block.quote.startswith(("```", "~~~")):
        is_last = not text[block.end :].strip("`~ \r\n")
        return is_ours and is_last and not explained
    if block.quote:
        return is_ours and block.quote != "\n" and text.find(block.quote, block.end) < 0
    if explained:
        return block.marked and is_ours and not goes_on
    return block.marked or is_ours


def _is_plain(text: str, block: Block) -> bool:
    """Whether a block can be nothing but calls."""
    in_sentence = _GOES_ON.match(text, block.end, block.end + _NEAR) or _is_introduced(text, block)
    return bool(block.marked and block.calls and not block.quote and not in_sentence)


def _is_introduced(text: str, block: Block) -> bool:
    """Whether the sentence that leads to a block presents it as an example or a quotation."""
    before = text[max(block.start - _NEAR, 0) : block.start]
    lead_in = None if before.rstrip().endswith((">", "}", "]")) else _LEAD_IN.search(before)
    words = lead_in[0] if lead_in else ""
    return bool(_SHOWS.search(words) or (_EXPLAINS.search(words) and not _INTENDS.search(words)))


def _has_unmarked_call(text: str, tools: Collection[str]) -> bool:
    """Whether the text ends in a call as Python or ReAct writes it."""
    if "Action Input:" in text and (action := _REACT.search(text)):
        return action[1] in tools and not text.count("```", 0, action.start()) % 2
    if not text.rstrip("`~] \r\n").endswith(")"):
        return False
    _, fence, code = text.rpartition("```tool_code")
    last = text.rstrip().rpartition("\n")[2]
    for each in (code if fence else text, last if "=" in last and text != last else ""):
        call = _PYTHON_CALL.fullmatch(_FENCES.sub("", each).strip())
        if call and bare_name(call[1]) in tools:
            return True
    return False


def is_echo(call: ToolCall, messages: Iterable[Message]) -> bool:
    """Whether a result has call markup with this tool's name and one of these values.

    It errs towards yes, since a model may respell a call that it copies.
    """
    name = bare_name(call.name)
    values = [_letters(each) for each in _values(arguments.parse(call.arguments))]
    for message in messages:
        if message.role == "tool" and name in message.content:
            text = html.unescape(_ESCAPE.sub(_unescaped, message.content))
            if markup.MARKER.search(text) or _ARGUMENTS_KEY.search(text):
                letters = _letters(text)
                if not values or any(each in letters for each in values):
                    return True
    return False


def _unescaped(escape: re.Match[str]) -> str:
    return chr(int(escape[1], 16)) if escape[1] else " "


def _letters(text: str) -> str:
    return re.sub(r"\W+", "", _ESCAPE.sub(_unescaped, text)).lower()


def _values(data: Any) -> Iterator[str]:
    if isinstance(data, dict | list):
        for each in data.values() if isinstance(data, dict) else data:
            yield from _values(each)
    elif data is not None:
        yield str(data)
