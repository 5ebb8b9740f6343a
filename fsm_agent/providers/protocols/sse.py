"""Server-sent events, split as bytes: text would also split at U+2028, which JSON may hold."""

import codecs

from fsm_agent.providers.model import ModelError

MAX_EVENT_BYTES = 8 << 20

_RETURN = ord("\r")  # a number is found in bytes several times faster than bytes are

Event = tuple[bytes, bytes]  # the name, which may be empty, and the data


class EventParser:
    """Takes a stream in pieces of any size. An event that is open at the end is never given."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._first_line = True
        self._after_return = False
        self._between_events = False
        self._name = b""
        self._data: bytes | None = None
        self._more_data = bytearray()

    def feed(self, piece: bytes) -> list[Event]:
        if self._between_events and _RETURN not in piece:
            head, _, rest = piece.partition(b"\n")
            if rest == b"\n" and head[:6] == b"data: ":  # one whole event, as most reads are
                return [(b"", head[6:])]
        events = []
        data = self._data
        for line in self._lines(piece):
            if not line:
                if data is not None:
                    if self._more_data:
                        data += self._more_data
                        self._more_data.clear()
                    events.append((self._name, data))
                data, self._name = None, b""
            elif data is None and line.startswith(b"data: "):
                data = line[6:]
            else:
                data = self._field(line, data)
        self._data = data
        self._between_events = piece.endswith(b"\n\n")
        if len(self._line) + len(data or b"") + len(self._more_data) > MAX_EVENT_BYTES:
            raise ModelError(f"A line or event of the stream is over {MAX_EVENT_BYTES:,} bytes.")
        return events

    def _field(self, line: bytes, data: bytes | None) -> bytes | None:
        field, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if field == b"event":
            self._name = value
        elif field == b"data":
            if data is None:
                return value
            self._more_data += b"\n" + value
        return data

    def _lines(self, piece: bytes) -> list[bytes]:
        if self._after_return and piece:
            piece, self._after_return = piece.removeprefix(b"\n"), False
        if _RETURN in piece:
            self._after_return = piece.endswith(b"\r")
            piece = piece.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        lines = piece.split(b"\n")
        rest = lines.pop()
        if lines and self._line:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        if lines and self._first_line:
            lines[0], self._first_line = lines[0].removeprefix(codecs.BOM_UTF8), False
        self._line += rest
        return lines
