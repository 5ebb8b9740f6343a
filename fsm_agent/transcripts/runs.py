"""Groups a file's records into runs, and hands each run to the reader of its format."""

from collections.abc import Iterable, Iterator

from attrs import Factory, define

from fsm_agent.runtime.journal.format import MARK
from fsm_agent.support.text import counted, preview
from fsm_agent.transcripts import formats, limits
from fsm_agent.transcripts.fields import Fields, ShapeError, mismatch, objects_of
from fsm_agent.transcripts.formats.reader import Reader
from fsm_agent.transcripts.json_stream import Bracket, Broken, Record
from fsm_agent.transcripts.losses import with_losses
from fsm_agent.transcripts.transcript import Transcript, Unreadable

_MISPLACED = (
    "a journal starts here, and is left out. To be replayed it must stand at the start of a file,"
    " with one record a line."
)
_HEADLESS = "these are the steps of a journal whose first line is missing or damaged."

_Outcomes = Iterator[Transcript | Unreadable]


@define
class _Gathered:
    """The events or listed messages of one run, collected so far."""

    items: list[Fields] = Factory(list)
    session: tuple[str, str] | None = None
    characters: int = 0
    marks: int = 0
    broken: list[int] = Factory(list)  # lines

    def refusal(self) -> str:
        """Why the run is refused without reading more of it, or nothing."""
        if len(self.items) == limits.MAX_UNREADABLE and not formats.of_items(self.items):
            return _unknown(self.items[0])
        for amount, limit, unit in (
            (len(self.items), limits.MAX_RUN_RECORDS, "records"),
            (self.characters, limits.MAX_RUN_CHARACTERS, "characters"),
            (self.marks, limits.MAX_MARKS, "commas and brackets"),
        ):
            if amount > limit:
                return f"this run is over the limit of {limit:,} {unit}."
        return ""


