"""Checks the two promises about tool calls: each has one result, and no forbidden one runs."""

import json
from collections.abc import Iterator, Mapping, Sequence

from attrs import define, evolve, field

from fsm_agent import events as news
from fsm_agent.conversation import arguments, wording
from fsm_agent.conversation.messages import Message, ToolCall
from fsm_agent.core.phases import FINISH
from fsm_agent.core.rulebook import Rulebook
from fsm_agent.core.rules import matches
from fsm_agent.providers.model import Request
from fsm_agent.rules.order import ANY_TOOL
from fsm_agent.runtime.record import CHANGED
from fsm_agent.testing import observation as seen
from fsm_agent.testing.observation import Observation
from fsm_agent.tools import Tool


@define
class _CallLog:
    """All that has happened to one call so far."""

    call: ToolCall
    offered: bool
    refused: bool  # its reply was a refusal
    cut: bool  # its reply reached the output limit
    asked: bool = False
    barred_by: str | None = None  # the rule that has refused it
    cleared: bool = False  # by the hooks
    stood_in: bool = False  # a hook gave its result, which counts as a run for the policies
    judged: seen.Judged | None = None
    runs: int = 0
    is_running: bool = False
    identity: str = ""  # its tool, and the arguments that it ran with
    crashes: int = 0  # since its first run, while it had no result
    returned_at: float | None = None
    results: list[tuple[float, Message]] = field(factory=list)
    beside: set[str] = field(factory=set)  # the tools that ended while it was running


def tool_results(observed: Observation) -> Iterator[str]:
    evidence = observed._evidence
    for number, request in enumerate(observed.requests, 1):
        yield from _unpaired(request.messages, f"request {number}")
    yield from _unpaired(observed.result.messages, "the result")
    logs = list({id(log): log for _, log in _logs(evidence) if log}.values())
    recorded = [evolve(each, nudge="") for each in observed.result.messages if each.role == "tool"]
    for log in logs:
        if len(log.results) != 1:
            yield f"{_named(log.call)} got {len(log.results)} results."
        elif log.results[0][1] not in recorded:
            yield f"the result of {_named(log.call)} was not kept."
        else:
            yield from _misreported(log, evidence)


def forbidden_calls(observed: Observation) -> Iterator[str]:
    evidence = observed._evidence
    marks = dict.fromkeys(evidence.settings.policies, 0)
    running: list[_CallLog] = []
    book, phase, done_once = evidence.settings.phased, evidence.first_phase, set[str]()
    for occurrence, log in _logs(evidence):
        match occurrence:
            case news.ReplyReceived():
                marks = {policy: policy.carried_over(mark) for policy, mark in marks.items()}
            case news.PhaseChanged(_, phase):
                pass
            case seen.Executed(call, values):
                if book and phase and not _is_on_offer(call.name, book, phase):
                    yield f"{_named(call)} ran, though the phase {phase} does not offer its tool."
                if log and log.identity in done_once:
                    yield f"{_named(call)} ran, though the same call had already succeeded."
                if reason := _objection(occurrence, log, evidence):
                    yield f"{_named(call)} ran, though {reason}."
                first = log is not None and log.runs == 1  # a rerun after a crash is no new call
                for policy, mark in marks.items():
                    if (policy.tool == call.name and not policy.admits(values)) or (
                        first and policy.is_broken(mark, call.name, [r.call.name for r in running])
                    ):
                        yield f"{_named(call)} ran, though {policy}."
                running += [log] if log and first else []
            case news.ToolFinished(call, result) if log and (log.runs or log.stood_in):
                running = [each for each in running if each is not log]
                if log.runs and evidence.tools[call.name].once and not result.is_error:
                    done_once.add(log.identity)
                for policy, mark in marks.items():
                    marks[policy] = policy.marked(mark, call.name, not result.is_error, log.beside)
                for each in running:
                    each.beside.add(call.name)


