"""Reads JSON values from a stream of text: one a line, pretty-printed, or the items of a list.

The standard decoder is used because it tells where a value ends, and takes NaN and lone
surrogates, which agents do write.
"""

import io
import json
import re
from collections import deque
from collections.abc import Iterator
from typing import Any

from attrs import frozen

from fsm_agent.conversation.arguments import nests_deeper
from fsm_agent.errors import TranscriptError
from fsm_agent.transcripts import chunks, limits

_DECODER = json.JSONDecoder()
_CONTENT = re.compile(r"[^ \t\n,\ufeff\x1a\x1e]")
_BAD_BYTE = re.compile("[\udc80-\udcff]")
_RESTART = re.compile(r"\n\ufeff?(?=\{|\[\s{0,20}[\[{])")
_TOO_DEEP = f"this is nested more than {limits.MAX_DEPTH} levels deep."
_MARGIN = 100  # enough to hold a token or an indent that the end of a chunk has cut


@frozen
class Record:
    line: int
    value: Any
    characters: int
    marks: int  # commas and opening brackets


@frozen
class Broken:
    line: int
    cause: str


@frozen
class Bracket:
    """The start or the end of a list at the top level, whose items come as records."""

    line: int
    opens: bool


class _SyntaxError(Exception):
    """Its arguments are the offset from the start of the value, and the cause."""


