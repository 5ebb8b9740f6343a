"""Carries what the rules have seen from one run of a conversation to the next.

A run leaves its ledgers on its last messages. Calls that no such message covers, as in a history
from elsewhere or after a rule was edited, are counted from the messages themselves.
"""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from attrs import evolve

from fsm_agent.conversation import wording
from fsm_agent.conversation.messages import Message, ToolCall
from fsm_agent.core.phases import FINISHED
from fsm_agent.core.rulebook import Rulebook
from fsm_agent.errors import InputError
from fsm_agent.rules import engine
from fsm_agent.rules.facts import Facts
from fsm_agent.rules.ledger import Ledger, Saved, read_saved

Arguments = Callable[[ToolCall], dict[str, Any] | None]


def carried(book: Rulebook, messages: Sequence[Message], arguments: Arguments, task: int) -> Saved:
    """The ledger and the phase after these messages, in which each result follows its call.

    The current run begins at `task`.
    """
    ledger, phase, said, calls = Ledger(book), 0, "", {}
    stored, start = {}, 0
    for at in (at for at in reversed(range(len(messages))) if messages[at].ledger):
        stored[at] = _read(at, messages[at].ledger)
        if _covers(stored[at], ledger):
            start = at
            break
    for at, message in enumerate(messages):
        if at == task:
            ledger.begin_run()
        if message.from_person:
            said = message.content
        if message.role == "assistant":
            calls = {call.id: call for call in message.tool_calls} if at >= start else {}
        call = calls.get(message.tool_call_id) if message.role == "tool" else None
        if call is not None and not message.content.startswith(wording.NOT_RUN):
            names = {"said": said, "phase": book.phase_names[phase] if book.phases else None}
            if (args := arguments(call)) is not None:
                names["args"] = args  # type: ignore[assignment]
            facts = Facts(book, ledger.memories, call.name, **names)
            ok = not (message.is_error or message.content.startswith("Error:"))
            if not message.content.startswith(wording.OUTCOME_UNKNOWN):
                facts.finished(message.content)
            phase = follow(ledger, facts, phase, ok and not engine.has_failed(facts))
        if at in stored:
            phase = _restore(at, stored[at], ledger, phase)
            calls = {} if _covers(stored[at], ledger) else calls
    if task >= len(messages):
        ledger.begin_run()
    return saved([ledger], phase)


def follow(ledger: Ledger, facts: Facts, phase: int, ok: bool) -> int:
    """Count a call that has run, and give the phase after it."""
    outcome = engine.count([ledger], [facts], phase, ok)
    ledger.apply(outcome.marks[0])
    return phase if outcome.move is None else 0 if outcome.move == FINISHED else outcome.move


def saved(ledgers: Sequence[Ledger], phase: int, unseen: bool = False) -> Saved:
    names = ledgers[0].book.phase_names
    found = Saved(names[phase] if names else None, {}, {}, unseen)
    for ledger in ledgers:
        ledger.save_to(found)
    return found


def thinned(book: Rulebook, messages: Sequence[Message]) -> list[Message]:
    """The messages without the ledgers that no later run will need, even from a shorter history.

    The latest stays, and each that has another agent's rules, or calls that no message shows.
    """
    found, known, is_latest = list(messages), Ledger(book).labels(), True
    for at in (at for at in reversed(range(len(found))) if found[at].ledger):
        data = found[at].ledger or {}
        labels = {key for part in data.values() if isinstance(part, dict) for key in part}
        if (phase := str(data.get("phase") or "")) and phase not in book.phases:
            labels.add(phase)
        is_copy = not is_latest and at + 1 < len(found) and found[at + 1].role == "assistant"
        if not (is_latest or labels - known or (data.get("unseen") and not is_copy)):
            found[at] = evolve(found[at], ledger=None)
        known, is_latest = known | labels, False
    return found


def with_ledger(messages: Sequence[Message], state: Saved, start: int) -> list[Message]:
    """The last message carries it, and the last result from `start` on, in case that is kept."""
    found, data = list(messages), msgspec.json.decode(msgspec.json.encode(state))
    results = [at for at, each in enumerate(found) if each.role == "tool" and at >= start]
    for at in {len(found) - 1, *results[-1:]} if data else ():
        found[at] = evolve(found[at], ledger=data)
    return found


def _covers(state: Saved, ledger: Ledger) -> bool:
    phases = ledger.book.phases
    return ledger.is_covered_by(state) and (not phases or state.phase in phases)


def _read(at: int, data: Any) -> Saved:
    try:
        return read_saved(data)
    except msgspec.ValidationError as error:
        raise _damaged(at, error) from None


def _restore(at: int, state: Saved, ledger: Ledger, phase: int) -> int:
    try:
        ledger.restore(state)
    except ValueError as error:
        raise _damaged(at, error) from None
    known = state.phase is not None and state.phase in ledger.book.phases
    return ledger.book.place_of(state.phase or "") if known else phase


def _damaged(at: int, error: Exception) -> InputError:
    return InputError(f"history, message {at + 1}: what the rules have seen is damaged: {error}.")