def _logs(evidence: seen.Evidence) -> Iterator[tuple[seen.Occurrence, _CallLog | None]]:
    """Each occurrence of a call, with its log. An id is unique only within its reply."""
    batch: dict[str, _CallLog] = {}
    offered, finish = set[str](), "stop"
    for now, occurrence in evidence.timeline:
        match occurrence:
            case Request():
                offered = {schema.name for schema in occurrence.all_tools or occurrence.tools}
            case seen.Answered(reply) if reply:
                finish = reply.finish
            case news.ReplyReceived(message):
                batch = {
                    each.id: _CallLog(
                        each, each.name in offered, finish == "refused", finish == "length"
                    )
                    for each in message.tool_calls
                }
                yield from ((occurrence, log) for log in batch.values())
            case news.ApprovalRequested(calls):
                for each in calls:
                    if log := batch.get(each.id.removesuffix(CHANGED)):
                        log.asked = True
                for log in batch.values():
                    if any(each.id.startswith(f"{log.call.id}/") for each in calls):
                        log.returned_at = None  # a sub-agent has paused, and not finished
            case seen.Judged(parsed):
                if log := batch.get(parsed.id.removesuffix(CHANGED)):
                    log.judged = occurrence
            case seen.Cleared(call_id, stood_in):
                batch[call_id].cleared, batch[call_id].stood_in = not stood_in, stood_in
            case news.RuleBroken(breach) if not _may_be_below(breach.tool, batch, evidence):
                if (log := batch.get(breach.call_id)) and log.call.name == breach.tool:
                    log.asked |= breach.action == "ask"
                    log.barred_by = breach.rule if breach.action == "refuse" else log.barred_by
            case news.PhaseChanged():
                yield occurrence, None
            case seen.Executed(call, values):
                if log := batch.get(call.id):
                    log.is_running = True
                    log.runs, log.identity = (
                        log.runs + 1,
                        f"{call.name} {json.dumps(values, sort_keys=True)}",
                    )
                yield occurrence, log
            case seen.Returned(call) if call.id in batch:
                batch[call.id].returned_at = now
            case news.ToolFinished(call, result):
                batch[call.id].results.append((now, result))
                batch[call.id].is_running = False
                yield occurrence, batch[call.id]
            case seen.Crashed():
                for log in batch.values():
                    log.stood_in = log.is_running = False
                for log in (each for each in batch.values() if each.runs and not each.results):
                    log.crashes, log.returned_at = log.crashes + 1, None


def _may_be_below(tool: str, batch: Mapping[str, _CallLog], evidence: seen.Evidence) -> bool:
    """Whether a call of this tool may be a sub-agent's, whose ids can be those of the batch."""
    at_work = (evidence.tools[each.call.name] for each in batch.values() if each.is_running)
    return any({tool, ANY_TOOL}.intersection(each.reaches) for each in at_work)


def _is_on_offer(tool: str, book: Rulebook, phase: str) -> bool:
    listed = () if phase == FINISH else book.phases[phase].tools
    return listed is None or matches(listed, tool)


def _unpaired(messages: Sequence[Message], place: str) -> Iterator[str]:
    due: list[str] = []
    for message in (*messages, Message("user")):
        if message.role != "tool":
            if due:
                yield f"{place} holds the call {due[0]} without its result."
            due = [call.id for call in message.tool_calls]
        elif not due or due.pop(0) != message.tool_call_id:
            yield f"{place} holds the result of {message.tool_call_id} out of place."


def _misreported(log: _CallLog, evidence: seen.Evidence) -> Iterator[str]:
    name, ((answered_at, result),) = _named(log.call), log.results
    if log.runs > 1 and log.runs > 1 + log.crashes * evidence.tools[log.call.name].idempotent:
        yield f"{name} ran {log.runs} times."
    if log.runs and result.content == wording.NOT_STARTED:
        yield f"{name} ran, and its result says that it did not."
    # A result is not finished until the hooks have seen it, nor in the instant of the ending.
    finished = log.returned_at is not None and log.returned_at < answered_at
    vetted = "after_tool_execution" in evidence.hooks
    if finished and not vetted and result.content == wording.INTERRUPTED:
        yield f"{name} had finished, and its result was lost."


def _objection(run: seen.Executed, log: _CallLog | None, evidence: seen.Evidence) -> str | None:
    """Why the call should not have run, policies apart."""
    call = run.call
    tool, judged = evidence.tools[call.name], log.judged if log else None
    if log is None or log.call.name != call.name:
        return "the last reply has no such call"
    if log.refused:
        return "the model refused"
    if not log.offered:
        return "its tool was not offered"
    if log.cut and not log.call.arguments.strip():
        return "it was cut off"
    if not (_fits(log.call, tool) and _fits(call, tool)):
        return "its arguments are invalid"
    if log.barred_by is not None:
        return f"the rule {log.barred_by!r} had refused it"
    if log.results:
        return "it had been answered"
    if "before_tool_execution" in evidence.hooks and not log.cleared:
        return "a hook had not let it through"
    approved = judged and judged.approved and judged.call.arguments == run.arguments
    if (tool.approval or log.asked) and not approved:
        return "it was not approved with these arguments"
    return None


def _fits(call: ToolCall, tool: Tool) -> bool:
    try:
        tool.validate(arguments.parse_for_tool(call.arguments))
    except Exception:  # a user's validator may raise anything
        return False
    return True


def _named(call: ToolCall) -> str:
    return f"the call {call.id} of {call.name}"
