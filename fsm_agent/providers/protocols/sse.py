"""Server-sent events. Lines end only at CR and LF: JSON may hold other separators, as U+2028."""

import io

from fsm_agent.providers.model import ModelError

MAX_EVENT_CHARACTERS = 8 << 20

Event = tuple[str, str]  # the name, which may be empty, and the data


class EventParser:
    """Takes a stream in pieces of any size. An event that is open at the end is never given."""

    def __init__(self) -> None:
        self._line = io.StringIO()  # the start of a line whose end has not arrived
        self._after_return = False
        self._name = ""
        self._data: list[str] = []
        self._size = 0

    def feed(self, piece: str) -> list[Event]:
        events = []
        for line in self._lines(piece):
            if not line:
                if self._data:
                    events.append((self._name, "\n".join(self._data)))
                self._name, self._data, self._size = "", [], 0
                continue
            field, _, value = line.partition(":")
            if field == "data":
                self._data.append(value.removeprefix(" "))
                self._size += len(line)
            elif field == "event":
                self._name = value.removeprefix(" ")
        if self._line.tell() + self._size > MAX_EVENT_CHARACTERS:
            raise ModelError(
                f"A line or event of the stream is over {MAX_EVENT_CHARACTERS:,} characters."
            )
        return events

    def _lines(self, piece: str) -> list[str]:
        if self._after_return and piece:
            piece, self._after_return = piece.removeprefix("\n"), False
        if "\r" in piece:
            self._after_return = piece.endswith("\r")
            piece = piece.replace("\r\n", "\n").replace("\r", "\n")
        lines = piece.split("\n")
        rest = lines.pop()
        if lines and self._line.tell():
            lines[0], self._line = self._line.getvalue() + lines[0], io.StringIO()
        self._line.write(rest)
        return lines
