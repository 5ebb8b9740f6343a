"""Encodes and decodes a journal: an opening, then a line a step. See docs/reference/journal.md."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
from attrs import asdict, frozen

from fsm_agent.conversation import repeats
from fsm_agent.conversation.chat_format import from_chat, to_chat
from fsm_agent.conversation.messages import Usage
from fsm_agent.conversation.repeats import Finding, Traits
from fsm_agent.core import events
from fsm_agent.core.machine import Step, load_machine, parse_machine
from fsm_agent.core.settings import Settings
from fsm_agent.errors import InputError, JournalError
from fsm_agent.rules.ledger import Ledger, Saved
from fsm_agent.runtime.entries import Child, Entry, Opening, Ruling
from fsm_agent.runtime.launch import Launch
from fsm_agent.support.text import CUT_WORDS, encodable, redact

MARK = "fsm_agent_journal"
VERSION = 1
BLANK = "[key left out of the journal]"

_encode = msgspec.json.Encoder().encode
_UNREADABLE = (ValueError, msgspec.DecodeError, RecursionError)


class Outcome(msgspec.Struct, frozen=True):
    """A step's result as it is stored: rows by their place in the spec, effects by stored name."""

    rows: tuple[int, ...]
    effects: tuple[str, ...]
    state: str


@frozen
class Line:
    """A recorded step. One that is not `intact` fails its checksum: it was changed."""

    number: int  # in the file
    step: int
    entry: Entry
    outcome: Outcome
    intact: bool


class Encoder:
    """Writes the lines of one run."""

    def __init__(self, opening: Opening, secrets: Iterable[str] = ()) -> None:
        self._opening = opening
        self._places = {id(row): at for at, row in enumerate(opening.machine.spec.rows)}
        self._secrets = secrets  # read at each use, because a token can be renewed

    def opening(self) -> bytes:
        return _with_checksum(self.head())

    def head(self) -> dict[str, Any]:
        """The data of the first line."""
        opening = self._opening
        ledger = {} if opening.ledger is None else {"ledger": msgspec.to_builtins(opening.ledger)}
        return {
            MARK: VERSION,
            "id": opening.id,
            "model": self.blanked(opening.model),
            "launch": self.blanked(asdict(opening.launch)),
            "settings": self._settings(opening.settings),
            "traits": dict(opening.traits),
            "detector": opening.detector,
            "instruction": opening.instruction,
            "task": opening.task,
            "messages": self.blanked([to_chat(each) for each in opening.messages]),
            "spec": opening.machine.spec.text,
            **self.blanked(ledger),
        }

    def step(self, number: int, entry: Entry, step: Step) -> bytes:
        return _with_checksum({"step": number, **self.entry(entry), "outcome": self.outcome(step)})

    def entry(self, entry: Entry) -> dict[str, Any]:
        """The part of a line that `read_entry` reads."""
        event = entry.event
        facts = {each.name: getattr(event, each.name) for each in event.__attrs_attrs__}
        line: dict[str, Any] = {"event": event.name, "facts": facts}
        if entry.message is not None:
            line["message"] = self.blanked(to_chat(entry.message))
        if entry.text:
            line["text"] = self.blanked(entry.text)
        if entry.notes:
            line["notes"] = self.blanked({str(slot): note for slot, note in entry.notes.items()})
        if entry.usage is not None:
            line["usage"] = entry.usage
        if entry.finding is not None:
            line["finding"] = entry.finding
        if entry.changes:
            line["changes"] = self.blanked({str(at): each for at, each in entry.changes.items()})
        if entry.guards is not None:
            line["guards"] = self._settings(entry.guards)
        if entry.ruling is not None:
            line["ruling"] = self.blanked(msgspec.to_builtins(entry.ruling))
        if entry.child is not None:  # its lines were blanked before they got their checksums
            pending = self.blanked(msgspec.to_builtins(entry.child.pending))
            line["child"] = {"lines": entry.child.lines, "pending": pending}
        if entry.below:
            line["below"] = self.blanked(entry.below)
        return line

    def outcome(self, step: Step) -> Outcome:
        return Outcome(
            tuple([self._places[id(row)] for row in step.rows]),
            tuple([effect.name for effect in step.effects]),
            step.control.state,
        )

    def _settings(self, settings: Settings) -> dict[str, Any]:
        stored = settings.to_dict()
        return {k: self.blanked(each) if k == "rulebooks" else each for k, each in stored.items()}

    def blanked(self, data: Any) -> Any:
        """JSON data without this run's keys."""
        if not (secrets := tuple(self._secrets)):
            return data
        # Data that holds none of these has nothing to blank, which is quicker to see than to do.
        signs = (_encode(encodable(each))[1:-1] for each in (*secrets, CUT_WORDS))
        return redacted(data, secrets) if any(map(_encode(data).__contains__, signs)) else data


