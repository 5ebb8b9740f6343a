"""Starts and resumes runs in a conversation: takes the hold, and reads what they go on from."""

import contextlib
import functools
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from attrs import evolve

from fsm_agent.conversation.history import Prompt
from fsm_agent.conversation.messages import Message
from fsm_agent.core import checks
from fsm_agent.core.budgets import Limits
from fsm_agent.core.control import StopReason
from fsm_agent.core.machine import Machine
from fsm_agent.core.settings import Settings
from fsm_agent.errors import InputError, StoreError
from fsm_agent.result import Result
from fsm_agent.rules.ledger import Ledger
from fsm_agent.runtime.builder import RunBuilder, check_options
from fsm_agent.runtime.entries import Opening
from fsm_agent.runtime.journal.resume import Approvals, Denials, Paused, Resumption
from fsm_agent.runtime.listeners import Listeners
from fsm_agent.runtime.loop import close
from fsm_agent.runtime.mailbox import Mailbox
from fsm_agent.runtime.options import ResumeOptions, RunOptions
from fsm_agent.runtime.resources import Approver, Resources
from fsm_agent.runtime.run import Run
from fsm_agent.runtime.session import Session
from fsm_agent.runtime.state import RunState
from fsm_agent.stores import packing, reading, tables
from fsm_agent.stores.database import Execute
from fsm_agent.stores.hold import Hold, labels_of
from fsm_agent.stores.packing import Carry
from fsm_agent.stores.store import Conversation

Loaded = tuple[RunState, Resources, Resumption | None]


class Past(NamedTuple):
    """What is read of a conversation before a run."""

    last: bytes  # the last run's journal, if that is needed
    history: bytes = b""
    record: dict[int, bytes] | None = None  # if the rules must count from the messages


def conversation_of(source: object) -> Conversation | None:
    """The conversation that `resume` was given, or that a paused result belongs to."""
    if isinstance(source, Result) and isinstance(source._paused, Paused):
        return source._paused.options.get("conversation")
    return source if isinstance(source, Conversation) else None


def start(
    builder: RunBuilder, prompt: Prompt | None, given: RunOptions, *, backlog: bool, key: str = ""
) -> Run[Any]:
    """A prompt with the `key` of an earlier one was sent twice, and counts as none."""
    check_options(given, RunOptions)
    if not isinstance(chat := given.get("conversation"), Conversation):
        raise InputError(f"conversation takes store.conversation(id), not {chat!r:.60}.")
    if given.get("journal") is not None:
        raise InputError("A conversation keeps its own journals, so it takes no journal=.")
    options, digest = given.copy(), key and tables.key_of(key).hex()

    async def load(hold: Hold) -> Loaded:
        def new_prompt() -> Prompt | None:
            return None if hold.carry.has_had(digest) else prompt

        past = await hold.take(lambda sql: _read(sql, chat, hold, builder, new_prompt() is None))
        new = new_prompt()
        if hold.runs and options.get("history"):
            raise InputError(f"{chat._place}: history= can only begin an empty conversation.")
        last = reading.restored(past.last, chat._place, hold.runs) if past.last else None
        if last is None or new is not None:
            if new is not None:
                hold.carry.note_prompt(digest)
            return _begin(builder, chat, hold, past, last, new, options)
        if options.get("system") is not None and not (last.ended or key):
            raise InputError(f"{chat._place}: its last run is to go on, and keeps its system=.")
        return _go_on(builder, hold, last, (), (), options, options.get("limits"))

    return _launch(builder, chat, load, options, backlog=backlog)


async def earlier_use(chat: Conversation, key: str) -> Literal["", "last", "older"]:
    """Which prompt of the conversation had this key, if any."""

    def job(sql: Execute) -> Carry:
        with reading.checked(chat._place):
            return reading.carry_of(tables.row(sql, chat._key) or tables.Row())

    carry, digest = await chat._database.run(job), tables.key_of(key).hex()
    return "last" if digest == carry.key else "older" if carry.has_had(digest) else ""


