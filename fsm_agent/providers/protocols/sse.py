"""Parses server-sent events. Only CR and LF end a line: JSON may hold others, such as U+2028."""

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
        self._line_size = self._data_size = 0

    def feed(self, piece: str) -> list[Event]:
        if piece[:6] == "data: " and piece.find("\n") == len(piece) - 2 and piece[-1] == "\n":
            is_between = not (self._line_size or self._data or self._name or self._after_return)
            if is_between and "\r" not in piece and len(piece) < MAX_EVENT_CHARACTERS:
                return [("", piece[6:-2])]  # the usual case: one whole event, and nothing else
        if "\r" in piece or (self._after_return and piece):
            start = self._after_return and piece[0] == "\n"  # the rest of a CRLF
            self._after_return = piece.endswith("\r")
            piece = piece[start:].replace("\r\n", "\n").replace("\r", "\n")
        *lines, rest = piece.split("\n")
        if lines and self._line_size:
            lines[0] = self._line.getvalue() + lines[0]
            self._line, self._line_size = io.StringIO(), 0
        if rest:
            self._line_size += self._line.write(rest)
        events = []
        for line in lines:
            if not line:
                if self._data:
                    events.append((self._name, "\n".join(self._data)))
                self._name, self._data, self._data_size = "", [], 0
                continue
            field, _, value = line.partition(":")
            if field == "data":
                self._data.append(value.removeprefix(" "))
                self._data_size += len(line)
            elif field == "event":
                self._name = value.removeprefix(" ")
        if self._line_size + self._data_size > MAX_EVENT_CHARACTERS:
            raise ModelError(
                f"A line or event of the stream is over {MAX_EVENT_CHARACTERS:,} characters."
            )
        return events
