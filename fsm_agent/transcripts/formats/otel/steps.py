"""Finds the model calls and tool calls among spans, and sorts them into runs."""

import re
from collections import defaultdict
from collections.abc import Iterable

from attrs import Factory, define

from fsm_agent.transcripts.formats.otel import messages
from fsm_agent.transcripts.formats.otel.spans import Span

RUN_ID = "fsm_agent.run.id"
TOOL_NAME = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")

_KIND = (
    "gen_ai.operation.name",
    "openinference.span.kind",
    "traceloop.span.kind",
    "llm.request.type",
)
_ROLES = {
    **dict.fromkeys(("chat", "generate_content", "text_completion", "completion", "llm"), "model"),
    **dict.fromkeys(("execute_tool", "tool"), "tool"),
    **dict.fromkeys(("invoke_agent", "agent"), "agent"),
}
_NO_REPLY = re.compile("embed|rerank|retriev|create_agent|workflow")
_ABOUT_A_CALL = re.compile(
    r"(^|[._])(tool|function)[._]?(name|calls?|args|arguments|input)\b", re.I
)


@define(eq=False)
class Step:
    """A span with its place among the others. Nested spans of one call make one step."""

    span: Span
    role: str  # model, tool, agent, unknown (which seems to be about a call), or nothing
    above: "Step | None" = None  # the nearest model, tool or agent span around it
    below: "list[Step]" = Factory(list)
    run: object = None
    agent: "Step | None" = None


def runs_in(spans: Iterable[Span]) -> list[list[Step]]:
    """The steps of each run, in the order they began.

    A run is a trace, except that a sub-agent's steps, and those of an agent that works beside
    another, are runs of their own.
    """
    runs = defaultdict[object, list[Step]](list)
    busy: dict[object, float] = {}  # until when each run has an agent at work
    for step in _linked(spans):
        above, span = step.above, step.span
        step.run, step.agent = (above.run, above.agent) if above else (span.trace, None)
        if above and above.role == "tool" and not _repeats(step):
            step.run = above
        if step.role == "agent":
            if RUN_ID in span.attributes:  # a resumed run goes on in another trace
                step.run = RUN_ID, str(span.get(RUN_ID))
            elif span.start < busy.get((step.run, above), 0):
                step.run = step
            else:
                busy[step.run, above] = span.end
            step.agent = step
        if _is_call(step):
            runs[step.run].append(step)
    ordered = (
        sorted(run, key=lambda x: (x.span.start, x.role != "model")) for run in runs.values()
    )
    return sorted(ordered, key=lambda run: run[0].span.start)


def _linked(spans: Iterable[Span]) -> list[Step]:
    """The steps that have a role, each after those above it."""
    by_id: dict[tuple[str, object], Span] = {}
    for span in sorted(spans, key=lambda span: (span.is_log, span.start)):
        # An exporter that tries again writes a span twice.
        first = by_id.setdefault((span.trace, span.id or id(span)), span)
        if span.is_log and first is not span:
            first.events += span.events
    children = defaultdict[Span | None, list[Span]](list)
    for span in by_id.values():
        children[by_id.get((span.trace, span.parent))].append(span)
    steps, seen = list[Step](), set[Span]()
    for root in (*children[None], *by_id.values()):  # the latter, in case parents form a circle
        pending: list[tuple[Span, Step | None]] = [(root, None)]
        while pending:
            span, above = pending.pop()
            if span in seen:
                continue
            seen.add(span)
            if role := _role(span):
                steps.append(step := Step(span, role, above))
                if role != "unknown":
                    (above.below if above else []).append(step)
                    above = step
            pending += ((child, above) for child in reversed(children[span]))
    return steps


def _role(span: Span) -> str:
    kind = str(span.get(*_KIND) or "").lower()
    if span.get("gen_ai.tool.name") == "(merged tools)":  # ADK's summary of parallel calls
        return ""
    operation = span.name.partition(" ")[0]  # a plain word such as "chat" may mean anything
    if role := _ROLES.get(kind) or _ROLES.get(operation if "_" in operation else ""):
        return role
    if span.get(*TOOL_NAME[:3]) is not None and not span.is_log:
        return "tool"
    asks = "gen_ai.request.model" in span.attributes or messages.has_reply(span)
    if asks and not _NO_REPLY.search(kind or span.name.lower()):
        return "model"
    return "unknown" if any(map(_ABOUT_A_CALL.search, span.attributes)) else ""


def _repeats(step: Step) -> bool:
    """Whether a span within a tool's is that same call again, as an MCP client and server add."""
    name = step.above and step.above.span.get(*TOOL_NAME)
    return step.role == "unknown" or (step.role == "tool" and step.span.get(*TOOL_NAME) == name)


def _is_call(step: Step) -> bool:
    """Whether a step stands for a call. If so, it takes what it lacks from its other spans."""
    above = step.above
    if step.role == "unknown":
        return not (above and above.role == "tool")
    if step.role == "tool":
        if above and above.role == "tool" and _repeats(step):
            above.span.attributes = step.span.attributes | above.span.attributes
            return False
        return True
    if any(each.role != "tool" for each in step.below):
        return False
    if step.role == "agent":  # its model calls are not traced
        return messages.has_reply(step.span)
    while above and above.role == "model" and sum(x.role == "model" for x in above.below[:99]) == 1:
        step.span.attributes = above.span.attributes | step.span.attributes
        step.span.events = step.span.events or above.span.events
        above = above.above
    return True
