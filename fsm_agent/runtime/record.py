"""Builds a run's conversation from its entries and effects. It performs no I/O."""

import json
from collections import deque
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any, Literal, TypeVar

from attrs import evolve

from fsm_agent import events as news
from fsm_agent.conversation import arguments, originals, wording
from fsm_agent.conversation.history import answer
from fsm_agent.conversation.messages import HARNESS, Message, ToolCall, Usage
from fsm_agent.conversation.repeats import Detector, Finding, Traits
from fsm_agent.conversation.view import View
from fsm_agent.core import effects, events
from fsm_agent.core.control import Slot, StopReason
from fsm_agent.core.machine import Step
from fsm_agent.core.phases import FINISHED
from fsm_agent.result import ParsedCall
from fsm_agent.rules import advice
from fsm_agent.runtime.entries import Child, Entry, Opening
from fsm_agent.runtime.ledgers import Ledgers

CHANGED = "_changed"  # ends the pending id of a call that is put up for approval a second time

_DECLINED = {
    "not_started": wording.NOT_STARTED,
    "interrupted": wording.INTERRUPTED,
    "crashed": wording.CRASHED,
}


Applier = TypeVar("Applier", bound=Callable[..., None])

APPLIERS: dict[type, Callable[["Record", Any, Entry], None]] = {}  # by kind of effect


def _applies(*kinds: type[effects.Effect]) -> Callable[[Applier], Applier]:
    def register(method: Applier) -> Applier:
        APPLIERS.update(dict.fromkeys(kinds, method))
        return method

    return register


