"""Turns a reply into the `received` entry: repairs, validates and judges its calls."""

import logging
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from attrs import evolve

from fsm_agent.conversation import arguments, originals, wording
from fsm_agent.conversation.history import cleaned
from fsm_agent.conversation.messages import Message, ToolCall, Usage
from fsm_agent.conversation.names import bare_name
from fsm_agent.conversation.originals import Original
from fsm_agent.conversation.replies import calls_as_text, is_echo
from fsm_agent.core.control import Call
from fsm_agent.core.events import Received
from fsm_agent.core.policies import rejected_by
from fsm_agent.core.rulebook import Rulebook
from fsm_agent.core.rules import matches
from fsm_agent.core.settings import Settings
from fsm_agent.providers.model import Reply
from fsm_agent.rules.order import earlier_related
from fsm_agent.runtime.entries import Entry, charged
from fsm_agent.runtime.hooks import attempt
from fsm_agent.runtime.record import Record
from fsm_agent.runtime.resources import Resources, Work
from fsm_agent.runtime.state import RunState
from fsm_agent.support.patterns import SlowPatternError, Timer
from fsm_agent.support.text import clip, encodable, redact
from fsm_agent.tools.answers import InvalidAnswerError
from fsm_agent.tools.toolbox import Prepared

MAX_CALLS = 256  # of one reply; the rest are answered with an error

_log = logging.getLogger(__name__)


class Judged(NamedTuple):
    """A valid call, what validation changed in it, and the policy whose patterns reject it."""

    prepared: Prepared
    changes: dict[str, Any]
    rejected_by: int | None
    earlier: Message | None = None  # the result of the same `once` call


def received(
    reply: Reply, usage: Usage, run: RunState, resources: Resources, offered: Collection[str]
) -> Entry:
    message, complaint, unusable = cleaned(reply.message), "", False
    markups: Sequence[str] = ()
    if not message.tool_calls and reply.finish == "stop":
        complaint = _answer_fault(message.content, resources)
        if resources.answer is None or complaint:
            message, markups, unusable = _read_text(message, run, resources, offered)
            complaint = "" if markups else complaint
    message, checks, written = _repaired(message, markups, run, resources, offered)
    guarded = {*run.settings.need_approval, *resources.toolbox.need_approval}
    books = _judging(run, resources)
    asked = guarded | _may_ask(run.settings, message) if books else guarded
    asked = asked | _sub_agents(message, resources)
    message = _with_unique_ids(message, run.record, asked, resources.asked_before)
    calls, resources.timer = message.tool_calls, Timer()
    notes: dict[int, str] = {}
    judged: dict[int, Judged] = {}
    for slot, call in enumerate(calls):
        if slot >= MAX_CALLS:
            notes[slot] = wording.too_many_calls(MAX_CALLS)
        elif reply.finish == "length" and _is_cut(call):
            notes[slot] = wording.CUT_OFF
        elif isinstance(found := judge(call, run, resources, checks[slot]), str):
            notes[slot] = found
        else:
            judged[slot] = found
    resources.prepared = {calls[slot]: each.prepared for slot, each in judged.items()}
    same = identical_calls(calls, notes)
    first: dict[str, int] = {}
    for slot, each in judged.items():
        if each.earlier is not None:
            notes[slot] = wording.already_done(each.earlier)
        elif each.prepared.tool.once and slot not in same:
            identity = run.record.identities(calls[slot], each.changes)[0]
            if first.setdefault(identity, slot) != slot:
                same[slot] = first[identity]
    facts = [
        _facts(judged[slot], guarded, same.get(slot)) if slot in judged else Call(call.name, False)
        for slot, call in enumerate(calls)
    ]
    if books:
        facts = _in_order(facts, books, resources)
    event = Received(
        operation=run.control.operation,
        **charged(usage),
        finish=reply.finish,
        calls=tuple(facts),
        unusable=unusable,
        invalid_answer=bool(complaint),
    )
    changes = {slot: each.changes for slot, each in judged.items()}
    # The tools of a source are not known until it connects, so the opening could not list them.
    unlisted = sorted(guarded.difference(run.settings.need_approval))
    guards = Settings(need_approval=unlisted) if unlisted else None
    text = complaint or originals.to_text(written)
    return Entry(event, message, usage, text, notes or None, changes=changes, guards=guards)


