"""Guesses from their text whether a call is a wait, and whether a result is a failure."""

import functools
import re
from collections.abc import Iterator, Mapping
from typing import Any

EDGE = 400  # a result says at its start or its end whether it failed

_COMMAND_FIELDS = ("command", "cmd", "keystrokes", "chars", "script", "code", "input")
_WAIT_WORDS = frozenset({"wait", "await", "poll", "polling", "sleep"})
_TERMINAL_WORDS = frozenset({"bash", "sh", "shell", "terminal", "exec", "stdin", "command"})
_RECORD_WORDS = frozenset({"add", "create", "new", "set", "update", "post", "submit", "log"})

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_SLEEP = re.compile(r"sleep(?<!\wsleep)[ (]{1,3}[0-9.$]")
_FAILURE = re.compile(
    r"(?:exit|exited|return)[ _]?(?:with )?(?:code|status)[\\\"'>:= ]{1,5}-?[1-9]"
    r"|traceback \(most recent call last\)|\"error\": ?[\"{][^\"}]"
    r"|(?:^|[:.] )\W{0,3}(?:tool_use_)?(?:[a-z.]{0,40}(?:error|exception):|fatal:"
    r"|(?:error|failed|invalid|unknown|cannot|could not|unable to|denied|refused|forbidden)\b"
    r"(?![\\\"':= ]{1,5}(?:null|none|false|0\b|\[\]|[\"'][,}])))"
    r"|(?:permission|access) denied|not (?:found|permitted|allowed)|no such file|does not exist"
    r"|connection refused|timed out|unauthorized|syntax error",
    re.MULTILINE,
)
_NOTHING = re.compile(
    r"\A\s{0,9}(?:\[\s{0,9}\]|\{\s{0,9}\"(?!errors|warnings)\w{1,40}\": ?\[\]\s{0,9}\})\s{0,9}\Z"
    r"|\"(?:results|matches|items|hits|rows)\": ?\[\]|nothing (?:was )?found"
    r"|\b(?:no|0) (?:matching |search )?(?:results?|match(?:es)?|hits)\b"
    r"|\Ano (?:matching )?(?:items|records|entries|rows|data|files)\b"
    r"|\bno (?!errors?|issues?|problems?|warnings?)\w{1,20} (?:was |were )?found"
)
_COUNTED_FAILURES = re.compile(
    r"\b[1-9]\d{0,8} (?:tests? )?(?:failed|failing|failures?|errors?)\b"
    r"|(?-i:\bFAIL(?:ED)?\b(?!:? 0))",
    re.IGNORECASE,
)
_PASSED = re.compile(r"\b(?:[1-9]\d{0,8}|all) (?:tests? |checks? )?pass(?:ed|ing)\b", re.IGNORECASE)
_UNFINISHED = re.compile(
    r"\b(?:again|retry|later|still|yet|running|pending|queued|waiting|starting|processing|progress"
    r"|busy|locked|unavailable|not ready)\b|\b[0-9]{1,2} ?%",
    re.IGNORECASE,
)
# Nearly every text that `is_fruitless` accepts has one of these, and most others have none.
_HINTS = (
    *("no ", "not ", "nothing", "error", "exception", "fail", "fatal", "invalid", "unable"),
    *("unknown", "unauth", "denied", "refused", "forbidden", "timed out", "exit", "returncode"),
    *("[]", "0 result", "0 match"),
)


def is_wait(name: str, arguments: Mapping[str, Any]) -> bool:
    """Whether a call lets time pass: by its name, a sleep, or empty input to a terminal."""
    words = _words(name)
    if words & _WAIT_WORDS and not words & _RECORD_WORDS:
        return True
    if arguments.get("block") is True or arguments.get("wait") is True:
        return True
    if not (commands := list(_commands(arguments))):
        return False
    if any(_SLEEP.search(command) for command in commands):
        return True
    is_terminal = bool(words & _TERMINAL_WORDS)
    return is_terminal and not any(map(str.strip, commands))


def keeps_description(name: str, arguments: Mapping[str, Any]) -> bool:
    """Whether `description` is the call's content, as in `create_ticket`, and not a comment."""
    return len(arguments) == 1 or (
        bool(_words(name) & _RECORD_WORDS) and "command" not in arguments
    )


def edges(text: str) -> str:
    """The start and the end of a result, where it says whether it failed."""
    return f"{text[:EDGE]}\n{text[-EDGE:]}" if len(text) > 2 * EDGE else text


def is_failure(text: str) -> bool:
    return bool(_FAILURE.search(edges(text).lower()))


def is_fruitless(text: str) -> bool:
    """Whether a result reads as an error, or as "nothing found", which only a short one says."""
    return is_failure(text) or (len(text) <= 2 * EDGE and bool(_NOTHING.search(text.lower())))


def is_plainly_fruitless(text: str) -> bool:
    """Like `is_fruitless`, but quick enough for every result: a long one must be a traceback."""
    if len(text) > EDGE:
        return text.find("Traceback (most recent call last)", 0, EDGE) >= 0
    return any(map(text.lower().__contains__, _HINTS)) and is_fruitless(text)


def is_failed_check(text: str) -> bool:
    """Like `is_failure`, but a count of tests decides, whatever else their output mentions."""
    ends = edges(text)
    return bool(_COUNTED_FAILURES.search(ends)) or (is_failure(text) and not _PASSED.search(ends))


def is_unfinished(text: str) -> bool:
    """Whether a result says that something is under way, or should be tried again."""
    return bool(_UNFINISHED.search(edges(text)))


@functools.lru_cache(maxsize=256)
def _words(name: str) -> frozenset[str]:
    return frozenset(word.lower() for word in _WORD.findall(name))


def _commands(arguments: Mapping[str, Any]) -> Iterator[str]:
    for field, value in arguments.items():
        if isinstance(value, list):
            if field in _COMMAND_FIELDS:
                yield " ".join(word for word in value if isinstance(word, str))
            for step in value:
                if isinstance(step, dict):
                    yield from _commands(step)
        elif isinstance(value, str) and field in _COMMAND_FIELDS:
            yield value
