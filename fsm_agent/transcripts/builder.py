"""Builds a `Transcript` from the messages that a reader reports, pairing results with calls."""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Hashable

from attrs import Factory, define

from fsm_agent.conversation.messages import HARNESS, Message, Role, ToolCall, Usage
from fsm_agent.support.text import encodable
from fsm_agent.transcripts.fields import Fields
from fsm_agent.transcripts.transcript import Transcript, unrecorded

MAX_NOTES = 40  # kinds of note, which bounds the size of a report

_Timed = tuple[Message, float | None]
_Key = tuple[str | None, str | None]  # None stands for any


@define
class _Call:
    call: ToolCall
    turn: int
    result: _Timed | None = None


@define
class _Reply:
    key: Hashable
    time: float | None
    texts: list[str] = Factory(list)
    slots: list[_Call] = Factory(list)
    usage: Usage | None = None


class Builder:
    def __init__(self) -> None:
        self.id = ""
        self.now: float | None = None  # the time of the item being read
        self.inputs = 0  # messages and results so far; a format may end a reply at each
        self.item = Fields({})  # the one being read
        self.dollars = 0.0  # of the whole run, where a log has that
        self.made: list[tuple[str, ToolCall, int]] = []  # each with its recorded id and its item
        self.strays: list[int] = []  # the line of each result that has no call
        self.guesses: list[int] = []  # that of each which names no call, and could answer several
        self.faults: list[tuple[int, str]] = []  # each a line and a cause
        self._entries: list[_Timed | _Reply] = []
        self._replies: list[_Reply] = []
        # By recorded id and name, a heap of calls: the latest reply's first, in the order written.
        self._open: dict[_Key, list[tuple[int, int, _Call]]] = defaultdict(list)
        self._latest: deque[_Call] = deque()
        self._ids: set[str] = set()
        self._notes: Counter[str] = Counter()
        self._compactions: list[int] = []

    @property
    def turns(self) -> int:
        return len(self._replies)

    @property
    def awaited(self) -> int:
        """How many calls of the latest reply remain, from its first unanswered one."""
        while self._latest and self._latest[0].result:
            self._latest.popleft()
        return len(self._latest)

    @property
    def turn_key(self) -> Hashable:
        """A key that makes one reply of all that the model writes until its next input."""
        return "after", self.inputs

    def system(self, text: str) -> None:
        self._say("system", text)

    def person(self, text: str) -> None:
        self._say("user", text)

    def harness(self, text: str) -> None:
        self._say("user", text, HARNESS)

    def user(self, text: str, name: str) -> None:
        """Add a user message, which is a person's unless its name is `harness`."""
        (self.harness if name == HARNESS else self.person)(text)

    def reply(
        self, text: str, usage: Usage | None = None, key: Hashable = None, *, delta: bool = False
    ) -> None:
        """Begin a reply, or go on with the latest one if it has the same `key`.

        A `delta` goes on in the middle of a line.
        """
        if not (key and self._replies and self._replies[-1].key == key):
            self._replies.append(_Reply(key, None))
            self._entries.append(self._replies[-1])
            self._latest = deque()
        reply = self._replies[-1]
        reply.usage, reply.time = usage or reply.usage, self.now or reply.time
        if text:
            reply.texts.append(("\n" if reply.texts and not delta else "") + encodable(text))

    def charge(self, usage: Usage | None) -> None:
        """Give the latest reply a usage that is recorded apart from it, unless it has one."""
        if self._replies:
            self._replies[-1].usage = self._replies[-1].usage or usage

    def call(self, recorded_id: str, name: str, arguments: str) -> None:
        """Add a call to the latest reply."""
        unique = encodable(recorded_id) or f"call_{len(self._ids) + 1}"
        while unique in self._ids:
            unique += f"_{len(self._ids) + 1}"
        self._ids.add(unique)
        slot = _Call(ToolCall(unique, encodable(name), encodable(arguments) or "{}"), self.turns)
        self._replies[-1].slots.append(slot)
        self._latest.append(slot)
        self.made.append((recorded_id, slot.call, id(self.item.data)))
        for key in ((recorded_id, name), (recorded_id, None), (None, name)):
            heapq.heappush(self._open[key], (-self.turns, len(self._ids), slot))

    def result(
        self, recorded_id: str, text: str, *, is_error: bool = False, name: str = ""
    ) -> None:
        """Answer the nearest open call with this id and tool name, or else the next in order."""
        self.inputs += 1
        if not (slot := self._answered_by(recorded_id, name)):
            self.note("results without a call, left out")
            self.strays.append(self.item.line)
            return
        call, text = slot.call, encodable(text)
        message = Message("tool", text, tool_call_id=call.id, name=call.name, is_error=is_error)
        slot.result = message, self.now

    def shared_result(self, text: str, *, is_error: bool = False) -> None:
        """Answer every open call of the latest reply with one text."""
        if self.awaited > 1:
            self.note("results that cover several calls, given to each")
        self.result("", text, is_error=is_error)
        while self.awaited:
            self.result("", text, is_error=is_error)

    def compacted(self) -> None:
        self._compactions.append(self.turns)
        self.note("compactions, after which the model saw less than is shown")

    def note(self, what: str, count: int = 1) -> None:
        known = what in self._notes or len(self._notes) < MAX_NOTES
        self._notes[encodable(what) if known else "other things left out"] += count

    def finish(self, file: str, line: int, format: str, success: bool | None) -> Transcript:
        timed: list[_Timed] = []
        for entry in self._entries:
            timed += self._turn(entry) if isinstance(entry, _Reply) else [entry]
        return Transcript(
            file,
            line,
            encodable(self.id),
            format,
            messages=tuple(message for message, _ in timed),
            usage=tuple(reply.usage for reply in self._replies),
            success=success,
            notes=tuple(f"{what}: {count:,}" for what, count in self._notes.items() if count),
            times=tuple(time for _, time in timed),
            compactions=tuple(dict.fromkeys(at for at in self._compactions if at < self.turns)),
            dollars=self.dollars or sum(each.usage.dollars for each in self._replies if each.usage),
        )

    def _say(self, role: Role, text: str, name: str = "") -> None:
        self.inputs += 1
        self._entries.append((Message(role, encodable(text), name=name), self.now))
        if self._replies and role == "user" and not name:
            self._replies[-1].key = None  # no reply goes on across a person's message

    def _answered_by(self, recorded_id: str, name: str) -> _Call | None:
        known = name if name and (None, name) in self._open else None
        if recorded_id:
            if slot := self._nearest(recorded_id, known) or self._nearest(recorded_id, None):
                return slot
            slot = self._nearest("", known)
            return slot if slot and slot.turn == self.turns else None
        if known:
            return self._nearest(None, known)
        if name and self.awaited > 1:
            self.guesses.append(self.item.line)
        return self._latest[0] if self.awaited else None

    def _nearest(self, recorded_id: str | None, name: str | None) -> _Call | None:
        while calls := self._open.get((recorded_id, name)):
            if not (slot := heapq.heappop(calls)[-1]).result:
                return slot
        return None

    def _turn(self, reply: _Reply) -> list[_Timed]:
        calls = tuple(slot.call for slot in reply.slots)
        if missing := sum(not slot.result for slot in reply.slots):
            self.note("calls without a recorded result", missing)
        return [
            (Message("assistant", "".join(reply.texts), tool_calls=calls), reply.time),
            *(slot.result or (unrecorded(slot.call), None) for slot in reply.slots),
        ]
