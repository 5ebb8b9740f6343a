"""Matches a policy's regular expressions against a value, within a time limit."""

import functools
import json
import re
from collections.abc import Iterable
from time import process_time
from typing import Any

from fsm_agent.errors import ConfigError

MAX_SECONDS = 0.5  # of CPU, for all the matches that share a timer
LEAST_SECONDS = 0.002  # what a match still gets once the timer has run out

# An escape, or a brace that opens no repeat count.
_BRACE = re.compile(r"(\\N\{.*?\}|\\.)|\{(?!\d+,?\d*\}|,\d*\})", re.DOTALL)


class SlowPatternError(ConfigError):
    """A pattern could not be matched in time, so it has no verdict."""


class Timer:
    """A time limit that several matches share, such as those of one reply."""

    def __init__(self) -> None:
        self._left = MAX_SECONDS

    def matches(self, patterns: Iterable[str], value: object, flags: int = 0) -> bool:
        """Whether one of the patterns matches the whole value, as text or else as JSON."""
        texts = [value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)]
        if isinstance(value, float) and value.is_integer():
            texts.append(str(int(value)))  # 5 and 5.0 are one number
        return any(self._match(each, text, flags) for each in patterns for text in texts)

    def _match(self, pattern: str, text: str, flags: int) -> bool:
        compiled, start = _compiled(pattern, flags), process_time()
        try:
            return compiled.fullmatch(text, timeout=max(self._left, LEAST_SECONDS)) is not None
        except (TimeoutError, MemoryError):
            raise SlowPatternError(
                f"the pattern {pattern!r} takes too long on a value of {len(text):,} characters."
            ) from None
        finally:
            self._left -= process_time() - start


def check(pattern: str) -> None:
    """Raise `ConfigError` unless this is one of Python's regular expressions."""
    try:
        re.compile(pattern)
        _compiled(pattern, 0)
    except Exception as error:  # each library has its own error, and deep nesting gives others
        raise ConfigError(f"{pattern!r} is no regular expression: {error}.") from None


@functools.lru_cache(maxsize=1024)
def _compiled(pattern: str, flags: int) -> Any:
    """`regex` has the timeout that `re` lacks, but would read `{s}` as a fuzzy match."""
    import regex

    return regex.compile(_BRACE.sub(lambda found: found[1] or r"\{", pattern), flags | regex.V0)
