"""The base of replay's hosts, which take entries from a recording and fill a timeline."""

import contextlib
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

from fsm_agent import events as news
from fsm_agent.conversation import arguments, estimates, heuristics
from fsm_agent.conversation.messages import HARNESS, Message, ToolCall, Usage
from fsm_agent.conversation.repeats import Detector
from fsm_agent.conversation.view import View
from fsm_agent.core import effects, events
from fsm_agent.core.budgets import BUDGETS
from fsm_agent.core.control import StopReason
from fsm_agent.core.machine import Step
from fsm_agent.runtime.entries import Entry, Opening
from fsm_agent.runtime.loop import drive
from fsm_agent.runtime.state import RunState, ends_wait
from fsm_agent.support.patterns import SlowPatternError
from fsm_agent.transcripts.replay.report import Violation
from fsm_agent.transcripts.replay.timeline import Decision, Frame, Item, Timeline

_counters = attrgetter(*(budget.counter for budget in BUDGETS))


class ReplayHost:
    """Plays one run. Its turns are numbered on from `turns_before`."""

    def __init__(self, opening: Opening, timeline: Timeline, turns_before: int = 0) -> None:
        self.run, self.timeline = RunState(opening), timeline
        self.run.record.view = _EmptyView(timeline)
        match = opening.settings.loop_detection.match
        timeline.detector = Detector(match, opening.traits, opening.detector)
        replies = (at + 1 for at, each in enumerate(opening.messages) if each.role == "assistant")
        timeline.history = max(last, opening.task) if (last := max(replies, default=0)) else 0
        self._turns_before = turns_before
        self._upcoming: list[Item] = list(opening.messages)  # shown with the next step
        self._allowance: int | None = None
        self._resumes_pause = False

    @property
    def turn(self) -> int:
        """The turn that the next step belongs to."""
        return self._turns_before + self.run.control.iterations + (self.run.control.reply is None)

    def play(self, entries: Iterator[Entry]) -> None:
        """Run the loop on these entries. This host never waits, so it needs no event loop."""
        record, unheard = self.run.record, self.run.record.publish
        record.publish, self._entries = self._hear, entries
        try:
            with contextlib.suppress(StopIteration):
                drive(self.run, self).send(None)
        except SlowPatternError as error:
            raise SlowPatternError(f"turn {self.turn:,}: {error}") from None
        finally:  # both refer back to the host, and the cycle would keep the run in memory
            record.publish, self._entries = unheard, iter(())

    async def next_entry(self) -> Entry | None:
        return next(self._entries, None)

    def write(self, entry: Entry, step: Step) -> None:
        items, self._upcoming = self._upcoming, []
        settings = self.run.settings.tightened(entry.guards) if entry.guards else self.run.settings
        frame = Frame(self.turn, items, step.rows, _counters(step.control), settings.limits)
        self.timeline.frames.append(frame)
        record = self.run.record
        if self.run.control.reply is None and record.ledgers.phase_name is not None:
            self.timeline.phases[frame.turn] = record.ledgers.phase_name
        if isinstance(entry.event, events.Amended):
            self.timeline.amended[frame.turn, record.calls[entry.event.slot].id] = entry.text
        if isinstance(entry.event, events.Unattended) and ends_wait(entry, step):
            self.timeline.note("unattended")
        for each in entry.ruling.breaches if entry.ruling else ():
            if each.action == "refuse" and entry.ruling:
                ids = {str(slot): call.id for slot, call in enumerate(record.calls)}
                call_id = ids.get(entry.ruling.call.partition("/")[0], "")
                refusal = Violation.of_rule(frame.turn, each, call_id)
                self.timeline.add(Decision.refusing(refusal, each.call_id))
        if self.run.settings.rulebooks and effects.SendBack in map(type, step.effects):
            self.timeline.note("sent back", detail=record.ledgers.phase_name or "")
        self._resumes_pause = self.run.asking and isinstance(entry.event, events.Recovered)

    def start(self, effect: effects.Effect) -> None:
        calls, note = self.run.record.calls, self.timeline.note
        match effect:
            case effects.CallModel(_, allowance):
                self._allowance = allowance
            case effects.Decline(slot, _, int(policy)):
                turn, broken = self.timeline.frames[-1].turn, self.run.settings.policies[policy]
                refusal = Violation.of_policy(turn, calls[slot].name, str(broken), calls[slot].id)
                self.timeline.add(Decision.refusing(refusal))
            case effects.Ask(_, slots) if not self._resumes_pause:
                note("pause", ", ".join(dict.fromkeys(calls[at].name for at in slots)))
            case effects.BackOff(_, attempt):
                note("retry", detail=str(attempt), cause=self.run.record.trouble)
            case effects.Shorten(with_summary=True):
                note("summary")
            case effects.Compact() | effects.Shorten():
                note("compaction")
            case effects.FallBack(place):
                name = self.run.settings.fallback[place - 1]
                note("fallback", detail=name, cause=self.run.record.trouble)
            case effects.Correct() | effects.RejectAnswer():
                note("correction")
            case effects.Finish(reason) if not self._stopped_by_ladder(reason):
                has_cause = reason in (StopReason.ERROR, StopReason.STOPPED)
                note("end", detail=reason.value, cause=self.run.record.trouble if has_cause else "")

    def interruption(self, entry: Entry) -> Entry | None:
        """The `deadline` or `overspent` that a live host would have raised before this entry."""
        event, limit = entry.event, self.run.settings.limits.seconds
        if 0 < limit <= event.elapsed:
            return Entry(events.Deadline(elapsed=limit))
        if not isinstance(event, events.Received) or not entry.message or self._allowance is None:
            return None
        streamed = estimates.text_size(entry.message.content)
        streamed += sum(len(call.arguments) for call in entry.message.tool_calls)
        if streamed <= self._allowance * estimates.BYTES_A_TOKEN:
            return None
        whole = entry.usage or Usage()
        output = min(self._allowance + 1, whole.output_tokens)
        usage = Usage(whole.input_tokens, output, estimated=True)
        cut = events.Overspent(
            operation=event.operation, tokens=usage.total_tokens, elapsed=event.elapsed
        )
        return Entry(cut, usage=usage)

    def _hear(self, event: news.Event) -> None:
        match event:
            case news.ReplyReceived(message) | news.ToolFinished(_, message):
                self.timeline.show(message)
            case news.PhaseChanged(source, target):
                self.timeline.add(Decision.move(self.timeline.frames[-1].turn, source, target))
            case news.LoopDetected(rung, tool, count, strong):
                detail = " more strongly" if strong else ""
                waits, finding = self._waits(), self.run.record.finding
                self.timeline.note(rung, tool, detail, count=count, waits=waits, finding=finding)

    def _waits(self) -> bool:
        """Whether the repeated call is one that lets time pass."""
        record = self.run.record
        if not record.reply.tool_calls:
            return False
        call = record.reply.tool_calls[record.finding.slot if record.finding else 0]
        traits = self.run.opening.traits.get(call.name)
        return bool(traits and traits.waits) or heuristics.is_wait(call.name, fields_of(call))

    def _stopped_by_ladder(self, reason: StopReason) -> bool:
        noted = [each.kind for each in self.timeline.frames[-1].items if isinstance(each, Decision)]
        return reason == StopReason.TOOL_LOOP_TERMINATED and "stop" in noted


class _EmptyView(View):
    """Shows the user messages and nudges that the model would be sent, and stores nothing.

    No model reads a replay, and a view that stays empty costs nothing to collapse.
    """

    def __init__(self, timeline: Timeline) -> None:
        super().__init__((), 0)
        self._show = timeline.show

    def add(self, message: Message) -> None:
        if message.role == "user":
            self._show(message)

    def replace(self, old: Message, new: Message) -> None:
        self._show(Message("user", new.nudge, name=HARNESS))


def arguments_of(call: ToolCall) -> dict[str, Any] | None:
    """A call's arguments, or None if they are no JSON object."""
    try:
        return arguments.parse(call.arguments)
    except arguments.UnparseableError:
        return None


def fields_of(call: ToolCall) -> dict[str, object]:
    return arguments_of(call) or {}