def resume(
    builder: RunBuilder,
    chat: Conversation,
    source: object,
    approve: Approvals | Approver,
    deny: Denials,
    given: ResumeOptions,
) -> Run[Any]:
    check_options(given, ResumeOptions)
    paused: Paused | None = source._paused if isinstance(source, Result) else None
    options = paused.passed_on() if paused else RunOptions()
    options.update({k: v for k, v in given.items() if v is not None})  # type: ignore[typeddict-item]
    options["conversation"] = chat
    approve, deny = approve if callable(approve) else _kept(approve), _kept(deny)

    async def load(hold: Hold) -> Loaded:
        data = await hold.take(
            lambda sql: reading.last_journal(sql, chat._key, hold.row) if hold.runs else b""
        )
        if not data:
            raise InputError(f"{chat._place}: it is empty, so there is nothing to resume.")
        run = reading.restored(data, chat._place, hold.runs)
        if paused is not None and (
            paused.run.opening.id != run.opening.id
            or (not run.ended and paused.run.record.path != run.record.path)
        ):
            raise InputError(f"{chat._place}: it has moved on since. Resume the conversation.")
        for name in (*(() if callable(approve) else approve), *deny):
            if name in hold.carry.asked and not run.record.call_ids.get(name):
                raise InputError(
                    f"{chat._place}: the call {name!r} is of an earlier run, and awaits no "
                    "decision any more."
                )
        return _go_on(builder, hold, run, approve, deny, options)

    return _launch(builder, chat, load, options, backlog=True)


def _kept(ids: Any) -> Any:
    """The ids in a form that can be read twice, and later."""
    return dict(ids) if isinstance(ids, Mapping) else checks.several(ids)


def _launch(
    builder: RunBuilder,
    chat: Conversation,
    load: Callable[[Hold], Awaitable[Loaded]],
    options: RunOptions,
    *,
    backlog: bool,
) -> Run[Any]:
    listeners, mailbox = Listeners(backlog=backlog), Mailbox()

    async def session() -> Session:
        hold = Hold(chat)
        try:
            run, resources, resumed = await load(hold)
            resources.confirm, resources.asked_before = hold.sync, frozenset(hold.carry.asked)
            return Session(run, resources, listeners, hold, resumed, options, mailbox)
        except Exception:
            hold.discard()
            with contextlib.suppress(StoreError):
                await hold.finish()
            raise

    return Run(_stand_in(builder.machine), session, mailbox, listeners, options.get("signal"))


@functools.lru_cache(maxsize=8)
def _stand_in(machine: Machine) -> RunState:
    """A run that has not begun, and is never stepped."""
    return RunState(Opening(machine=machine, settings=Settings(), messages=()))


def _read(sql: Execute, chat: Conversation, hold: Hold, builder: RunBuilder, goes_on: bool) -> Past:
    row, key, carry = hold.row, chat._key, hold.carry
    is_open = reading.is_open(row)
    if goes_on and (is_open or row.status == StopReason.COMPLETED):
        return Past(reading.last_journal(sql, key, row))
    needed = {x for book in builder.settings.rulebooks for x in labels_of(Ledger(book))}
    latest = {x for each in carry.seen if each.run == row.runs for x in each.labels}
    return Past(
        reading.last_journal(sql, key, row) if is_open else b"",
        reading.history(sql, key, carry.base, row.runs),
        None if needed <= latest else reading.record(sql, key, row.runs),
    )


def _go_on(
    builder: RunBuilder,
    hold: Hold,
    run: RunState,
    approve: Approvals | Approver,
    deny: Denials,
    options: RunOptions,
    within: Limits | None = None,
) -> Loaded:
    resources, resumed = builder.prepare_resume(run, approve, deny, options, within=within)
    if not run.ended:
        hold.follow(run, resources.secrets)
    return run, resources, resumed


def _begin(
    builder: RunBuilder,
    chat: Conversation,
    hold: Hold,
    past: Past,
    last: RunState | None,
    prompt: Prompt | None,
    options: RunOptions,
) -> Loaded:
    """A new run. The open one before it is closed in the same write as its opening."""
    history, record = past.history, past.record or {hold.runs: b""}
    if last is not None:
        hold.follow(last)
        close(last, hold, chat._place)
        for part in hold.gather():
            if part.kind == "messages":
                history = packing.joined(history, part.data)
                record[part.run] = packing.joined(record[part.run], part.data)
            elif part.kind == "context":
                history = part.data
        waiting = [message for queue in last.record.queues.values() for message in queue]
        parts: Sequence[Any] = prompt if isinstance(prompt, list | tuple) else [prompt]
        prompt = [*waiting, *parts]
    with reading.checked(chat._place):
        earlier: list[Message] = packing.read(history)
        seen = reading.as_seen(record, hold.carry) if hold.runs else None
    if hold.runs:
        opening = builder.opening(prompt, options | {"history": earlier}, seen)
    else:
        opening = builder.opening(prompt, options)
    if any(each.ledger for each in opening.messages):  # it is in the opening's own ledger now
        opening = evolve(opening, messages=tuple(evolve(x, ledger=None) for x in opening.messages))
    run, resources = builder.prepare(opening, options)
    hold.begin(run, resources.secrets, history, len(earlier))
    return run, resources, None
