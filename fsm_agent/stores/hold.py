"""`Hold`: one run's right to write a conversation, and the log that its steps go to."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import TypeVar

import msgspec

from fsm_agent.conversation.history import paired
from fsm_agent.core import events
from fsm_agent.core.control import StopReason
from fsm_agent.core.machine import Step
from fsm_agent.errors import StoreError
from fsm_agent.rules.ledger import Ledger
from fsm_agent.runtime.entries import Entry
from fsm_agent.runtime.journal.format import Encoder
from fsm_agent.runtime.state import RunState
from fsm_agent.stores import packing, reading, tables
from fsm_agent.stores.database import Execute, random_number
from fsm_agent.stores.packing import Carry, Seen
from fsm_agent.stores.store import Conversation
from fsm_agent.stores.tables import PAUSED, RUNNING, Part, Row, Text, Write

T = TypeVar("T")

SAVE_SECONDS = 0.25  # the longest that a step waits for a write to begin

_encode = msgspec.json.Encoder().encode


class Hold:
    """Steps are buffered. Each write saves them all, and fails if another run has taken over."""

    path = None

    def __init__(self, chat: Conversation) -> None:
        self._chat, self._database, self._key = chat, chat._database, chat._key
        self._holder, self._epoch = self._database.token, random_number()
        self._loop = asyncio.get_running_loop()
        self.row, self.carry, self.runs = Row(), Carry(), 0  # the row is as it was last saved
        self._run: RunState | None = None  # until its ending is among the parts
        self._encoder: Encoder
        self._lines: list[bytes] = []
        self._parts: list[Part] = []  # from here on, what has yet to be saved
        self._texts: list[Text] = []
        self._columns: dict[str, object] = {}
        self._steps = self._steps_sent = 0
        self._writing: asyncio.Future[bool] | None = None
        self._timer: asyncio.Handle | None = None
        self._may_hold = self._has_failed = self._is_lost = False

    async def take(self, then: Callable[[Execute], T]) -> T:
        """Take the hold or raise `BusyError`, and read what the run needs."""

        def job(sql: Execute) -> T:
            self._database.pay(sql, self._key)
            self._may_hold = True
            row = tables.take(self._database, sql, self._key, self._chat.id, self._epoch)
            if row is None:
                self._may_hold = False
                raise self._chat._busy()
            with reading.checked(self._chat._place):
                self.row, self.carry, self.runs = row, reading.carry_of(row), row.runs
                return then(sql)

        taking: Future[T] = self._database.submit(job)
        try:
            return await asyncio.wrap_future(taking)
        except asyncio.CancelledError:  # the job may be under way
            taking.add_done_callback(lambda _: self.close())
            raise
        except StoreError:
            self._has_failed = True
            raise

    def follow(self, run: RunState, secrets: Iterable[str] = ()) -> None:
        """Take the steps of the last run, which is open."""
        self._run, self._encoder = run, Encoder(run.opening, secrets)

    def begin(self, run: RunState, secrets: Iterable[str], history: bytes, known: int) -> None:
        """Add a run. After its system prompt come the `known` messages of `history`."""
        head, prompt, texts, self.carry = packing.pack(
            run.opening, secrets, self._key, history, known, self.carry
        )
        self.runs += 1
        self._parts += [Part("journal", self.runs, 0, head), Part("messages", self.runs, 0, prompt)]
        self._texts += texts
        self._columns |= {"runs": self.runs, "updated": _now()}
        self._stop_timer()
        self.follow(run, secrets)

    def append(self, number: int, entry: Entry, step: Step) -> None:
        if self._is_lost:
            raise self._lost()
        self._lines.append(self._encoder.step(number, entry, step))
        self._steps += 1
        if step.control.begun:  # before that, the run may yet be discarded
            self._save_soon(at_once=isinstance(entry.event, events.ToolDone))

    def gather(self) -> list[Part]:
        """Make parts of the run's buffered steps, and of its ending. Gives all that are unsaved."""
        if (run := self._run) is None:
            return self._parts
        if self._lines:
            first = run.steps - len(self._lines) + 1
            self._parts.append(Part("journal", self.runs, first, b"".join(self._lines)))
            self._lines = []
        status, pending = PAUSED if run.asking else RUNNING, None
        if run.ended:
            status, self._run = str(run.control.stop_reason or StopReason.ERROR), None
            self._end(run)
        elif run.asking:
            calls = [call for _, call in run.questions().values()]
            pending = _encode(self._encoder.blanked(msgspec.to_builtins(calls)))
        now = {"status": status, "pending": pending, "carry": _encode(self.carry)}
        changed = {name: each for name, each in now.items() if each != getattr(self.row, name)}
        self.row = self.row._replace(**changed)  # type: ignore[arg-type]
        self._columns |= changed | ({"updated": _now()} if changed else {})
        return self._parts

    async def sync(self) -> None:
        """Save the steps so far, and confirm the hold. Calls at the same time share one write."""
        wanted = self._steps
        while (writing := self._writing) is not None and self._steps_sent < wanted:
            await asyncio.wait((writing,))
        if not await asyncio.shield(self._writing or self._write()):
            raise self._lost()

    async def finish(self) -> None:
        if self._writing is not None:
            await asyncio.wait((self._writing,))
        if not self._may_hold:
            return
        write = self._last_write()
        try:
            saving = self._database.submit(
                lambda sql: write.make(self._database, sql), patient=not self._has_failed
            )
            saved = await asyncio.wrap_future(saving)
        except BaseException:
            self._database.owe(self._key, write)
            raise
        if not saved:
            raise self._lost()

    def close(self) -> None:
        """Let go in the background, if `finish` was not reached."""
        if self._may_hold:
            self._database.owe(self._key, self._last_write())

    def discard(self) -> None:
        self._run, self._lines, self._parts, self._texts, self._columns = None, [], [], [], {}

    def _end(self, run: RunState) -> None:
        """Store what the next run needs, so that it never reads this one's steps."""
        record, carry = run.record, self.carry
        added = paired(record.messages[len(run.opening.messages) :])
        self._parts.append(Part("messages", self.runs, 1, packing.written(added, self._encoder)))
        if record.view.shortened:
            context = paired(record.view.context())
            data = packing.written(context[packing.system_length(context) :], self._encoder)
            self._parts.append(Part("context", self.runs, 0, data))
            carry.base = self.runs
        carry.asked = carry.asked + [name for name, asked in record.call_ids.items() if asked]
        if record.ledgers.each:
            labels = {x for each in record.ledgers.each for x in labels_of(each)}
            ledger = self._encoder.blanked(msgspec.to_builtins(record.ledgers.saved()))
            older = [each for each in carry.seen if not labels.issuperset(each.labels)]
            carry.seen = [*older, Seen(self.runs, sorted(labels), ledger)]

    def _save_soon(self, *, at_once: bool = False) -> None:
        if at_once or self._timer is None:
            self._stop_timer()
            self._timer = self._loop.call_later(0 if at_once else SAVE_SECONDS, self._save)

    def _stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = None

    def _save(self) -> None:
        """Nobody waits for this write. If it fails, the next one has its steps too."""
        self._timer = None
        if self._writing is not None:
            self._writing.add_done_callback(lambda _: self._save())
        elif self._may_hold and self._lines:
            with contextlib.suppress(StoreError):
                self._write()

    def _next_write(self, *, lets_go: bool) -> Write:
        self._stop_timer()
        parts, texts = tuple(self.gather()), tuple(self._texts)
        self._steps_sent = self._steps
        columns = dict(self._columns)
        return Write(self._key, self._holder, self._epoch, columns, parts, texts, lets_go)

    def _last_write(self) -> Write:
        self._may_hold = False
        return self._next_write(lets_go=True)

    def _write(self) -> asyncio.Future[bool]:
        def done(writing: asyncio.Future[bool]) -> None:
            self._writing = None
            self._has_failed = writing.cancelled() or writing.exception() is not None
            if not self._has_failed:
                self._is_lost = not writing.result()
                self._parts, self._texts, self._columns = [], [], {}

        if not self._may_hold:
            raise self._lost()
        write = self._next_write(lets_go=False)
        saving = self._database.submit(lambda sql: write.make(self._database, sql))
        self._writing = asyncio.wrap_future(saving)
        self._writing.add_done_callback(done)
        return self._writing

    def _lost(self) -> StoreError:
        return StoreError(
            f"{self._chat._place}: this run has lost its hold, and went no further. "
            "Another has taken the conversation over, or it was deleted."
        )


def labels_of(ledger: Ledger) -> set[str]:
    return {str(each) for each in (*ledger.labels(), *ledger.book.phases)}


def _now() -> int:
    return time.time_ns() // 1_000
