"""Recognises a reply that has fallen into repeating the same words."""

import re

from fsm_agent.conversation.markup import MARKER
from fsm_agent.conversation.quotes import Quotes

MIN_CHARACTERS = 6_000  # of exact repeats
MIN_OF_ONE_WORD = 120_000  # one word over and over is also the usual filler of mocks and load tests
MIN_COPIES = 5
MAX_PERIOD = 4_000

_PROBE = 1_000
_INLINE_CODE = re.compile(r"`[^`\n]*`")
_TABLE = re.compile(r"[|\t│┃]|\S {2,}\S.* {2,}\S|[^\s,],[^\s,]*,[^\s,]|\\\\\s*$")
_CODE = re.compile(r"""[{}=<>]|\w[(\[]|;\s*$|^\s*(?: {4}|//|--|#|/\*|"|\w+: \S+$)|["'], ["']""")
_SENTENCE = re.compile(r"(?:\b[^\W\d_]++[,']? ){3}[^\W\d_]++[^.!?\n]{0,200}[.!?](?: |$)|。")
_WORDS = re.compile(r"[^\W\d_]{2}[,.!?:]? [^\W\d_]|[^\W\d_][.!?…]|[^\W\d_\x00-\x7f]")


def next_look(size: int) -> int:
    """The size at which a stream is looked at again. In all, looking takes linear time."""
    return max(MIN_CHARACTERS, size + max(2_000, size // 16))


def is_runaway(text: str) -> bool:
    """Whether the text ends in many exact copies of something that is no table, code or data."""
    if len(text) < MIN_CHARACTERS:
        return False
    last = len(text) - _PROBE
    earlier = text.rfind(text[last:], last - MAX_PERIOD, len(text) - 1)
    period = last - earlier
    is_one_word = re.fullmatch(r"[a-z]* [a-z]*", text[-period:])
    span = max(MIN_OF_ONE_WORD if is_one_word else MIN_CHARACTERS, MIN_COPIES * period)
    if earlier < 0 or span > len(text) or text[-span:-period] != text[period - span :]:
        return False
    if re.match(r'\s*(?:\{\s*"|\[\s*[\[{"\d-])', text):  # the reply is JSON
        return False
    # Whole lines, so that each is judged with its start. The last may be incomplete.
    start = text.rfind("\n", 0, len(text) - span) + 1
    quotes, unit = Quotes().read(text[:start]), text[-period:]
    lines = text[start:].split("\n")
    if len(lines) > 2:
        quotes.read(lines[0])
        lines = lines[1:-1]
    is_flood = not unit.strip(" \r\n!?.")
    for line in lines:
        was_code = quotes.in_fence
        if quotes.read(line).in_fence or was_code:
            continue
        if MARKER.search(line) or _is_prose(line[:_PROBE] + line[_PROBE:][-span:], unit, is_flood):
            return True
    return False


def _is_prose(line: str, unit: str, is_flood: bool) -> bool:
    line = _INLINE_CODE.sub("it", line)
    if _TABLE.search(line[: 2 * _PROBE]):
        return False
    if is_flood:
        return True
    if _CODE.search(line):
        is_statement = line.startswith(("    ", "#", "//")) or line.rstrip().endswith((*";,)}>",))
        return not is_statement and bool(_SENTENCE.search(line) and _SENTENCE.search(unit * 2))
    has_words = _WORDS.search(line) and _WORDS.search(unit * 2)
    return bool(has_words) and 2 * sum(map(str.isalpha, line)) >= len(line.strip())
