"""The parts of a result that change although nothing has happened.

Counts, percentages, dates, numeric ids and ordinary paths stay, because they show progress.
Every repetition below is bounded, so masking takes linear time on any text. Every pattern starts
with a literal or one class of characters, which lets the regex engine skip ahead.
"""

import re

_MASK = "\0"
_NUMBER = r"[0-9]{1,20}+(?:\.[0-9]{1,20}+)?+"

# What may follow the first digit of a number.
_DATE = r"[0-9]{3}[-/][0-9]{2}[-/][0-9]{2}[T ][0-9]{2}:[0-9]{2}(?::[0-9]{2})?"
_CLOCK = r"[0-9]?:[0-5][0-9]:[0-5][0-9](?![0-9])"
_TIMESTAMP = rf"(?:{_DATE}|{_CLOCK})(?:[.,][0-9]{{1,9}})?"
_DURATION = (
    r"[0-9]{0,9}+(?:m ?[0-9]{1,2}+)?+(?:\.[0-9]{1,20}+)?+"
    r" ?(?:[mnuµ]?s|m?secs?|(?:milli)?seconds?)\b(?! (?:left|remaining))"
)
_ADDRESS = r"(?<=0)x[0-9a-fA-F]{8,16}\b"
_NUMERIC = re.compile(rf"[0-9](?<![0-9A-Z_a-z.:].)(?:{_TIMESTAMP}|{_DURATION}|{_ADDRESS})")

_UUID_TAIL = r"(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_UUID_HINT = re.compile(r"-[0-9a-fA-F]{4}" * 3)
_UUID = re.compile(r"[0-9a-fA-F]{8}" + _UUID_TAIL)

# Only the names that a library makes up: /tmp/a.txt and /tmp/b.txt are different files.
_TEMPORARY = re.compile(
    r"tmp(?<![^/\\]tmp)(?:\.\w{6,12}|\w{8})(?![\w-])|pytest-[0-9]{1,9}(?=[/\\])"
)

_LABELS = ("pid", "process", "time", "elapsed", "duration", "took", "latency", "chunk id")
_LABELLED = re.compile(
    r"((?:pid|process(?: id)?(?=[ :=]{1,2}[0-9]{4})|timestamp|elapsed|duration|took|latency)"
    rf"(?:_?(?:time|ms|s|seconds))?[\\\"' :=]{{1,5}}+){_NUMBER}|(chunk id: )[0-9a-f]{{6}}",
    re.IGNORECASE,
)


def masked(text: str) -> str:
    """The text without timestamps, durations, UUIDs, addresses, pids and temporary names."""
    if _UUID_HINT.search(text):
        text = _UUID.sub(_MASK, text)
    if "tmp" in text or "pytest-" in text:
        text = _TEMPORARY.sub(_MASK, text)
    text = _NUMERIC.sub(_MASK, text)
    lowered = text.lower()
    if any(label in lowered for label in _LABELS):
        text = _LABELLED.sub(rf"\1\2{_MASK}", text)
    return text