class Scanner:
    """Yields the values, with about one in memory. After a broken one it skips to the next."""

    def __init__(self, text: Iterator[str]) -> None:
        newlines = io.IncrementalNewlineDecoder(None, translate=True)
        self._chunks: Iterator[str] = filter(None, map(newlines.decode, text))
        self._returned: deque[str] = deque()  # text put back, to be read before the next chunk
        self._buffer, self._at, self._line = "", 0, 1
        self._fault = ""

    def __iter__(self) -> Iterator[Record | Broken | Bracket]:
        while first := self._next_character():
            if first == "[":
                yield from self._list()
            else:
                yield self._record(_RESTART)
        if self._fault:
            yield Broken(self._line if self._buffer else 0, self._fault)

    def _list(self) -> Iterator[Record | Broken | Bracket]:
        start = self._line
        self._advance(self._at + 1)
        yield Bracket(start, opens=True)
        last: Record | Broken | None = None
        while (first := self._next_character()) not in ("]", ""):
            sibling = self._sibling_pattern()
            last = self._record(sibling or _RESTART)
            yield last
            if isinstance(last, Broken) and not sibling:
                break
        if first == "]":
            self._advance(self._at + 1)
        elif not isinstance(last, Broken):
            yield Broken(start, "the list that starts here is never closed.")
        yield Bracket(self._line, opens=False)

    def _sibling_pattern(self) -> re.Pattern[str] | None:
        """A pattern for the start of the list's next item, if this item starts a line."""
        _, feed, indent = self._buffer[max(self._at - _MARGIN, 0) : self._at].rpartition("\n")
        if not feed or indent.strip(" \t"):
            return None
        return re.compile(rf"\n(?={indent}[\[{{]|\])")

    def _record(self, restart: re.Pattern[str]) -> Record | Broken:
        """The next value. If it is broken, skip to where `restart` matches."""
        line = self._line
        try:
            value, end = self._decode()
        except _SyntaxError as error:
            offset, cause = error.args
            place = line + self._buffer.count("\n", self._at, self._at + offset)
            if (last := self._skip_to(restart)) > line:
                cause += f" Lines {line:,} to {last:,} are left out."
            # A line that was cut short makes the decoder run on into the next record.
            return Broken(min(place, last), cause)
        text = self._buffer[self._at : end]
        self._advance(end)
        if not text.isascii() and (bad := _BAD_BYTE.search(text)):
            line += text.count("\n", 0, bad.start())
            return Broken(line, "this is not valid text. Save it as UTF-8.")
        if nests_deeper(text, limits.MAX_DEPTH):
            return Broken(line, _TOO_DEEP)
        return Record(line, value, len(text), _marks(text))

    def _decode(self) -> tuple[Any, int]:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._buffer, self._at)
                if end < len(self._buffer) or isinstance(value, dict | list) or not self._grow():
                    return value, end
            except json.JSONDecodeError as error:
                offset, cause = error.pos - self._at, error.msg.removesuffix(" at")
                cut = "Unterminated" in cause or error.pos > len(self._buffer) - _MARGIN
                if not (cut and self._grow()):
                    raise _SyntaxError(offset, f"this is not valid JSON ({cause}).") from None
            except RecursionError:
                raise _SyntaxError(0, _TOO_DEEP) from None
            except ValueError:
                raise _SyntaxError(0, "a number has too many digits.") from None

    def _grow(self) -> bool:
        """Read more of an unfinished value. Doubling its text keeps the retries linear in time."""
        size = len(self._buffer) - self._at
        marks = _marks(self._buffer[self._at :])
        if size > limits.MAX_RECORD_CHARACTERS:
            limit = f"{limits.MAX_RECORD_CHARACTERS:,} characters"
            raise _SyntaxError(0, f"this record is longer than the limit of {limit}.")
        if marks > limits.MAX_MARKS:
            limit = f"{limits.MAX_MARKS:,} commas and brackets"
            raise _SyntaxError(0, f"this record has more than the limit of {limit}.")
        goal, pieces = min(2 * size, limits.MAX_RECORD_CHARACTERS), []
        while size <= goal and marks <= limits.MAX_MARKS and (piece := self._take()):
            pieces.append(piece)
            size, marks = size + len(piece), marks + _marks(piece)
        self._extend(pieces)
        return bool(pieces)

    def _skip_to(self, restart: re.Pattern[str]) -> int:
        """Move to the next match, and return the last line with text that was passed."""
        last, passed = self._line, 0
        while True:
            found = restart.search(self._buffer, self._at)
            piece = "" if found else self._take()
            end = found.end() if found else len(self._buffer) - (_MARGIN if piece else 0)
            for start in range(self._at, end, chunks.SIZE):
                text = self._buffer[start : min(start + chunks.SIZE, end)]
                if kept := text.rstrip():
                    last = self._line + kept.count("\n")
                self._line += text.count("\n")
                passed += len(text)
            self._at = max(end, self._at)
            if not piece:
                return last
            self._extend([piece])
            if passed > 4 * limits.MAX_RECORD_CHARACTERS:
                self._fault = "no further record is in sight, so the rest is left out."
                self._chunks, self._at = iter(()), len(self._buffer)
                self._returned.clear()
                return last

    def _next_character(self) -> str:
        while not (found := _CONTENT.search(self._buffer, self._at)):
            self._advance(len(self._buffer))
            if not (piece := self._take()):
                return ""
            self._extend([piece])
        self._advance(found.start())
        return found[0]

    def _advance(self, end: int) -> None:
        self._line += self._buffer.count("\n", self._at, end)
        self._at = end
        # Each syntax error costs a pass over the buffer, so shrink it after a large value.
        if end > 2 * chunks.SIZE:
            starts = range(end + chunks.SIZE, len(self._buffer), chunks.SIZE)
            self._returned.extendleft(self._buffer[at : at + chunks.SIZE] for at in starts[::-1])
            self._buffer, self._at = self._buffer[end - _MARGIN : end + chunks.SIZE], _MARGIN

    def _extend(self, pieces: list[str]) -> None:
        start = max(self._at - _MARGIN, 0)
        self._buffer, self._at = "".join([self._buffer[start:], *pieces]), self._at - start

    def _take(self) -> str:
        if self._returned:
            return self._returned.popleft()
        try:
            return next(self._chunks, "")
        except TranscriptError as error:
            self._fault = str(error)  # reported after the records that came before it
            return ""


def _marks(text: str) -> int:
    return text.count(",") + text.count("[") + text.count("{")
