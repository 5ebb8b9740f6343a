"""Checks each step of the core against the properties, from its event and its effects alone.

The monitor keeps its own counts. It reads the core's counters only to compare them with those.
"""

from operator import attrgetter
from typing import Any, Literal

from attrs import define, fields

from fsm_agent.core import effects, events
from fsm_agent.core.budgets import BUDGETS, Limits
from fsm_agent.core.control import Control, StopReason
from fsm_agent.core.machine import Step
from fsm_agent.core.phases import FINISHED, NO_LIMITS
from fsm_agent.core.settings import Settings
from fsm_agent.spec.table import TERMINATED, Spec
from fsm_agent.verification.call_monitor import CallMonitor
from fsm_agent.verification.host_model import DEADLINES, Host, counters
from fsm_agent.verification.properties import Broken

MonitorState = tuple[Any, ...]  # a monitor's fields, less its settings, as a hashable value
Rung = Literal["nudge", "strong nudge", "re-prompt", "stop"]

_SHARED = {"tokens": "allowance", "dollars": "dollars"}  # budgets, and the effects' fields for them
_PLACES = {budget.field: place for place, budget in enumerate(BUDGETS)}
_NOTHING = (0,) * len(BUDGETS)
_MUST_END_AS: dict[type, StopReason] = {
    events.Cancel: StopReason.CANCELLED,
    events.Stop: StopReason.STOPPED,
    events.HookFailed: StopReason.ERROR,
    **{kind: budget.reason for kind, budget in DEADLINES.items()},
}
_MAY_END_AS = {events.CheckFailed: [StopReason.ERROR], events.Unattended: [StopReason.CANCELLED]}
_NEED_ALL_RESULTS = (
    *(effects.CallModel, effects.ScoreBatch, effects.Finish, effects.Deliver, effects.Compact),
    *(effects.Correct, effects.RejectAnswer, effects.SendBack, effects.Nudge, effects.Reprompt),
    *(effects.Summarize, effects.Shorten, effects.FallBack),
)