def _read_text(
    message: Message, run: RunState, resources: Resources, offered: Collection[str]
) -> tuple[Message, Sequence[str], bool]:
    """The reply with any unmistakable calls of its text, their markup, and if it is unusable."""
    toolbox = resources.toolbox
    if (found := calls_as_text(message.content, toolbox.tools)) is None:
        return message, (), not message.content.strip()
    on_offer, earlier = _on_offer(offered, run), run.record.messages

    def may_run(call: ToolCall) -> bool:
        mended, prepared = toolbox.repair(call, on_offer)
        return not (isinstance(prepared, str) or prepared.tool.strict or is_echo(mended, earlier))

    calls = [call for call, _ in found.calls]
    if not (0 < len(calls) <= MAX_CALLS and all(map(may_run, calls))):
        return message, (), True
    read = cleaned(evolve(message, content=found.prose, tool_calls=calls))
    return read, [clip(markup, 10_000) for _, markup in found.calls], False


def _repaired(
    message: Message,
    markups: Sequence[str],
    run: RunState,
    resources: Resources,
    offered: Collection[str],
) -> tuple[Message, list[Prepared | str], dict[int, Original]]:
    """The reply with its calls repaired, each call's validation, and what the model wrote."""
    calls, checks, written = list(message.tool_calls), [], {}
    for slot, call in enumerate(calls[:MAX_CALLS]):
        # A misspelt name is told only of the phase's own tools.
        is_known = call.name in offered or bare_name(call.name) in offered
        known = offered if is_known else _on_offer(offered, run)
        calls[slot], prepared = resources.toolbox.repair(call, known)
        checks.append(prepared)
        if markups or calls[slot] is not call:
            written[slot] = Original(call.name, call.arguments, markups[slot] if markups else "")
    return evolve(message, tool_calls=calls) if written else message, checks, written


async def checked(entry: Entry, work: Work) -> list[Entry]:
    """The `received` entry with what `check_output` makes of its answer, and any failure."""
    event, resources = entry.event, work.resources
    if not isinstance(event, Received) or entry.message is None or resources.check_output is None:
        return [entry]
    phase = work.run.settings.phase(work.run.control.phase)
    is_answer = event.finish == "stop" and not (event.calls or event.unusable)
    if not is_answer or event.invalid_answer or (phase and not phase.may_finish):
        return [entry]
    text = entry.message.content
    output = text if resources.answer is None else resources.answer.parse(text)
    value, error = await attempt(resources.check_output, output, seconds=resources.hook_timeout)
    if value is False:
        error = TypeError("it returned False. To send an answer back, raise ValueError(reason)")
    if error is None:
        return [entry]
    reason = (
        redact(encodable(str(error)), resources.secrets) if isinstance(error, ValueError) else ""
    )
    rejected = evolve(
        entry, event=evolve(event, invalid_answer=True), text=wording.not_accepted(reason)
    )
    if isinstance(error, ValueError):
        return [rejected]
    return [rejected, work.hooks.failure("check_output", error)]


def judge(
    call: ToolCall, run: RunState, resources: Resources, prepared: Prepared | str | None = None
) -> Judged | str:
    """Validate a call, unless it is `prepared`, and match the patterns. Text says why it fails."""
    if isinstance(prepared := prepared or resources.toolbox.check(call), str):
        return prepared
    changes = prepared.changes()
    try:
        policy = rejected_by(
            run.settings.policies, call.name, prepared.written, resources.timer, changes
        )
    except SlowPatternError as error:
        _log.warning("A call of %s is refused: %s", call.name, error)
        return wording.unchecked(error)
    same = run.record.identities(call, changes) if prepared.tool.once else ()
    earlier = next((run.record.done_once[x] for x in same if x in run.record.done_once), None)
    return Judged(prepared, changes, policy, earlier)


