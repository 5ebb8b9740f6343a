"""Reopens a paused or crashed run, and works out the decisions and guards that a resume adds."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from attrs import asdict, define, evolve, frozen

from fsm_agent.conversation.arguments import UnparseableError, parse
from fsm_agent.conversation.history import paired
from fsm_agent.conversation.messages import ToolCall
from fsm_agent.core import batch, checks, events
from fsm_agent.core.budgets import Limits
from fsm_agent.core.machine import Machine
from fsm_agent.core.policies import Policy, rejected_by
from fsm_agent.core.settings import Settings
from fsm_agent.errors import ConfigError, InputError, JournalError
from fsm_agent.result import Result
from fsm_agent.rules.conditions import programs
from fsm_agent.rules.history import carried
from fsm_agent.runtime.entries import Entry, Ruling
from fsm_agent.runtime.journal.file import Journal
from fsm_agent.runtime.launch import Launch
from fsm_agent.runtime.options import RunOptions
from fsm_agent.runtime.record import CHANGED
from fsm_agent.runtime.resources import check_tools
from fsm_agent.runtime.state import RunState
from fsm_agent.support.files import StrPath
from fsm_agent.support.patterns import Timer
from fsm_agent.tools import BUILTIN_NAMES, Tool, Toolbox

Approvals = Iterable[str] | Mapping[str, bool]  # call ids, or the decision on each
Denials = Iterable[str] | Mapping[str, str]  # call ids, or the reason for each


@define
class Paused:
    """What a paused result keeps for `resume`: the run itself, and the options that it had."""

    run: RunState
    options: RunOptions

    def passed_on(self) -> RunOptions:
        had: Mapping[str, Any] = self.options
        kept: Any = {k: had[k] for k in ("state", "approve", "model", "resolver") if k in had}
        return kept  # type: ignore[no-any-return]


@frozen
class Resumption:
    """What a resume brings to a run: decisions by pending id, and the guards of its agent."""

    decisions: Mapping[str, bool | str]
    guards: Settings

    def entry(self, run: RunState, toolbox: Toolbox) -> Entry:
        """The `recovered` entry, once every tool is known."""
        flagged = [slot.call.tool for slot in run.control.slots if slot.call.approval]
        guards = evolve(self.guards, need_approval=(*toolbox.need_approval, *flagged))
        check_tools(guards, run, toolbox)
        run.opening.machine.check(guards)
        denied = [call_id for call_id, each in self.decisions.items() if each is not True]
        settings = run.settings.tightened(guards)
        return Entry(
            recovered(run, guards, toolbox.tools, denied),
            changes=dict(_missing_changes(run, toolbox, settings.policies)),
            guards=None if settings == run.settings else guards,
            ruling=added_ledger(run, settings, toolbox),
        )


def added_ledger(run: RunState, settings: Settings, toolbox: Toolbox) -> Ruling | None:
    """What the rules that a resume adds would have seen of the conversation."""
    for book in settings.rulebooks[len(run.settings.rulebooks) :]:
        messages = paired(run.open_messages())
        arguments = partial(arguments_of, toolbox)
        return Ruling(ledger=carried(book, messages, arguments, run.opening.task))
    return None


def arguments_of(toolbox: Toolbox, call: ToolCall) -> dict[str, Any] | None:
    """The arguments that a call of a history ran with, as far as can be told."""
    if not isinstance(prepared := toolbox.prepare(call), str):
        return prepared.written | prepared.changes()
    try:
        return parse(call.arguments)
    except UnparseableError:
        return None


def recovered(
    run: RunState, guards: Settings, tools: Mapping[str, Tool], denied: Collection[str] = ()
) -> events.Recovered:
    """The event for a resume under further guards, with the open calls that those apply to.

    A call that is `denied` and was not waiting for approval is held, so that it can be denied.
    """
    settings, record, timer = run.settings.tightened(guards), run.record, Timer()
    added = settings.policies[len(run.settings.policies) :]
    held, alone, rejected, rejudged = [], [], [], set[int]()
    ruled = any(book.judges for book in settings.rulebooks[len(run.settings.rulebooks) :])
    moves = [each.move for each in record.ledgers.lost(run.control.slots) if each.move is not None]
    for at, slot in enumerate(run.control.slots):
        call, tool = slot.call, tools.get(slot.call.tool)
        if slot.answered or slot.status in ("sharing", "paused") or not call.valid:
            continue
        flagged = call.tool in settings.need_approval and not (call.approval or slot.approved)
        if flagged or (record.pending_id(at) in denied and slot.status != "unapproved"):
            held.append(at)
        if tool and tool.sequential and not call.sequential:
            alone.append(at)
        if ruled or (tool and slot.may_have_run and call.idempotent and not tool.idempotent):
            rejudged.add(at)
        if any(policy.tool == call.tool for policy in added):
            rejudged.add(at)
            written, changes = parse(record.calls[at].arguments), record.changes.get(at, {})
            found = rejected_by(settings.policies, call.tool, written, timer, changes)
            rejected += [] if found is None else [(at, found)]
    return events.Recovered(
        policies=tuple(_state_of(policy, run) for policy in added),
        rejudged=tuple(sorted(rejudged.union(held, alone))),
        held=tuple(held),
        alone=tuple(alone),
        rejected=tuple(rejected),
        ruled=ruled,
        move=moves[-1] if moves else None,
    )


def _missing_changes(
    run: RunState, toolbox: Toolbox, policies: Sequence[Policy]
) -> Iterator[tuple[int, dict[str, Any]]]:
    """The defaults that an older journal lacks. A call that they make forbidden is left out."""
    for at in run.pending().keys() - run.record.changes.keys():
        call = run.record.calls[at]
        if not isinstance(prepared := toolbox.prepare(call), str):
            changes = prepared.changes()
            if rejected_by(policies, call.name, prepared.written, changes=changes) is None:
                yield at, changes


def _state_of(policy: Policy, run: RunState) -> int:
    """The state that a new policy would have, given the calls that have run."""
    state = 0
    for slots, at, ok in run.record.ran:
        others = batch.other_calls(slots, at, run.settings.parallel_tool_calls)
        state = policy.after(state, slots[at].call.tool, ok, others)
    return state


def guards_of(settings: Settings, machine: Machine, run: RunState) -> Settings:
    """The agent's guards, less the limits that it had at the start: the run may raise those."""
    if machine.spec.does("hold_calls") and not run.opening.machine.spec.does("hold_calls"):
        raise ConfigError(
            f"{machine.spec.place} holds calls for approval, and this run's own spec does not. "
            "A run keeps its spec, so resume it with the agent as it was."
        )
    take_code(settings, run)
    then, now = asdict(run.opening.launch.limits or run.settings.limits), asdict(settings.limits)
    return evolve(settings, limits=Limits(**{k: now[k] for k in now if now[k] != then[k]}))