@define
class Monitor(CallMonitor):
    used: tuple[float, ...] = _NOTHING
    failure: str = ""  # the kind of the last model call's failure
    retries: int = 0
    retry_on: bool = True
    fallback: int = 0  # models given up
    oversized: bool = False  # a request was held back, and has not been shortened
    reply: str = ""  # the kind of the last model call's reply
    unscored: bool = False
    due: int = 0  # the score that the ladder has yet to act on
    climbed: int = 0  # the highest score that it has acted on
    steering: bool = False
    follow_ups: int = 0
    winding_down: bool = False
    ended: StopReason | None = None
    scores_answers: bool = True  # an older spec rejects an answer without counting it
    sent_back: int = 0  # answers in a row
    phase: int = 0  # FINISHED once a call has led there
    move: int | None = None  # the phase that a call has led to
    entered: tuple[float, ...] = _NOTHING  # what was used when this stay began, if it has limits

    @property
    def state(self) -> MonitorState:
        state: MonitorState = _state(self)
        return state

    def watch(self, before: Control, event: events.Event, step: Step, host: Host) -> None:
        """Record and check the step of an event that is not late. Raises `Broken`."""
        if self.ended:
            if step.effects or step.control != before:
                raise Broken("finality", f"{event.name} changes a run that has ended.")
            return
        # Hosts put no usage on an event that may be ignored, but a sub-agent's must not be lost.
        if step.rows or isinstance(event, events.Spent):
            self._count(event)
        if step.rows or not isinstance(event, events.CallWaits):
            self._record(event, host)
        if isinstance(event, events.Unattended):  # the spec may deny in the absent person's place
            declined = [x.slot for x in step.effects if isinstance(x, effects.Decline)]
            resumed = [
                x.slot for x in step.effects if isinstance(x, effects.StartTool) and x.resumes
            ]
            self.decided(events.Decided(denied=(*declined, *resumed)))
        for effect in step.effects:
            self._judge(effect, event, step)
        self.expect_kept()
        self.expire_verdicts()
        self._expect_moved("the step ends")
        self._check_obeyed(event, step, host)
        self._audit(before, event, step)

    def _count(self, event: events.Event) -> None:
        totals = []
        for budget, used in zip(BUDGETS, self.used, strict=True):
            amount = getattr(event, budget.fact) if budget.fact else event.name == "received"
            totals.append(max(used, amount) if budget.is_duration else used + amount)
        self.used = tuple(totals)

    def _record(self, event: events.Event, host: Host) -> None:
        match event:
            case events.Ruled():
                self.ruled(event)
            case events.CallReport():
                if isinstance(event, events.ToolDone) and self.is_running(event.slot):
                    self.move = event.move
                self.reported(event.substitute() or event, event.slot)
            case events.Received():
                self.retries, self.reply = 0, _reply_kind(event)
                self.unscored = bool(event.calls) and self.settings.loop_detection.enabled
                self.sent_back = 0 if event.calls else self.sent_back
                self.open_batch(event.calls)
            case events.Failed():
                self.failure = event.kind
            case events.Oversized():
                self.oversized = True
            case events.Decided():
                self.decided(event)
            case events.Recovered():
                self.move = event.move
                self.recovered(event, in_review=host.stage == effects.ReviewReply.name)
            case events.Counted():
                self.move = event.move
            case events.Scored() if self.unscored:
                self.unscored = False
                self._score(event.score)
            case events.SwitchRetry():
                self.retry_on = event.enabled
            case events.WindDown():
                self.winding_down = True

    def _judge(self, effect: effects.Effect, event: events.Event, step: Step) -> None:
        if self.ended:
            raise Broken("finality", f"{effect.name} follows the end of the run.")
        if isinstance(effect, _NEED_ALL_RESULTS):
            self.expect_answered(effect)
        if getattr(effect, "operation", step.control.operation) != step.control.operation:
            raise Broken("host_protocol", f"{effect.name} has a stale operation id.")
        match effect:
            case effects.Finish():
                self._finish(effect.reason, event)
            case effects.CallModel():
                self._call_model(effect)
            case effects.Summarize() | effects.Shorten():
                self._shorten(effect, event)
            case effects.FallBack():
                self._fall_back(effect.model)
            case effects.StartTool():
                self._start_tool(effect)
            case effects.Judge():
                self._expect_moved("a call is judged")
                self.judge(effect.slot)
            case effects.ChangePhase():
                self._change_phase(effect.phase)
            case effects.KeepResult():
                self.keep(effect.slot)
            case effects.Decline():
                self.decline(effect, ending=step.control.stop_reason is not None)
            case effects.ShareResult():
                self.share(effect.slot, effect.source)
            case effects.Ask():
                self.asked(effect)
            case effects.Enqueue() | effects.Deliver() | effects.Discard():
                self._move_input(effect)
            case effects.BackOff():
                self._back_off()
            case effects.Nudge():
                self._climb("strong nudge" if effect.strong else "nudge")
            case effects.Reprompt():
                self._climb("re-prompt")
            case effects.ReviewReply() if not self.reply:
                raise Broken("host_protocol", "the hooks are shown a reply that has not come.")
            case effects.ScoreBatch() if not self.entries:
                raise Broken("host_protocol", "a batch is scored that has no calls.")
            case effects.Correct() if self.reply != "unusable" and self.failure != "repetition":
                raise Broken("host_protocol", "a reply is corrected that was not unusable.")
            case effects.RejectAnswer() if self.reply != "invalid answer":
                raise Broken("host_protocol", "an answer is rejected that was not invalid.")
            case effects.SendBack() if not self.reply.endswith("answer") or self._may_finish():
                raise Broken("phase", "a reply is sent back that the phase accepts.")
            case effects.SendBack():
                self._count_answer()
            case effects.RejectAnswer() if self.scores_answers:
                self._count_answer()

    def _spent(self, limits: Limits, since: tuple[float, ...] = _NOTHING) -> list[StopReason]:
        return [
            budget.reason
            for budget, used, before in zip(BUDGETS, self.used, since, strict=True)
            # With & the prover forks once, where a chain of comparisons would fork twice.
            if (budget.limit(limits) > 0) & (budget.limit(limits) <= used - before)
        ]

    def _spent_in_stay(self) -> list[StopReason]:
        phase = self.settings.phase(self.phase)
        return self._spent(phase.limits, self.entered) if phase else []

    def _when_spent(self) -> int | None:
        book = self.settings.phased
        target = book.phase(self.phase).when_spent if book else None
        return book.place_of(target) if book and target else None

    def _may_finish(self) -> bool:
        phase = self.settings.phase(self.phase)
        return phase is None or phase.may_finish

    def _change_phase(self, place: int) -> None:
        due = self._when_spent() if self.move is None and self._spent_in_stay() else self.move
        if place != due:
            raise Broken("phase", f"the run goes to phase {place}, where nothing has led.")
        phase = None if place == FINISHED else self.settings.phase(place)
        if phase and self.move is not None and self.settings.changes_model(self.phase, place):
            self.fallback = 0
        self.phase, self.move, self.sent_back = place, None, 0
        self.entered = self.used if phase and phase.limits != NO_LIMITS else _NOTHING
        self.expire_verdicts(awaited_too=True)

    def _expect_moved(self, what: str) -> None:
        if self.move is not None:
            raise Broken("phase", f"{what} before the move that a call has led to.")
        if self.phase == FINISHED and self.ended != StopReason.COMPLETED:
            raise Broken("phase", f"{what} after $finish, and the run has not completed.")

    def _count_answer(self) -> None:
        highest = self.settings.loop_detection.max_repeats_before_stop
        self.sent_back = min(self.sent_back, highest) + 1
        if self.settings.loop_detection.enabled:
            self._score(self.sent_back)

    def _score(self, score: int) -> None:
        floor = self.settings.loop_detection.max_repeats_before_nudge
        next_rung = min(score, max(self.climbed, floor) + 1)
        self.due = next_rung if next_rung > floor else 0

    def _call_model(self, effect: effects.CallModel) -> None:
        self._pass_gate(effect)
        if self.steering:
            raise Broken("queued_input", "a model call starts without the queued steering.")
        if self.oversized:
            raise Broken("host_protocol", "an oversized request is sent without being shortened.")

    def _shorten(self, effect: effects.Summarize | effects.Shorten, event: events.Event) -> None:
        if not self.oversized:
            raise Broken("host_protocol", f"{effect.name} is asked for, but nothing is oversized.")
        if isinstance(effect, effects.Summarize):
            self._pass_gate(effect)
        elif effect.with_summary and not isinstance(event, events.Summarized):
            raise Broken("host_protocol", "a summary is kept that has not come.")
        else:
            self.oversized = False

    def _fall_back(self, model: int) -> None:
        if not self.failure and self.reply != "unusable":
            raise Broken("host_protocol", "a model is given up that has not failed.")
        if model != self.fallback + 1 or not self.settings.fallback[self.fallback :]:
            raise Broken("termination", "the run falls back, but not to the next model.")
        self.fallback, self.retries = model, 0

    def _left(self, budget: str) -> float | None:
        limit = getattr(self.settings.limits, budget)
        return limit - self.used[_PLACES[budget]] if limit else None

    def _pass_gate(self, effect: effects.CallModel | effects.Summarize) -> None:
        self._expect_moved("a model call starts")
        if spent := self._spent(self.settings.limits):
            raise Broken("budgets", f"a model call starts although {spent[0]} is due.")
        if self._spent_in_stay():
            raise Broken("budgets", "a model call starts although the phase's budget is spent.")
        for budget, name in _SHARED.items():
            given, left = getattr(effect, name), self._left(budget)
            if (given is None) != (left is None) or given != left:
                raise Broken(
                    "budgets", f"a model call's allowance is not what is left of the {budget}."
                )
        if self.winding_down:
            raise Broken("stop_reason", "a model call starts after the run was asked to wind down.")
        if self.unscored:
            raise Broken("ladder", "a model call starts before the last batch was scored.")
        if self.due:
            raise Broken("ladder", f"a model call starts although a {self._rung()} is due.")
        self.reply = self.failure = ""
        self.close_batch()

    def _start_tool(self, effect: effects.StartTool) -> None:
        if self.reply == "refused":
            raise Broken("forbidden_calls", "a call starts from a reply that was refused.")
        self._expect_moved("a call starts")
        (self.resume if effect.resumes else self.start)(effect.slot)
        for budget, name in _SHARED.items() if self.entries[effect.slot].call.spends else ():
            share, left = getattr(effect, name), self._left(budget)
            if left is not None and (
                share is None or share > max(left, 0) / self.spenders_with(effect.slot)
            ):
                raise Broken("budgets", f"sub-agents may use more {budget} than are left.")

    def _back_off(self) -> None:
        self.retries += 1
        if self.retries > self.settings.retry.retries:
            raise Broken("termination", "a model call is retried more often than is allowed.")
        if self.failure != "retry" or not self.retry_on:
            raise Broken("host_protocol", "a countdown starts for a call that may not be retried.")

    def _rung(self) -> Rung | None:
        ladder = self.settings.loop_detection
        if self.due > ladder.max_repeats_before_stop:
            return "stop"
        if self.due > ladder.max_repeats_before_reprompt:
            return "re-prompt"
        if self.due > ladder.max_repeats_before_nudge + 1:
            return "strong nudge"
        return "nudge" if self.due else None

    def _climb(self, rung: Rung) -> None:
        if rung != (due := self._rung()):
            wanted = f"a {due}" if due else "no rung"
            raise Broken("ladder", f"the ladder gives a {rung} where {wanted} is due.")
        self.climbed, self.due = max(self.climbed, self.due), 0

    def _move_input(self, effect: effects.Enqueue | effects.Deliver | effects.Discard) -> None:
        steering = effect.queue == "steering"
        if isinstance(effect, effects.Deliver):
            if not (self.steering if steering else self.follow_ups):
                raise Broken("queued_input", f"{effect.queue} is delivered from an empty queue.")
            self.climbed, self.due, self.sent_back, self.unscored = 0, 0, 0, False
            self.reply = "answered" if self.reply == "answer" else self.reply
        if steering:
            self.steering = isinstance(effect, effects.Enqueue)
        elif isinstance(effect, effects.Discard):
            self.follow_ups = 0
        else:
            self.follow_ups += 1 if isinstance(effect, effects.Enqueue) else -1

    def _finish(self, reason: StopReason, event: events.Event) -> None:
        demanded = _MUST_END_AS.get(type(event))
        is_true = reason == demanded if demanded else self._has_grounds(reason)
        is_true = is_true or reason in _MAY_END_AS.get(type(event), ())
        if reason == StopReason.TOOL_LOOP_TERMINATED and not demanded:
            self._climb("stop")
        elif not is_true:
            raise Broken("stop_reason", f"the run ends as {reason}, which is not what happened.")
        if reason == StopReason.COMPLETED and self.phase != FINISHED:
            if not self._may_finish():
                raise Broken("phase", "an answer completes the run in a phase that accepts none.")
            if (self.steering or self.follow_ups) and not self.winding_down:
                raise Broken("queued_input", "the run completes although input is queued.")
        self.ended = reason

    def _has_grounds(self, reason: StopReason) -> bool:
        match reason:
            case StopReason.COMPLETED:
                return self.reply == "answer" or self.phase == FINISHED
            case StopReason.REFUSED:
                return self.reply == "refused"
            case StopReason.OUTPUT_TRUNCATED:
                return self.reply == "cut"
            case StopReason.ERROR:
                return bool(self.failure) or self.reply in ("unusable", "invalid answer")
            case StopReason.CANCELLED:
                return self.winding_down
        if reason in self._spent(self.settings.limits):
            return True
        return reason in self._spent_in_stay() and self._when_spent() is None

    def _check_obeyed(self, event: events.Event, step: Step, host: Host) -> None:
        if self.ended and isinstance(event, events.WindDown) and host.is_mid_turn:
            raise Broken("stop_reason", "a wind-down ends the run in the middle of its turn.")
        if self.ended:
            return
        if type(event) in _MUST_END_AS and not (host.paused and isinstance(event, events.Deadline)):
            raise Broken("stop_reason", f"the run goes on after {event.name}.")
        wanted: list[effects.Effect] = []
        if isinstance(event, events.Steer | events.FollowUp):
            wanted = [effects.Enqueue("steering" if event.name == "steer" else "follow_up")]
        elif isinstance(event, events.Clear):
            wanted = [effects.Discard("steering")] if event.steering else []
            wanted += [effects.Discard("follow_up")] if event.follow_ups else []
        done = [
            each for each in step.effects if isinstance(each, effects.Enqueue | effects.Discard)
        ]
        if done != wanted:
            raise Broken("queued_input", f"{event.name} does not change the queues as asked.")

    def _audit(self, before: Control, event: events.Event, step: Step) -> None:
        control = step.control
        if (control.state == TERMINATED) != bool(self.ended) or control.stop_reason != self.ended:
            said = f"ends as {self.ended}" if self.ended else "has no stop reason"
            raise Broken("stop_reason", f"the run {said}, but is in the state {control.state}.")
        if counters(control) != self.used:
            raise Broken("budgets", f"the budgets are miscounted after {event.name}.")
        if (control.steering, control.follow_ups) != (self.steering, self.follow_ups):
            raise Broken("queued_input", f"the queues are miscounted after {event.name}.")
        if self.phase not in (control.phase, FINISHED):
            raise Broken("phase", f"the run is in the wrong phase after {event.name}.")
        if control.operation != before.operation + isinstance(event, events.LastReport):
            raise Broken("host_protocol", f"after {event.name}, late results cannot be told apart.")


_state = attrgetter(*(each.name for each in fields(Monitor)[1:]))


def new_monitor(settings: Settings, spec: Spec) -> Monitor:
    marks = (0,) * len(settings.policies)
    return Monitor(settings, marks, marks, scores_answers=spec.does("score_answer"))


def _reply_kind(reply: events.Received) -> str:
    if reply.finish == "refused":
        return "refused"
    if reply.finish != "stop":
        return "cut" if reply.finish == "length" else "unfinished"
    if reply.calls:
        return "calls"
    return "unusable" if reply.unusable else "invalid answer" if reply.invalid_answer else "answer"
