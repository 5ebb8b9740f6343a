"""Reads a conversation's messages and journals from its parts."""

import contextlib
from collections.abc import Iterator
from itertools import groupby

import msgspec
from attrs import evolve

from fsm_agent.conversation.messages import HARNESS, Message
from fsm_agent.errors import JournalError, StoreError
from fsm_agent.runtime.journal.file import restore
from fsm_agent.runtime.journal.format import Decoder
from fsm_agent.runtime.state import RunState
from fsm_agent.stores import packing, tables
from fsm_agent.stores.database import Execute
from fsm_agent.stores.packing import Carry, Head
from fsm_agent.stores.tables import PAUSED, RUNNING, Row


@contextlib.contextmanager
def checked(place: str) -> Iterator[None]:
    """Turn what cannot be read into an error that names the conversation."""
    try:
        yield
    except JournalError:
        raise
    except packing.DAMAGE as error:
        cause = "a part is missing" if isinstance(error, LookupError) else str(error).rstrip(".")
        raise StoreError(f"{place}: the conversation is damaged: {cause}.") from None


def is_open(row: Row) -> bool:
    """Whether the last run has not ended."""
    return row.status in (RUNNING, PAUSED)


def carry_of(row: Row) -> Carry:
    return msgspec.json.decode(row.carry, type=Carry) if row.carry else Carry()


def history(sql: Execute, key: bytes, base: int, last: int) -> bytes:
    """What the model sees of the runs up to `last`. Of one that is open, that is its prompt."""
    context = [tables.parts(sql, key, "context", base, base)[0]] if base else []
    later = tables.parts(sql, key, "messages", base + 1, last) if base < last else []
    return packing.joined(*(each.data for each in context + later))


def journal(sql: Execute, key: bytes, run: int, ledger: str, *, edit: bool) -> tuple[bytes, str]:
    """A run's journal and its ledger. With `edit`, the `ledger` given is that of the run before."""
    parts = tables.parts(sql, key, "journal", run, run)
    head = msgspec.json.decode(parts[0].data, type=Head)
    ledger = packing.edited(ledger, head.ledger) if edit else ledger
    prompt = tables.parts(sql, key, "messages", run, run)[0].data
    messages = packing.joined(history(sql, key, head.base, run - 1), prompt)
    first = packing.first_line(head, tables.texts(sql, key, head.texts), messages, ledger)
    return first + b"".join(each.data for each in parts[1:]), ledger


def last_journal(sql: Execute, key: bytes, row: Row) -> bytes:
    return journal(sql, key, row.runs, carry_of(row).ledger, edit=False)[0]


def restored(data: bytes, place: str, number: int) -> RunState:
    decoder = Decoder(data.splitlines(keepends=True), f"{place}, run {number}")
    run = restore(decoder)
    if decoder.torn is not None:  # a transaction is never half written
        raise decoder.damage(decoder.torn, "it is cut short")
    return run


def record(sql: Execute, key: bytes, last: int) -> dict[int, bytes]:
    """The messages of each run up to `last`, with nothing compacted."""
    runs = groupby(tables.parts(sql, key, "messages", 1, last), lambda part: part.run)
    return {run: packing.joined(*(each.data for each in parts)) for run, parts in runs}


def as_seen(runs: dict[int, bytes], carry: Carry) -> list[Message]:
    """These runs' messages, each followed by what its rules had seen, for `rules.history`."""
    blank = Message("user", name=HARNESS)
    ledgers = {each.run: [evolve(blank, ledger=each.ledger)] for each in carry.seen}
    return [x for run, data in runs.items() for x in packing.read(data) + ledgers.get(run, [])]
