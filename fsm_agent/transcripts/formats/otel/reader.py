"""OpenTelemetry's GenAI spans. A file is read whole, since spans come in any order."""

import re
from collections.abc import Iterator
from typing import Self

from attrs import evolve

from fsm_agent.conversation.messages import Usage
from fsm_agent.conversation.wording import NOT_RUN
from fsm_agent.support.text import counted, preview
from fsm_agent.transcripts.fields import Fields, ShapeError, dumps
from fsm_agent.transcripts.formats.otel import spans, steps
from fsm_agent.transcripts.formats.otel.conversations import joined
from fsm_agent.transcripts.formats.otel.messages import Call
from fsm_agent.transcripts.formats.otel.spans import Span
from fsm_agent.transcripts.formats.otel.steps import RUN_ID, Step
from fsm_agent.transcripts.formats.otel.turns import Turn, Turns
from fsm_agent.transcripts.formats.reader import Reader
from fsm_agent.transcripts.transcript import Transcript

_COUNT_PREFIXES = ("gen_ai.usage.", "llm.token_count.")
_COUNTS = (
    ("input_tokens", "prompt_tokens", "prompt"),
    ("output_tokens", "completion_tokens", "completion"),
    ("cache_read.input_tokens", "cache_read_input_tokens", "prompt_details.cache_read"),
    ("reasoning.output_tokens", "reasoning_tokens", "completion_details.reasoning"),
    ("cache_write.input_tokens", "cache_creation.input_tokens", "cache_creation_input_tokens"),
)
_COST = (
    "fsm_agent.usage.dollars",
    "gen_ai.usage.cost",
    "operation.cost",
    "gen_ai.cost.total_cost",
    "llm.cost.total",
)
_ABOUT_REPLY = re.compile(r"finish_?reason|^gen_ai\.(output\.messages|completion)$", re.I)
_ENDS_ON_CALLS = re.compile(
    r"""["'](tool.?(calls?|use)|function_call)["'](?!: ?(null|None|\[\]))"""
)


class OtelGenAI(Reader):
    name = "otel_genai"

    def __init__(self) -> None:
        super().__init__()
        self._not_run: set[str] = set()

    @staticmethod
    def owns(item: Fields) -> bool:
        return spans.is_telemetry(item)

    @classmethod
    def runs(cls, items: list[Fields], wrapper: Fields) -> Iterator[Self]:
        found, faulty = list[Span](), cls()  # `faulty` has no items, so it gives no transcript
        for item in items:
            try:
                found += spans.spans_in(item)
            except ShapeError as error:
                faulty.faults.append((item.line, str(error)))
        runs = steps.runs_in(found)
        if not (runs or faulty.faults):
            cause = f"no model call or tool call was found in {counted(len(found), 'span')}."
            faulty.faults.append((items[0].line, cause))
        if faulty.faults:
            yield faulty
        for turns in joined(runs):
            reader = cls()
            reader._read_run(turns)
            yield reader

    def finish(self, file: str, line: int, format: str, success: bool | None) -> Transcript:
        found = super().finish(file, line, format, success)
        marked = (
            evolve(each, not_run=tuple(x.id for x in each.tool_calls if x.id in self._not_run))
            for each in found.messages
        )
        return evolve(found, messages=tuple(marked)) if self._not_run else found

    def _read_run(self, turns: Turns) -> None:
        first = turns.first
        own = first.agent and first.agent.span.get(RUN_ID)
        inner = f"/{first.run.span.id}" if isinstance(first.run, Step) else ""
        inner = f"/{first.span.id}" if turns.is_beside else inner
        self.id = str(own or first.span.trace + inner)
        self.items = [Fields({}, line=turns.line)]
        for turn in turns.turns:
            self._add_turn(turn)
        self.note("attempts at a model call that failed, left out", turns.failures)
        self.note("calls in the history before this trace, left out", turns.earlier)
        self.note("calls that the agent did not run, and that no audit counts", len(self._not_run))
        self.hidden["the calls in the history before this trace"] += turns.earlier
        if self.made:
            self.hidden["whether this trace's other tasks share its conversation"] += (
                turns.unrelated
            )
        if turns.missed:
            what = (
                f"the run's first {counted(turns.missed, 'call')} came from a later request. If "
                "its earlier spans are in another file, calls count twice: join the files into one"
            )
            self.doubts.append((turns.line, what))
        if turns.is_guess or any(x.is_guess for turn in turns.turns for x in turn.calls):
            what = "results may be swapped, since neither ids nor arguments tell some calls apart"
            self.doubts.append((turns.line, what))
        called = {call.name for _, call, _ in self.made}
        for span in turns.others:
            if called.isdisjoint(map(str, span.attributes.values())):
                what = f"the span {preview(span.name, 60)!r}, which looks like a call, was left out"
                self.doubts.append((span.line, what))
                break

    def _add_turn(self, turn: Turn) -> None:
        span = turn.span
        self.now = (span and span.start) or None
        for said in turn.before:
            text = "\n".join(said.texts)
            self.system(text) if said.role == "system" else self.user(text, said.name)
        unread = {"reply": [each for said in turn.replies for each in said.unread]}
        self.item = Fields(unread, line=(span or self.items[0]).line)
        self.items.append(self.item)
        self.now = (span and span.end) or None
        texts = [text for said in turn.replies if said.role == "assistant" for text in said.texts]
        blank = "" if turn.replies or turn.calls else "[not recorded]"
        self.reply("\n".join(texts) or blank, _usage(span) if span else None)
        for call in turn.calls:
            self._add_call(call)
            is_declined = call.result is None or call.result.startswith(NOT_RUN)
            if turn.is_own and call.time is None and is_declined:
                self._not_run.add(self.made[-1][1].id)
        if span and not turn.calls and _ends_on_calls(span):
            if turn.is_own:
                self.note("replies whose calls did not run, and are not recorded")
            elif not self.doubts:
                what = f"turn {self.turns:,} ended on tool calls, and no span records them"
                self.doubts.append((span.line, what))

    def _add_call(self, call: Call) -> None:
        call_id = call.id or f"call_{len(self.made) + 1}"
        if call.arguments is None:
            self.note("calls without recorded arguments, among which no loop can be found")
            self.hidden["arguments that are not recorded"] += 1
        # With arguments that differ, no two such calls are taken for a repeat.
        unknown = dumps({"not recorded": len(self.made) + 1})
        self.call(call_id, call.name, unknown if call.arguments is None else call.arguments)
        if call.result is not None or call.time is not None:
            self.now = call.time or None
            self.hidden["results that are not recorded"] += call.result is None
            self.result(call_id, call.result or "", is_error=call.failed)


def _ends_on_calls(span: Span) -> bool:
    """Whether the finish reason says so, or a reply that was cut short by a limit on its size."""
    for fields in (span.attributes, *(fields for _, fields in span.events)):
        for key, value in fields.items():
            if _ABOUT_REPLY.search(key) and _ENDS_ON_CALLS.search(repr(value)):
                return True
    return False


def _usage(span: Span) -> Usage | None:
    def number(*keys: str) -> float:
        return Fields({"value": span.get(*keys)}).amount("value")

    def count(names: tuple[str, ...]) -> int:
        return int(number(*(prefix + name for prefix in _COUNT_PREFIXES for name in names)))

    given, made, read, thought, written = map(count, _COUNTS)
    estimated, dollars = span.get("fsm_agent.usage.estimated") is True, number(*_COST)
    usage = Usage(given, made, read, estimated, thought, written, dollars)
    return usage if given or made or dollars else None
