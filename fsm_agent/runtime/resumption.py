"""Picking up a run that paused or crashed."""

from collections.abc import Iterable, Mapping
from typing import Any

from fsm_agent.errors import InputError, JournalError
from fsm_agent.result import Result
from fsm_agent.runtime.journal import Journal
from fsm_agent.runtime.launch import Launch
from fsm_agent.runtime.state import RunState
from fsm_agent.support.files import StrPath
from fsm_agent.tools import BUILTIN_NAMES

Denials = Iterable[str] | Mapping[str, str]  # call ids, or the reason for each


def pick_up(source: StrPath | Result[Any]) -> tuple[Journal | None, RunState]:
    if not isinstance(source, Result):
        return Journal.reopen(source)
    journal, run = Journal.reopen(source.journal) if source.journal else (None, _run_of(source))
    if not run.ended and run.record.path != source.path:
        if journal is not None:
            journal.close()
        raise InputError("This run has moved on since. Resume its latest result, or its journal.")
    return journal, run


def _run_of(paused: Result[Any]) -> RunState:
    """The run itself, not a copy: a second resume must find that its calls have run."""
    run = paused._paused
    if not isinstance(run, RunState):
        raise InputError(
            f"This run ended as {paused.stop_reason}, so there is nothing to resume. "
            "To go on with its conversation, pass history=result.messages to run."
        )
    if run.in_use:
        raise JournalError("This run is already being resumed.")
    return run


def check_folder(run: RunState, now: Launch) -> None:
    """The built-in tools would take the run's paths from another root."""
    then = run.opening.launch
    called = {call.name for message in run.record.messages for call in message.tool_calls}
    moved = then.folder and now.folder and then.folder != now.folder
    if moved and not run.ended and not called.isdisjoint(BUILTIN_NAMES):
        raise InputError(f"This run worked in {then.folder}. Make the agent there to resume it.")


def decisions_on(run: RunState, approve: Iterable[str], deny: Denials) -> dict[int, bool | str]:
    """The decisions by slot. One about a call that is already past is let be."""
    approved = [approve] if isinstance(approve, str) else list(approve)
    denied = [deny] if isinstance(deny, str) else deny
    given: dict[str, bool | str] = (
        dict(denied) if isinstance(denied, Mapping) else dict.fromkeys(denied, False)
    )
    for call_id in approved:
        if call_id in given and given[call_id] is not True:
            raise InputError(f"The call {call_id!r} is both approved and denied.")
    given = {call_id: str(reason) if reason else False for call_id, reason in given.items()}
    given |= dict.fromkeys(approved, True)
    pending = {call.id: slot for slot, call in run.pending().items()}
    known = {call.id for message in run.record.messages for call in message.tool_calls}
    for call_id in given.keys() - known:
        waiting = (
            f"These await approval: {', '.join(pending)}." if pending else "None awaits approval."
        )
        raise InputError(f"The run has no call {call_id!r}. {waiting}")
    return {pending[call_id]: each for call_id, each in given.items() if call_id in pending}