def redacted(data: Any, secrets: tuple[str, ...]) -> Any:
    """JSON data with these keys blanked in its text."""
    if isinstance(data, dict):
        return {redacted(key, secrets): redacted(value, secrets) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [redacted(each, secrets) for each in data]
    return redact(data, secrets, BLANK) if isinstance(data, str) else data


def _with_checksum(line: dict[str, Any]) -> bytes:
    body = _encode(line)
    return b'%s,"crc":%d}\n' % (body[:-1], zlib.crc32(body))


class _Head(msgspec.Struct):
    id: str
    model: str
    launch: Launch
    settings: dict[str, Any]
    traits: dict[str, Traits]
    instruction: str
    task: int
    messages: list[dict[str, Any]]
    spec: str
    ledger: Saved | None = None
    detector: int = 1


class _Place(msgspec.Struct):
    step: int
    outcome: Outcome


class _Body(msgspec.Struct):
    event: str
    facts: dict[str, Any]
    message: dict[str, Any] | None = None
    text: str = ""
    notes: dict[int, str] | None = None
    usage: Usage | None = None
    finding: Finding | None = None
    changes: dict[int, dict[str, Any]] | None = None
    guards: dict[str, Any] | None = None
    ruling: Ruling | None = None
    child: Child | None = None
    below: dict[str, bool | str] | None = None


class Decoder:
    """Reads a journal's lines, lazily. A torn last line is left out, and its number is `torn`."""

    def __init__(self, lines: Iterable[bytes], place: str) -> None:
        self._place = place
        self._lines = ((at, line) for at, line in enumerate(lines, 1) if line.strip())
        self.torn: int | None = None
        number, first = next(self._lines, (1, b""))
        self.opening, self.opening_intact = self._read_opening(number, first)

    def __iter__(self) -> Iterator[Line]:
        for number, raw in self._lines:
            try:
                data = msgspec.json.decode(raw)
            except _UNREADABLE as error:
                if _is_torn(raw) and next(self._lines, None) is None:
                    self.torn = number
                    return
                raise self.damage(number, f"it is not valid JSON ({error})") from None
            try:
                yield _line(number, data)
            except (*_UNREADABLE, LookupError, TypeError) as error:
                raise self.damage(number, f"it is not a step ({error})") from None

    def damage(self, number: int, cause: str) -> JournalError:
        return JournalError(f"{self._place}, line {number}: the journal is damaged: {cause}.")

    def _read_opening(self, number: int, raw: bytes) -> tuple[Opening, bool]:
        if not raw:
            raise JournalError(f"{self._place}: the file is empty, so no run had started.")
        try:
            data = msgspec.json.decode(raw.removeprefix(b"\xef\xbb\xbf"))
            version = data[MARK]
        except (*_UNREADABLE, LookupError, TypeError):
            raise JournalError(
                f"{self._place}, line {number}: this is not the start of an fsm_agent journal, "
                "or it is damaged."
            ) from None
        if version != VERSION:
            raise JournalError(
                f"{self._place}, line {number}: the journal has format version {version!r:.20}, "
                f"and this release reads version {VERSION}. Upgrade fsm_agent to open a newer one."
            )
        try:
            return _opening(msgspec.convert(data, _Head), self._place), _is_intact(data)
        except (*_UNREADABLE, LookupError, TypeError) as error:
            raise self.damage(number, str(error).rstrip(".")) from None


def _opening(head: _Head, place: str) -> Opening:
    if not 1 <= head.detector <= repeats.VERSION:
        raise JournalError(
            f"{place}: the run was scored by version {head.detector} of the loop detector, and "
            f"this release has versions 1 to {repeats.VERSION}. Upgrade fsm_agent to open it."
        )
    settings = Settings.from_dict(head.settings)
    for book in settings.rulebooks:
        Ledger(book).restore(head.ledger or Saved())  # raises if it does not fit
    if head.spec != (machine := load_machine()).spec.text:  # most of the cost of a short journal
        machine = parse_machine(head.spec, f"the spec in {place}")
    return Opening(
        machine=machine,
        settings=settings,
        ledger=head.ledger,
        messages=tuple(map(from_chat, head.messages)),
        task=head.task,
        instruction=head.instruction,
        traits=head.traits,
        detector=head.detector,
        id=head.id,
        model=head.model,
        launch=head.launch,
    )


def _line(number: int, data: Any) -> Line:
    place = msgspec.convert(data, _Place)
    return Line(number, place.step, read_entry(data), place.outcome, _is_intact(data))


def read_entry(data: Any) -> Entry:
    body = msgspec.convert(data, _Body, str_keys=True)
    if body.event not in events.EVENTS:
        raise InputError(f"there is no event {body.event!r:.60}")
    event = msgspec.convert(body.facts, events.EVENTS[body.event])
    message = None if body.message is None else from_chat(body.message)
    calls: Sequence[object] = message.tool_calls if message else ()
    if isinstance(event, events.Received) and len(event.calls) != len(calls):
        raise InputError("its facts and its message differ in the number of calls")
    guards = None if body.guards is None else Settings.from_dict(body.guards)
    payload = (body.usage, body.text, body.notes, body.finding, body.changes, guards, body.ruling)
    return Entry(event, message, *payload, body.child, body.below)


def _is_intact(data: dict[str, Any]) -> bool:
    checksum = data.pop("crc", None)
    return bool(checksum == zlib.crc32(_encode(data)))


def _is_torn(raw: bytes) -> bool:
    """Whether a write broke off. A whole line that was garbled later may have started a tool."""
    return not raw.endswith(b"\n") or b'"crc":' not in raw[-32:]