def identical_calls(calls: Sequence[ToolCall], skip: Collection[int] = ()) -> dict[int, int]:
    """For each call that repeats an earlier one of the reply, the slot of the first."""
    first: dict[tuple[str, str], int] = {}
    same = {}
    for slot, call in enumerate(calls if len(calls) > 1 else ()):
        if slot not in skip:
            original = first.setdefault((call.name, arguments.canonical(call.arguments)), slot)
            if original != slot:
                same[slot] = original
    return same


def _facts(judged: Judged, guarded: Collection[str], same_as: int | None) -> Call:
    tool = judged.prepared.tool
    return Call(
        tool.name,
        approval=tool.name in guarded,
        idempotent=tool.idempotent,
        sequential=tool.sequential,
        spends=tool.spends,
        same_as=same_as,
        rejected_by=judged.rejected_by,
        once=tool.once,
        repeats_success=judged.earlier is not None,
    )


def _judging(run: RunState, resources: Resources) -> list[tuple[Rulebook, int]]:
    """The rulebooks that judge this run's calls, each with its phase."""
    runs = (run, *(owner.run for owner, _ in resources.parent.ruled_by))
    return [(x, each.control.phase) for each in runs for x in each.settings.rulebooks if x.judges]


def _may_ask(settings: Settings, reply: Message) -> set[str]:
    asking = [x.tool for book in settings.rulebooks for x in book.rules if x.otherwise == "ask"]
    return {call.name for call in reply.tool_calls if any(matches(x, call.name) for x in asking)}


def _sub_agents(reply: Message, resources: Resources) -> set[str]:
    tools = resources.toolbox.tools
    return {x.name for x in reply.tool_calls if x.name in tools and tools[x.name].spends}


def _on_offer(offered: Collection[str], run: RunState) -> Collection[str]:
    """Those of the tools that the current phase offers."""
    if (book := run.settings.phased) is None:
        return offered
    return [name for name in offered if book.offers(run.control.phase, name)]


def _in_order(
    calls: Sequence[Call], books: Sequence[tuple[Rulebook, int]], resources: Resources
) -> list[Call]:
    tools = resources.toolbox.tools
    reached = [(x.tool, *tools[x.tool].reaches) if x.valid else () for x in calls]
    found = list(calls)
    for at, after in enumerate(earlier_related(books, reached)):
        call, first = calls[at], calls[at].same_as
        if call.once and first is not None and after != found[first].after:
            call, after = evolve(call, same_as=None), tuple(sorted({*after, first}))  # judged anew
        found[at] = evolve(call, ruled=True, after=after) if call.valid else call
    return found


def _is_cut(call: ToolCall) -> bool:
    try:
        arguments.parse(call.arguments)
    except arguments.UnparseableError:
        return True
    return not call.arguments.strip()


def _answer_fault(text: str, resources: Resources) -> str:
    try:
        if resources.answer is not None:
            resources.answer.parse(text)
    except InvalidAnswerError as error:
        return str(error)
    return ""


def _with_unique_ids(
    message: Message, record: Record, guarded: Collection[str], asked_before: Collection[str]
) -> Message:
    """Ids differ within a reply. One that a person may decide on is never used again."""
    seen: set[str] = set()
    calls = []
    for slot, call in enumerate(message.tool_calls):
        used = call.id in record.call_ids and (record.call_ids[call.id] or call.name in guarded)
        if used or not call.id or call.id in seen or call.id in asked_before:
            name = f"call_{len(record.path)}_{slot}_new{len(asked_before) or ''}"
            while name in seen or name in record.call_ids or name in asked_before:
                name += "_"
            call = evolve(call, id=name)
        calls.append(call)
        seen.add(call.id)
    unchanged = message.role == "assistant" and tuple(calls) == message.tool_calls
    return message if unchanged else evolve(message, role="assistant", tool_calls=calls)