def take_code(settings: Settings, run: RunState) -> None:
    """Give a run that was read back the agent's functions and models, and hold it to its phases."""
    own, now = run.settings.phased, settings.phased
    if now is not None and (own is None or own.outline() != now.outline()):
        raise ConfigError(
            "The agent's phases are not those that this run began with. A run keeps its phases, "
            "so resume it with the agent as it was, or go on with history=."
        )
    given = {place: code for book in settings.rulebooks for place, code in book.code.items()}
    for book in run.settings.rulebooks:
        for place, code in book.code.items():
            if code.value is None and place not in given:
                raise ConfigError(
                    f"In this run, {place} is Python code, which this agent does not have. "
                    "Resume it with the agent as it was."
                )
            code.value = given[place].value if code.value is None else code.value
        programs(book)


def pick_up(source: StrPath | Result[Any]) -> tuple[Journal | None, RunState, RunOptions]:
    """The run, its journal if it has one, and the options that a paused result passes on."""
    if not isinstance(source, Result):
        return *Journal.reopen(source), {}
    paused = source._paused if isinstance(source._paused, Paused) else None
    journal, run = Journal.reopen(source.journal) if source.journal else (None, _run_of(source))
    other = paused and (paused.run.opening.id != run.opening.id or paused.run.steps > run.steps)
    if other or (not run.ended and run.record.path != source.path):
        if journal is not None:
            journal.close()
        raise InputError(
            f"{source.journal}: the journal holds another run than this result's, or an older copy."
            if other
            else "This run has moved on since. Resume its latest result, or its journal."
        )
    if paused is not None:
        paused.run = run  # so that a later resume can tell if the journal has gone back
    return journal, run, paused.passed_on() if paused else {}


def _run_of(result: Result[Any]) -> RunState:
    """The result's own run and not a copy, so that a second resume finds its calls done."""
    if not isinstance(result._paused, Paused):
        raise InputError(
            f"This run ended as {result.stop_reason}, so there is nothing to resume. "
            "To go on with its conversation, pass history=result.messages to run."
        )
    if result._paused.run.in_use:
        raise JournalError("This run is already being resumed.")
    return result._paused.run


def check_folder(run: RunState, now: Launch) -> None:
    """Raise if the run used the built-in tools in another folder, where its paths led elsewhere."""
    then = run.opening.launch
    called = {call.name for message in run.record.messages for call in message.tool_calls}
    moved = then.folder and now.folder and then.folder != now.folder
    if moved and not run.ended and not called.isdisjoint(BUILTIN_NAMES):
        raise InputError(f"This run worked in {then.folder}. Make the agent there to resume it.")


def decisions_on(run: RunState, approve: Approvals, deny: Denials) -> dict[str, bool | str]:
    """The decisions on open calls. One that repeats an earlier decision changes nothing."""
    given: dict[str, bool | str] = {
        call_id: str(reason) if reason and reason is not True else False
        for call_id, reason in _by_id("deny", deny, False).items()
    }
    for call_id, decision in _by_id("approve", approve, True).items():
        if not isinstance(decision, bool):
            raise InputError(
                f"approve must map {call_id!r} to True or False, not {decision!r:.60}."
            )
        if decision and call_id in given:
            raise InputError(f"The call {call_id!r} is both approved and denied.")
        given.setdefault(call_id, decision)
    record, pending = run.record, list(run.questions())
    waiting = f"These await approval: {', '.join(pending)}." if pending else "None awaits approval."
    known = {call.id for message in record.messages for call in message.tool_calls}
    for call_id in given.keys() - known - record.call_ids.keys():
        raise InputError(f"The run has no call {call_id!r}. {waiting}")
    slots = enumerate(run.control.slots)
    unstarted = {
        record.pending_id(at) for at, slot in slots if not slot.answered and slot.status != "paused"
    }
    unstarted.update(pending)
    failed = {message.tool_call_id for message in record.messages if message.is_error}
    for call_id in given.keys() - unstarted if not run.ended else ():
        if given[call_id] is not True and call_id.removesuffix(CHANGED) not in failed:
            raise InputError(f"The call {call_id!r} cannot be denied any more. {waiting}")
    return {
        call_id: decision
        for call_id, decision in given.items()
        if call_id in (pending if decision is True else unstarted)
    }


def _by_id(option: str, given: Any, default: bool) -> dict[str, object]:
    ids = tuple(given) if isinstance(given, Mapping) else checks.several(given)
    for each in ids:
        if not isinstance(each, str):
            raise InputError(f"{option} takes ids, such as result.pending[0].id, not {each!r:.60}.")
    return dict(given) if isinstance(given, Mapping) else dict.fromkeys(ids, default)
