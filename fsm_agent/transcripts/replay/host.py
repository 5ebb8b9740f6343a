"""The host of a replay. It takes its entries from a recording, and notes what the machine does."""

import contextlib
from collections.abc import Callable, Iterable, Iterator

from fsm_agent import events as news
from fsm_agent.conversation import arguments, estimates, heuristics
from fsm_agent.conversation.messages import HARNESS, Message, ToolCall, Usage
from fsm_agent.conversation.view import View
from fsm_agent.core import effects, events
from fsm_agent.core.control import StopReason
from fsm_agent.core.machine import Step
from fsm_agent.runtime.entries import Entry, Opening
from fsm_agent.runtime.loop import drive
from fsm_agent.runtime.state import RunState
from fsm_agent.transcripts.replay.report import Intervention
from fsm_agent.transcripts.replay.timeline import Decision, Frame, Item, Kind, Timeline


class ReplayHost:
    """Plays one run. Its turns are numbered on from `turns_before`."""

    def __init__(self, opening: Opening, timeline: Timeline, turns_before: int = 0) -> None:
        self.run, self.timeline = RunState(opening), timeline
        self._turns_before = turns_before
        self._entries: Iterator[Entry] = iter(())
        self._upcoming: list[Item] = list(opening.messages)
        self._allowance: int | None = None

    def play(self, entries: Iterable[Entry]) -> None:
        """The host never waits, so the loop runs to its end without an event loop."""
        record = self.run.record
        idle = record.publish, record.view, self._entries
        record.publish, record.view, self._entries = (
            self._hear,
            _EmptyView(self._show),
            iter(entries),
        )
        try:
            with contextlib.suppress(StopIteration):
                drive(self.run, self).send(None)
        finally:  # these refer back to the host, and the cycle would keep the run in memory
            record.publish, record.view, self._entries = idle

    async def next_entry(self) -> Entry | None:
        return next(self._entries, None)

    def write(self, entry: Entry, step: Step) -> None:
        before, after = self.run.control, step.control
        turn = self._turns_before + before.iterations + (before.reply is None)
        items, self._upcoming = self._upcoming, []
        frame = Frame(turn, items, step.rows, after.iterations, after.tokens, after.elapsed)
        self.timeline.frames.append(frame)

    def start(self, effect: effects.Effect) -> None:
        calls = self.run.record.calls
        match effect:
            case effects.CallModel(_, allowance):
                self._allowance = allowance
            case effects.Decline(slot, _, int(policy)):
                self._note("refusal", calls[slot].name, str(self.run.settings.policies[policy]))
            case effects.Ask(_, slots) if self.timeline.frames[-1].rows[0].event != "recovered":
                self._note("pause", ", ".join(dict.fromkeys(calls[at].name for at in slots)))
            case effects.BackOff(_, attempt):
                self._note("retry", detail=str(attempt))
            case effects.Compact():
                self._note("compaction")
            case effects.Correct() | effects.RejectAnswer():
                self._note("correction")
            case effects.Finish(reason) if not self._stopped_by_ladder(reason):
                self._note("end", detail=reason.value)

    def show_next(self, items: Iterable[Item]) -> None:
        """Show these with the next step."""
        self._upcoming += items

    def interruption(self, entry: Entry) -> Entry | None:
        """What a live host's timer or its count of the stream would have raised first."""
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
                self._show(message)
            case news.LoopDetected(rung, tool, count, strong):
                self._note(rung, tool, " more strongly" if strong else "", count)
                turn = self.timeline.frames[-1].turn
                self.timeline.interventions.append(
                    Intervention(turn, tool, rung, count, self._waits())
                )

    def _waits(self) -> bool:
        record = self.run.record
        call = record.reply.tool_calls[record.finding.slot if record.finding else 0]
        traits = self.run.opening.traits.get(call.name)
        return bool(traits and traits.waits) or heuristics.is_wait(call.name, fields_of(call))

    def _stopped_by_ladder(self, reason: StopReason) -> bool:
        noted = [each.kind for each in self.timeline.frames[-1].items if isinstance(each, Decision)]
        return reason == StopReason.TOOL_LOOP_TERMINATED and "stop" in noted

    def _note(self, kind: Kind, tool: str = "", detail: str = "", count: int = 0) -> None:
        decision = Decision(self.timeline.frames[-1].turn, kind, tool, detail, count)
        self.timeline.decisions.append(decision)
        self._show(decision)

    def _show(self, item: Item) -> None:
        self.timeline.frames[-1].items.append(item)


class _EmptyView(View):
    """No model reads a replay, so this view stays empty, and collapsing it costs nothing.

    It only passes on what is said to the model.
    """

    def __init__(self, show: Callable[[Message], None]) -> None:
        super().__init__((), 0)
        self._show = show

    def add(self, message: Message) -> None:
        if message.role == "user":
            self._show(message)

    def replace(self, old: Message, new: Message) -> None:
        self._show(Message("user", new.nudge, name=HARNESS))


def fields_of(call: ToolCall) -> dict[str, object]:
    """A call's arguments, or none if they are no JSON object."""
    try:
        return arguments.parse(call.arguments)
    except arguments.UnparseableError:
        return {}