class Runs:
    """Reads the runs of one file. A run that is one JSON value is read whole or not at all."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._events = _Gathered()
        self._listed: _Gathered | None = None  # the items of the open top-level list
        self._list_line = 0
        self._last_line = self._on_that_line = 0
        self._in_journal = False

    def read(self, records: Iterable[Record | Broken | Bracket]) -> _Outcomes:
        unreadable, anything = 0, False
        for outcome in self._outcomes(records):
            anything = True
            yield outcome
            unreadable = unreadable + 1 if isinstance(outcome, Unreadable) else 0
            if unreadable >= limits.MAX_UNREADABLE:
                cause = f"after {unreadable:,} unreadable records, the rest is left out."
                yield Unreadable(self._file, outcome.line, cause)
                return
        if not anything:
            yield Unreadable(self._file, 0, "holds no records.")

    @property
    def _gathered(self) -> _Gathered:
        return self._listed or self._events

    def _outcomes(self, records: Iterable[Record | Broken | Bracket]) -> _Outcomes:
        previous = None
        for record in records:
            match record:
                case Bracket(line, opens):
                    if isinstance(previous, Bracket) and previous.opens:
                        yield self._broken(previous.line, "this list is empty.")
                    yield from self._flush_list()
                    self._listed, self._list_line = _Gathered() if opens else None, line
                case Broken(line, cause):
                    yield self._broken(line, cause)
                case Record():
                    yield from self._take(record)
            if cause := self._gathered.refusal():
                line = self._gathered.items[0].line
                yield Unreadable(self._file, line, f"{cause} The rest is left out.")
                return
            previous = record
        yield from self._flush_events()

    def _broken(self, line: int, cause: str) -> Unreadable:
        self._events.broken.append(line)
        if self._listed:
            self._listed.broken.append(line)
        return Unreadable(self._file, line, cause)

    def _take(self, record: Record) -> _Outcomes:
        """Read a record that holds a whole run, or else add it to the run being collected."""
        wrapper = Fields(record.value if isinstance(record.value, dict) else {}, line=record.line)
        # A journal's first line has `messages`, and would pass for a transcript.
        opens = MARK in wrapper
        is_step = all(key in wrapper for key in ("step", "event", "facts", "outcome"))
        reported, self._in_journal = self._in_journal and not opens, opens or is_step
        if self._in_journal:
            if not reported:
                yield self._broken(record.line, _MISPLACED if opens else _HEADLESS)
            return
        try:
            run = _unwrap(record.value, wrapper)
        except ShapeError as error:
            yield self._broken(record.line, str(error))
            return
        if run:
            yield from self._flush_list()
            yield from self._flush_events()
            yield from self._whole(*run, wrapper)
            return
        if not self._listed and (session := formats.session_opened_by(wrapper)):
            if self._events.session not in (None, session):
                yield from self._flush_events()
            self._events.session = session
        self._gathered.items.append(wrapper)
        self._gathered.characters += record.characters
        self._gathered.marks += record.marks

    def _flush_list(self) -> _Outcomes:
        """Read the messages collected from a top-level list as one run, unless one was broken."""
        if not (listed := self._listed):
            return
        self._listed = _Gathered()
        if not (format := formats.of_items(listed.items)):
            yield from self._refuse(listed.items)
        elif not listed.broken:
            yield from self._flush_events()
            yield from self._whole(format, listed.items, Fields({}, line=self._list_line))

    def _flush_events(self) -> _Outcomes:
        """Read the collected events as one run, leaving out those that are faulty."""
        events, self._events = self._events, _Gathered()
        if not (format := formats.of_items(events.items)):
            yield from self._refuse(events.items)
            return
        for reader in format.runs(events.items, Fields({})):
            for line, cause in reader.faults:
                yield Unreadable(self._file, line, f"read as {format.name}, {cause}")
            lost = sorted(events.broken + [line for line, _ in reader.faults])
            if not reader.items:  # its faults may be in any of the runs
                events.broken = lost
            elif len(reader.faults) < len(reader.items):
                if lost:
                    reader.note("unreadable records", len(lost))
                    what = f"{counted(len(lost), 'unreadable record')} may have held tool calls"
                    reader.doubts.append((lost[0], what))
                yield self._finish(reader, reader.items[0].line, None)

    def _refuse(self, items: list[Fields]) -> _Outcomes:
        return (Unreadable(self._file, item.line, _unknown(item)) for item in items)

    def _whole(
        self, format: formats.Format | None, items: list[Fields], wrapper: Fields
    ) -> _Outcomes:
        if not (items and format):
            cause = _unknown(items[0]) if items else "this run has no messages."
            yield Unreadable(self._file, wrapper.line, cause)
            return
        for reader in format.runs(items, wrapper):
            if reader.faults:
                line, cause = reader.faults[0]
                yield Unreadable(self._file, line, f"read as {format.name}, {cause}")
                if not reader.items:  # the fault may be in any of the runs
                    return
            else:
                yield self._finish(reader, wrapper.line, _success(wrapper))

    def _finish(self, reader: Reader, line: int, success: bool | None) -> Transcript:
        self._on_that_line = self._on_that_line + 1 if line == self._last_line else 1
        self._last_line = line
        ordinal = f"#{self._on_that_line}" if self._on_that_line > 1 else ""
        reader.id = reader.id or f"{self._file}:{line}{ordinal}"
        return with_losses(reader.finish(self._file, line, reader.name, success), reader)


def _unwrap(value: object, wrapper: Fields) -> tuple[formats.Format | None, list[Fields]] | None:
    if isinstance(value, dict):
        return formats.unwrap(wrapper)
    if not isinstance(value, list):
        raise mismatch("a record", "an object or a list", value)
    items = objects_of(value, "", wrapper.line)
    return formats.of_items(items), items


def _success(wrapper: Fields) -> bool | None:
    for key in ("success", "resolved", "reward"):
        if (label := wrapper.peek(key)) in (0, 1):
            return bool(label)
    return None


def _unknown(item: Fields) -> str:
    keys = preview(", ".join(map(ascii, list(item.data)[:8]))) or "none"
    return f"unknown format: no reader knows {item.path or 'a record'} with these keys: {keys}."