class Record:
    """The messages of a run, what the model sees of them, and the calls of the last reply."""

    def __init__(self, opening: Opening) -> None:
        self.publish: Callable[[news.Event], None] = lambda event: None
        self.view = View(opening.messages, opening.task, opening.instruction)
        self.path = [opening.machine.spec.initial]
        self.usage = Usage()
        self.queues: dict[effects.Queue, deque[Message]] = {
            "steering": deque(),
            "follow_up": deque(),
        }
        self.reply = Message("assistant")
        self.answer = ""
        self.trouble = ""  # the last failure, or the reason that a hook gave for stopping
        self.calls: list[ToolCall] = []  # of the last reply, as repaired, or as a hook left them
        self.changes: dict[int, dict[str, Any]] = {}  # to their arguments, by validation
        self.pending_ids: dict[int, str] = {}  # of the calls that are put up for approval anew
        self.call_ids: dict[str, bool] = {}  # of this run, and whether a person was asked about it
        self.ran: list[tuple[tuple[Slot, ...], int, bool]] = []  # batch, slot, and if it succeeded
        self.finding: Finding | None = None  # what the detector made of them
        self.done_once: dict[str, Message] = {}  # the results of `once` calls, by `identities`
        self.children: dict[int, Child] = {}  # the sub-agents that have paused, by slot
        self.below: dict[str, bool | str] = {}  # the last decisions on their calls
        self.room = 0  # the size that the view is to come down to
        self.ledgers = Ledgers(opening)
        self.said = next((x.content for x in reversed(opening.messages) if x.from_person), "")

        self.settings = opening.settings
        self._detector, self._traits = _detector(opening), opening.traits
        self._model = opening.model
        self._messages = list(opening.messages)
        self._slots: tuple[Slot, ...] = ()
        self._results: dict[int, Message] = {}
        self._results_at: int | None = None  # where they stand in the messages, once all are in
        self._notes: dict[int, str] = {}
        self._originals: dict[int, originals.Original] = {}  # of the repaired calls
        self._interrupted: set[int] = set()  # the calls that were running at a crash
        self._paused: list[int] = []  # the sub-agents that were paused before this step
        self._complaint = ""  # why the last reply's answer is not of the output type
        self._sent_back = 0  # answers in a row
        self.streaming = False

    @property
    def messages(self) -> list[Message]:
        unplaced = sorted(self._results.items()) if self._results_at is None else ()
        return self._messages + [result for _, result in unplaced]

    def pending_id(self, slot: int) -> str:
        """The id by which a person decides on a call."""
        return self.pending_ids.get(slot, self.calls[slot].id)

    def pending_below(self, slot: int) -> list[ParsedCall]:
        """The calls that a paused sub-agent waits on. Each id begins with that of its own call."""
        calls = self.children[slot].pending
        return [
            ParsedCall(f"{self.calls[slot].id}/{x.id}", x.name, deepcopy(x.arguments))
            for x in calls
        ]

    def arguments(self, slot: int) -> dict[str, Any]:
        """A new copy of the arguments that a valid call is judged by, and runs with."""
        return arguments.parse(self.calls[slot].arguments) | deepcopy(self.changes.get(slot, {}))

    def identities(self, call: ToolCall, changes: Mapping[str, Any]) -> tuple[str, str]:
        """What calls have in common that do the same: as validated, and as written."""
        written, cosmetic = (
            arguments.parse(call.arguments),
            self._traits.get(call.name, Traits()).cosmetic,
        )
        first, second = (
            call.name + arguments.canonical(json.dumps(each), omit=cosmetic)
            for each in ({**written, **changes}, written)
        )
        return first, second

    def apply(self, entry: Entry, step: Step) -> None:
        before, self._slots = self._slots, step.control.slots
        self._sent_back = step.control.sent_back
        self._paused = [at for at, slot in enumerate(before) if slot.status == "paused"]
        self._note(entry, step)
        for row in step.rows:
            if row.target is not None:
                self.path.append(row.target)
                self.publish(news.StateChanged(row.source, row.target, row.event))
        # Input that the same step's ending keeps from the model stays queued, and so comes back.
        ended = step.control.stop_reason is not None
        for effect in step.effects:
            if not (ended and isinstance(effect, effects.Deliver)):
                self._follow(effect, entry)
        if self.settings.rulebooks:
            self.ledgers.apply(entry, step, before, self.settings, self.publish)

    def note_calls(self, entry: Entry, step: Step) -> None:
        """Keep the calls of a new reply, a call's new arguments, or its paused sub-agent."""
        event = entry.event
        if isinstance(event, events.Received):
            self.calls = list(_payload(entry).tool_calls)
            self.changes, self.pending_ids, self.children = dict(entry.changes or {}), {}, {}
        elif isinstance(event, events.CallPaused) and entry.child is not None:
            earlier = self.children[event.slot].lines if event.slot in self.children else ()
            self.children[event.slot] = Child(earlier + entry.child.lines, entry.child.pending)
        elif isinstance(event, events.Recovered):
            self.changes.update(entry.changes or {})
        elif isinstance(event, events.Amended):
            call = self.calls[event.slot] = evolve(self.calls[event.slot], arguments=entry.text)
            self.changes.update(entry.changes or {})
            # A decision on the old arguments must not cover these. Older records keep the id.
            if entry.changes and step.control.slots[event.slot].status == "unapproved":
                self.pending_ids[event.slot] = call.id + CHANGED

    def _note(self, entry: Entry, step: Step) -> None:
        if entry.usage is not None:
            self.usage += entry.usage
            self.publish(news.TokensSpent(entry.usage))
        self.note_calls(entry, step)
        match entry.event:
            case events.Received() as event:
                self._receive(event, entry)
                self.publish(news.ReplyReceived(self.reply, step.control.iterations))
                for slot, each in self._originals.items():
                    call = self.calls[slot]
                    self.publish(news.CallRepaired(call, each.of(call), each.markup))
            case events.Scored():
                self.finding = entry.finding
            case events.Decided():
                self._notes.update(entry.notes or {})
                self.below = dict(entry.below or {})
            case events.Unattended():
                self.below = {}
            case events.Oversized(room=room):
                self.room = room
            case events.Recovered():
                slots = enumerate(step.control.slots)
                self._interrupted = {at for at, slot in slots if slot.crashed}
            case events.Failed() | events.HookFailed() | events.CheckFailed() | events.Stop():
                self.trouble = entry.text
        if isinstance(entry.event, events.FirstChunk):
            self.streaming = True
        elif self.streaming and any(row.target for row in step.rows):
            self.streaming = False
            self.publish(news.ReplyDropped())

    def _receive(self, event: events.Received, entry: Entry) -> None:
        self.reply = reply = _payload(entry)
        self.answer = "" if reply.tool_calls or event.unusable else reply.content
        self.finding, self.streaming = None, False
        for call in self.calls:
            self.call_ids.setdefault(call.id, False)
        self._results, self._results_at, self._notes = {}, None, dict(entry.notes or {})
        self._complaint, self._interrupted = entry.text, set()
        self._originals = originals.from_text(entry.text, reply) if self.calls else {}
        if event.unusable:
            fault = "a tool call written as text" if reply.content.strip() else "empty"
            self.trouble = f"The model's reply was {fault}, also after a correction."
        self.view.mark_accepted(entry.usage.input_tokens if entry.usage else 0)
        self._messages.append(reply)
        # Reasoning with nothing after it is refused by some providers.
        self.view.add(evolve(reply, native=None) if event.unusable else reply)

    def _follow(self, effect: effects.Effect, entry: Entry) -> None:
        if apply := APPLIERS.get(type(effect)):
            apply(self, effect, entry)

    @_applies(effects.KeepResult, effects.Decline)
    def _give_result(self, effect: effects.KeepResult | effects.Decline, entry: Entry) -> None:
        call, event = self.calls[effect.slot], entry.event
        if self._slots[effect.slot].status == "done":
            ok = isinstance(effect, effects.KeepResult) and getattr(event, "outcome", "") == "ok"
            self.ran.append((self._slots, effect.slot, ok))
            if ok and self._slots[effect.slot].call.once:
                same = self.identities(call, self.changes.get(effect.slot, {}))
                self.done_once |= dict.fromkeys(same, _payload(entry))
        if effect.slot in self._interrupted and not _has_run(effect, entry):
            self._answer(effect.slot, answer(call, wording.CRASHED))
        elif isinstance(effect, effects.Decline) and effect.slot in self._paused:
            waiting = [each.name for each in self.children[effect.slot].pending]
            self._answer(effect.slot, answer(call, wording.left_waiting(waiting)))
        elif isinstance(effect, effects.Decline):
            told = answer(call, self._explain(effect, entry))
            self._answer(effect.slot, evolve(told, is_error=effect.cause != "repeated"))
        else:
            self._answer(effect.slot, _payload(entry))

    @_applies(effects.ShareResult)
    def _share(self, effect: effects.ShareResult, entry: Entry) -> None:
        call_id = self.calls[effect.slot].id
        self._answer(effect.slot, evolve(self._results[effect.source], tool_call_id=call_id))

    @_applies(effects.ScoreBatch)
    def _detect(self, effect: effects.ScoreBatch, entry: Entry) -> None:
        if self._results_at is None or not self.settings.loop_detection.enabled:
            self.finding = self.finding or Finding()
        elif self.finding is None:
            calls = enumerate(self.reply.tool_calls)
            self.finding = self._detector.observe([(c, self._results[at]) for at, c in calls])

    @_applies(effects.Ask)
    def _note_asked(self, effect: effects.Ask, entry: Entry) -> None:
        self.call_ids |= {self.pending_id(slot): True for slot in effect.slots}
        for slot in self.children.keys() & effect.slots:
            self.call_ids |= {call.id: True for call in self.pending_below(slot)}
            self.call_ids[self.calls[slot].id] = True

    @_applies(effects.Enqueue)
    def _enqueue(self, effect: effects.Enqueue, entry: Entry) -> None:
        self.queues[effect.queue].append(_payload(entry))

    @_applies(effects.Deliver)
    def _deliver(self, effect: effects.Deliver, entry: Entry) -> None:
        waiting = self.queues[effect.queue]
        self._detector.clear()
        for _ in range(len(waiting) if effect.queue == "steering" else 1):
            self._add(message := waiting.popleft())
            self.said = message.content if message.from_person else self.said
            self.publish(news.InputDelivered(effect.queue, message))

    @_applies(effects.Discard)
    def _discard(self, effect: effects.Discard, entry: Entry) -> None:
        self.queues[effect.queue].clear()

    @_applies(effects.Compact)
    def _compact(self, effect: effects.Compact, entry: Entry) -> None:
        self.view.compact()
        self._detector.clear()  # asking again for a result that is gone is no loop
        self.publish(news.Compacted())

    @_applies(effects.Shorten)
    def _shorten(self, effect: effects.Shorten, entry: Entry) -> None:
        """The detector keeps its count, or a loop with long results would never be seen."""
        if effect.with_summary:
            self.view.sum_up(self.room, entry.text)
        else:
            self.view.compact(self.room)
        self.publish(news.Compacted(entry.text if effect.with_summary else ""))

    @_applies(effects.FallBack)
    def _fall_back(self, effect: effects.FallBack, entry: Entry) -> None:
        phase = self.settings.phase(self.ledgers.phase)
        names = (phase.model if phase and phase.model else self._model, *self.settings.fallback)
        source, target = map(str, names[effect.model - 1 : effect.model + 1])
        self.publish(news.ModelSwitched(source, target, self.trouble))

    @_applies(effects.ChangePhase)
    def _change_phase(self, effect: effects.ChangePhase, entry: Entry) -> None:
        if effect.phase == FINISHED:
            self.answer = entry.message.content if entry.message else entry.text

    @_applies(effects.Correct, effects.RejectAnswer, effects.SendBack)
    def _correct(self, effect: effects.Effect, entry: Entry) -> None:
        if isinstance(effect, effects.SendBack):
            book, ledgers = self.settings.phased, self.ledgers
            way_on = advice.way_on(book, ledgers.phase) if book else ""
            self.answer, text = "", wording.sent_back(ledgers.phase_name or "", way_on)
        elif isinstance(effect, effects.RejectAnswer):
            self.answer, text = "", wording.rejected_answer(self._complaint)
        elif isinstance(entry.event, events.Failed):
            text = wording.REPEATING
        elif self.reply.content.strip() and self._offers_nothing():
            text = wording.no_tools([each for each in self._messages if each.role == "tool"])
        else:
            text = wording.CALL_AS_TEXT if self.reply.content.strip() else wording.EMPTY_REPLY
        self._add(Message("user", text, name=HARNESS))
        self.publish(news.Corrected(text))

    @_applies(effects.Nudge, effects.Reprompt, effects.Finish)
    def _escalate(self, effect: effects.Effect, entry: Entry) -> None:
        match effect:
            case effects.Nudge(strong):
                self._climb("nudge", strong)
            case effects.Reprompt():
                self._climb("reprompt")
            case effects.Finish(StopReason.TOOL_LOOP_TERMINATED):
                self._climb("stop")

    def _offers_nothing(self) -> bool:
        phase = self.settings.phase(self.ledgers.phase)
        return phase is not None and phase.tools == () and not any(x.choice for x in phase.next)

    def _add(self, message: Message) -> None:
        self._messages.append(message)
        self.view.add(message)

    def _answer(self, slot: int, result: Message) -> None:
        self._results[slot] = result
        if len(self._results) == len(self.calls):
            if self._originals and self._messages[-1] is self.reply:  # the view keeps the repairs
                self._messages[-1] = originals.as_written(self.reply, self._originals)
            self._results_at = len(self._messages)
            for index in range(len(self.calls)):
                self._add(self._results[index])
        self.publish(news.ToolFinished(self.calls[slot], result))

    def _explain(self, decline: effects.Decline, entry: Entry) -> str:
        note = entry.text if decline.cause == "rule" else self._notes.get(decline.slot, "")
        if decline.policy is not None:
            return wording.refused(self.settings.policies[decline.policy])
        return (
            wording.denied(note)
            if decline.cause == "denied"
            else _DECLINED.get(decline.cause, note)
        )

    def _climb(self, rung: Literal["nudge", "reprompt", "stop"], strong: bool = False) -> None:
        finding = self.finding
        if self._sent_back and not self.calls:
            return self._urge(rung, strong)
        if finding is None or self._results_at is None:  # a custom spec may climb with no batch
            return
        call, result = self.reply.tool_calls[finding.slot], self._results[finding.slot]
        done = not finding.fruitless and self._detector.is_done(call, result)
        if rung == "nudge":
            text = wording.nudge(call, result, finding, strong=strong, done=done)
            nudged = evolve(result, nudge=text)
            self._messages[self._results_at + finding.slot] = nudged
            self.view.replace(result, nudged)
        elif rung == "reprompt":
            key = self._detector.key(call, result)
            self.view.collapse(
                lambda other, outcome: (
                    other.name == call.name and self._detector.key(other, outcome) == key
                )
            )
            text = wording.reprompt(call, result, finding)
            if done:
                batch = sorted(self._results.items())[finding.slot :][: wording.QUOTED_RESULTS]
                text = wording.reprompt_when_done(call, [each for _, each in batch], finding)
            self._add(Message("user", text, name=HARNESS))
        self.publish(news.LoopDetected(rung, call.name, finding.count, strong))

    def _urge(self, rung: Literal["nudge", "reprompt", "stop"], strong: bool) -> None:
        """A rung for answers that keep being sent back."""
        if rung != "stop" and (told := self._messages[-1]).name == HARNESS:
            text = wording.answered_again(self._sent_back, last=rung == "reprompt")
            self._messages[-1] = evolve(told, nudge=text)
            self.view.replace(told, self._messages[-1])
        self.publish(news.LoopDetected(rung, "", self._sent_back, strong))


def _detector(opening: Opening) -> Detector:
    detection = opening.settings.loop_detection
    exempt = {name: Traits(exempt=True) for name in detection.exempt_tools}
    return Detector(detection.match, {**opening.traits, **exempt}, opening.detector)


def _has_run(effect: effects.KeepResult | effects.Decline, entry: Entry) -> bool:
    if isinstance(effect, effects.Decline):
        return effect.cause == "interrupted"
    return isinstance(entry.event, events.ToolDone) and entry.event.outcome != "denied"


def _payload(entry: Entry) -> Message:
    if entry.message is None:
        raise LookupError(f"the event {entry.event.name} came without its message")
    return entry.message
