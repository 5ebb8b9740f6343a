"""Masks the parts of a result that differ between repeats of one call, such as timestamps.

Counts, percentages, dates, numeric ids and ordinary paths stay, because they show progress.
Every repetition below is bounded, so masking takes linear time on any text. For speed, a pattern
either starts with a literal or a digit, or runs only on text that shows a hint of it.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

_MASK = "\0"
MAX_VALUES = 32  # of a call's arguments, which are looked for in its result
MAX_VALUE_LENGTH = 2_000

# What may follow the first digit of a number.
_DATE = r"[0-9]{3}[-/][0-9]{2}[-/][0-9]{2}[T ][0-9]{2}:[0-9]{2}(?::[0-9]{2})?"
_CLOCK = r"(?<!:.)[0-9]?:[0-5][0-9]:[0-5][0-9](?![0-9])"
_EPOCH = r"(?<=1)[5-9][0-9]{8}(?=\.[0-9]{3})"
_TIMESTAMP = rf"(?:{_DATE}|{_CLOCK}|{_EPOCH})(?:[.,][0-9]{{1,9}})?"
_DURATION = (
    r"[0-9]{0,9}+(?:m ?[0-9]{1,2}+)?+(?:\.[0-9]{1,20}+)?+"
    r" ?(?:[mnuµ]?s|m?secs?|(?:milli)?seconds?)\b(?! (?:left|remaining))"
)
_ADDRESS = r"(?<=0)x[0-9a-fA-F]{8,16}\b"
_NUMERIC = re.compile(
    rf"[0-9](?<![0-9.].)(?=[0-9]{{0,10}}+[-/:. mnuµsx])"
    rf"(?:{_TIMESTAMP}|(?<![A-Z_a-z].)(?:{_DURATION}|{_ADDRESS}))"
)

_UUID_HINT = re.compile(r"-[0-9a-fA-F]{4}" * 3)
_UUID = re.compile(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")

# Only names that look made up: /tmp/part1 and /tmp/part2 are different files.
_TEMPORARY = re.compile(
    r"tmp(?<![^/\\]tmp)(?:\.\w{6,12}|\w{8})(?![\w-])|pytest-[0-9]{1,9}(?=[/\\])"
)
_RANDOM_NAME = re.compile(
    r"(/tmp/(?:[a-zA-Z]{1,30}[-_.])?)(?=[a-zA-Z]{0,30}+[0-9]{1,30}+[a-zA-Z])[a-zA-Z0-9]{6,32}"
)

_LABEL_HINTS = ("pid", "process ", "timestamp", "elapsed", "duration", "latency", "chunk id")
_LABELLED = re.compile(
    r"(?=[pPtTeEdDlLC])(?i:"
    r"((?:(?<![a-z])p?pid|process(?: id)?(?=[ :]{1,2}[0-9]{4})|timestamp|elapsed|duration|latency)"
    r"(?:_?(?:time|ms|s|seconds))?[\\\"' :=]{1,5}+)[0-9]{1,20}+(?:\.[0-9]{1,20})?"
    r"|(chunk id: )[0-9a-f]{6})"
)

_WORD = re.compile(r"([^\W_]+)")
_MASKS = re.compile(r"[./\\~-]{0,4}\0[\W_]*+")  # with the punctuation around them


def masked(text: str) -> str:
    """The text without timestamps, durations, UUIDs, addresses, pids and temporary names."""
    if _UUID_HINT.search(text):
        text = _UUID.sub(_MASK, text)
    if "tmp" in text or "pytest-" in text:
        text = _RANDOM_NAME.sub(rf"\1{_MASK}", _TEMPORARY.sub(_MASK, text))
    text = _NUMERIC.sub(_MASK, text)
    lowered = text.lower()
    if any(map(lowered.__contains__, _LABEL_HINTS)):
        text = _LABELLED.sub(rf"\1\2{_MASK}", text)
    return text


def unquoted(text: str, arguments: Iterable[object]) -> str:
    """The text without what it quotes of these arguments, whole or word by word, in lower case.

    A lone digit stays: it is as likely to be a count or an error's code.
    """
    text, words = text.lower(), set[str]()
    for value in islice(_values(arguments), MAX_VALUES):
        parts = _WORD.findall(value := value[:MAX_VALUE_LENGTH].lower())
        if len(parts) > 1 and value in text:
            text = text.replace(value, _MASK)
        elif len(value) > 1 or not value.isdigit():
            words.update(parts)
    text = "".join([_MASK if part in words else part for part in _WORD.split(text)])
    return _MASKS.sub(_MASK, text)


def _values(data: Iterable[object]) -> Iterator[str]:
    for value in data:
        if isinstance(value, dict | list):
            yield from _values(value.values() if isinstance(value, dict) else value)
        elif value is not None and not isinstance(value, bool):
            yield str(value)
