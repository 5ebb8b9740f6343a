"""The two promises about tool calls: one result each, and a forbidden call never runs."""

from collections import Counter
from collections.abc import Iterator, Sequence

from attrs import define, evolve, field

from fsm_agent import events as news
from fsm_agent.conversation import arguments, wording
from fsm_agent.conversation.messages import Message, ToolCall
from fsm_agent.core.policies import AtMost, NeverAfter, Policy, Requires, rejected_by
from fsm_agent.providers.model import Request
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
    cleared: bool = False
    judged: seen.Judged | None = None
    runs: int = 0
    crashes: int = 0  # since its first run, while it had no result
    returned_at: float | None = None
    results: list[tuple[float, Message]] = field(factory=list)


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
    past: list[seen.Executed | news.ToolFinished] = []
    for occurrence, log in _logs(evidence):
        if isinstance(occurrence, news.ToolFinished):
            past.append(occurrence)
        if not isinstance(occurrence, seen.Executed):
            continue
        call, policies = occurrence.call, evidence.settings.policies
        if reason := _objection(occurrence, log, evidence):
            yield f"{_named(call)} ran, though {reason}."
        elif (place := rejected_by(policies, call.name, occurrence.arguments)) is not None:
            yield f"{_named(call)} ran, though {policies[place]}."
        elif log and log.runs == 1:  # a run that a crash interrupted is not judged again
            for policy in policies:
                if policy.tool == call.name and _forbids(policy, past):
                    yield f"{_named(call)} ran, though {policy}."
            past.append(occurrence)


def _logs(evidence: seen.Evidence) -> Iterator[tuple[seen.Occurrence, _CallLog | None]]:
    """Each occurrence of a call, with its log. An id is unique only within its reply."""
    batch: dict[str, _CallLog] = {}
    offered, finish = set[str](), "stop"
    for now, occurrence in evidence.timeline:
        match occurrence:
            case Request():
                offered = {schema.name for schema in occurrence.tools}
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
                    batch[each.id.removesuffix(CHANGED)].asked = True
            case seen.Judged(parsed):
                batch[parsed.id.removesuffix(CHANGED)].judged = occurrence
            case seen.Cleared(call_id):
                batch[call_id].cleared = True
            case seen.Executed(call):
                if log := batch.get(call.id):
                    log.runs += 1
                yield occurrence, log
            case seen.Returned(call) if call.id in batch:
                batch[call.id].returned_at = now
            case news.ToolFinished(call, result):
                batch[call.id].results.append((now, result))
                yield occurrence, batch[call.id]
            case seen.Crashed():
                for log in (each for each in batch.values() if each.runs and not each.results):
                    log.crashes, log.returned_at = log.crashes + 1, None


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
    if log.results:
        return "it had been answered"
    if "before_tool_execution" in evidence.hooks and not log.cleared:
        return "a hook had not let it through"
    approved = judged and judged.approved and judged.call.arguments == run.arguments
    if (tool.approval or log.asked) and not approved:
        return "it was not approved with these arguments"
    return None


def _forbids(policy: Policy, past: Sequence[seen.Executed | news.ToolFinished]) -> bool:
    runs = Counter(each.call.name for each in past if isinstance(each, seen.Executed))
    match policy:
        case AtMost():
            return runs[policy.tool] >= policy.at_most
        case NeverAfter():
            return runs[policy.never_after] > 0
        case Requires():
            for each in reversed(past):
                if isinstance(each, seen.Executed):
                    if each.call.name in policy.reset_by:
                        break
                elif each.call.name == policy.requires and not each.result.is_error:
                    return False
            return True
    return False


def _fits(call: ToolCall, tool: Tool) -> bool:
    try:
        tool.validate(arguments.parse_for_tool(call.arguments))
    except Exception:  # a user's validator may raise anything
        return False
    return True


def _named(call: ToolCall) -> str:
    return f"the call {call.id} of {call.name}"
