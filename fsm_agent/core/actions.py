"""The actions that a row can name under `do`. They update the cursor, and do no I/O."""

from functools import partial
from typing import Any

from attrs import evolve

from fsm_agent.core import batch, effects
from fsm_agent.core.budgets import BUDGETS
from fsm_agent.core.control import Status, StopReason
from fsm_agent.core.cursor import Cursor
from fsm_agent.core.events import (
    Amended,
    CallPaused,
    CallWaits,
    CheckFailed,
    Clear,
    Decided,
    Failed,
    FollowUp,
    Recovered,
    Ruled,
    Scored,
    Steer,
    Summarized,
    SwitchRetry,
    ToolDone,
    Unattended,
)
from fsm_agent.core.phases import FINISHED, NO_LIMITS
from fsm_agent.core.registry import Registry
from fsm_agent.spec.table import Word

action = Registry[None]()


@action
def begin(run: Cursor) -> None:
    """Run what precedes the first turn."""
    run.effects.append(effects.Begin())


@action
def call_model(run: Cursor) -> None:
    """Start a model call, and with it a new turn."""
    _forget_turn(run)
    compaction = run.settings.compaction if run.shortening == "not yet" else None
    size = compaction.at_tokens if compaction else None
    run.effects.append(effects.CallModel(run.operation, *_left(run), size))


@action
def fall_back(run: Cursor) -> None:
    """Go on with the next fallback model, if there is one. It gets its own retries."""
    if run.settings.fallback[run.fallback :]:
        run.fallback, run.retries = run.fallback + 1, 0
        run.compacted = run.corrected = False
        run.effects.append(effects.FallBack(run.fallback))


@action
def plan_summary(run: Cursor) -> None:
    """Make a summary due, so that its call passes the budget gate."""
    run.shortening = "due"


@action
def summarize(run: Cursor) -> None:
    """Start a model call that sums up the old turns. It is no iteration."""
    _forget_turn(run)
    run.effects.append(effects.Summarize(run.operation, *_left(run)))


@action.on(Summarized)
def keep_summary(run: Cursor, event: Summarized) -> None:
    """Put the summary in the place of the old turns, in what the model sees."""
    run.shortening = "done"
    run.effects.append(effects.Shorten(with_summary=True))


@action
def prune(run: Cursor) -> None:
    """Shorten what the model sees ahead of time, with no summary."""
    run.shortening = "done"
    run.effects.append(effects.Shorten(with_summary=False))


@action
def review_reply(run: Cursor) -> None:
    """Show the reply to the hooks."""
    run.effects.append(effects.ReviewReply(run.operation))


@action.on(Failed)
def back_off(run: Cursor, event: Failed) -> None:
    """Use up a retry, and start its countdown."""
    run.retries += 1
    run.effects.append(effects.BackOff(run.operation, run.retries, event.retry_after))


@action
def compact(run: Cursor) -> None:
    """Shorten what the model sees."""
    run.compacted = True
    run.effects.append(effects.Compact())


@action
def correct(run: Cursor) -> None:
    """Tell the model that its reply was unusable."""
    run.corrected = True
    run.effects.append(effects.Correct())


@action
def reject_answer(run: Cursor) -> None:
    """Tell the model why its answer was not accepted."""
    run.effects.append(effects.RejectAnswer())


@action
def judge_calls(run: Cursor) -> None:
    """Judge the calls that have no verdict: refuse the invalid, and those that break a policy."""
    run.slots, refusals = batch.judge(run)
    for each in refusals:
        _decline(run, each.slot, each.cause, each.policy)
    _share_results(run)


@action
def hold_calls(run: Cursor) -> None:
    """Make every call that was about to run wait for approval."""
    for index, slot in enumerate(run.slots):
        if slot.status == "queued" and not slot.approved:
            _update(run, index, status="unapproved")


@action
def ask(run: Cursor) -> None:
    """Ask a person about the calls that wait for approval. On `recovered`, `judge_calls` first."""
    if isinstance(run.event, Recovered):
        judge_calls(run)
    waiting = [index for index, slot in enumerate(run.slots) if slot.awaits_decision]
    run.effects.append(effects.Ask(run.operation, tuple(waiting)))


@action.on(Unattended)
def suspend(run: Cursor, event: Unattended) -> None:
    """Return the run as `paused`, to be resumed with decisions."""
    run.effects.append(effects.Suspend())


@action.on(Unattended)
def deny_waiting(run: Cursor, event: Unattended) -> None:
    """Deny every call that waits for approval."""
    apply_decisions(run, Decided(denied=tuple(range(len(run.slots)))))


@action.on(Decided)
def apply_decisions(run: Cursor, event: Decided) -> None:
    """Refuse the denied calls, and release the approved. A paused sub-agent goes on either way."""
    for index, slot in enumerate(run.slots):
        if slot.status == "paused" and index in (*event.approved, *event.denied):
            _start(run, index)
        elif slot.status == "unapproved" and index in event.denied:
            _decline(run, index, "denied")
        elif slot.status == "unapproved" and index in event.approved:
            _update(run, index, status="queued", approved=True)
    _share_results(run)


@action
def run_tools(run: Cursor) -> None:
    """Start the calls whose turn has come, or have the rules judge them. A move goes first."""
    for index in batch.open_wave(run) if run.move is None else ():
        slot = run.slots[index]
        if slot.status == "queued" and not slot.call.ruled:
            _start(run, index)
        elif slot.status == "queued" and all(run.slots[at].answered for at in slot.call.after):
            _update(run, index, status="judging")
            run.effects.append(effects.Judge(run.operation, index))


@action.on(Ruled)
def start_call(run: Cursor, event: Ruled) -> None:
    """Start the call that was judged."""
    if event.slot in range(len(run.slots)):
        _start(run, event.slot)


@action.on(Ruled)
def hold_call(run: Cursor, event: Ruled) -> None:
    """Make the call that was judged wait for approval."""
    if event.slot in range(len(run.slots)):
        _update(run, event.slot, status="unapproved", approved=False)


@action.on(CallPaused)
def pause_call(run: Cursor, event: CallPaused) -> None:
    """Make a sub-agent's call wait for decisions on the calls below it."""
    if event.slot in range(len(run.slots)):
        _update(run, event.slot, status="paused", waiting=False)


@action.on(Ruled)
def refuse_call(run: Cursor, event: Ruled) -> None:
    """Refuse the call that was judged, and tell the model which rules it breaks."""
    if event.slot in range(len(run.slots)):
        _decline(run, event.slot, "rule")
        _share_results(run)


@action
def change_phase(run: Cursor) -> None:
    """Take the move that a call has led to. A phase with another model starts with that model."""
    if run.move is not None:
        if run.move != FINISHED and run.settings.changes_model(run.phase, run.move):
            run.fallback = 0
        _enter(run, run.move)


@action
def leave_spent_phase(run: Cursor) -> None:
    """Go to the phase that `when_spent` names."""
    if (book := run.settings.phased) and (target := book.phase(run.phase).when_spent):
        _enter(run, book.place_of(target))


@action
def send_back(run: Cursor) -> None:
    """Tell the model that it may not finish in this phase."""
    run.effects.append(effects.SendBack())


@action
def score_answer(run: Cursor) -> None:
    """Take as the score how many answers in a row were sent back, clamped as in `note_score`."""
    run.sent_back = min(run.sent_back, run.settings.loop_detection.max_repeats_before_stop) + 1
    run.score = _clamped(run, run.sent_back)


@action.on(ToolDone)
def record_result(run: Cursor, event: ToolDone) -> None:
    """Keep a call's result, and move the policies on."""
    run.move = run.move if event.move is None else event.move
    _keep_result(run, event.slot, ran=event.outcome != "denied", ok=event.outcome == "ok")


@action.on(CheckFailed)
def deny_call(run: Cursor, event: CheckFailed) -> None:
    """Deny the call, and tell the model that its check failed."""
    _keep_result(run, event.slot, ran=False, ok=False)


@action.on(Amended)
def judge_again(run: Cursor, event: Amended) -> None:
    """Hold changed arguments to the policies. An approval does not carry over to them."""
    if event.slot not in range(len(run.slots)):
        return
    if event.rejected_by is not None:
        _decline(run, event.slot, "policy", event.rejected_by)
        _share_results(run)
    else:
        status = "unapproved" if run.slots[event.slot].approved else "queued"
        _update(run, event.slot, status=status, approved=False, amended=True, waiting=False)


@action.on(CallWaits)
def note_waiting(run: Cursor, event: CallWaits) -> None:
    """Keep whether a call's tool has yet to start, so that a crash or an ending can tell."""
    if event.slot in range(len(run.slots)):
        _update(run, event.slot, waiting=event.waiting)


@action
def recover_calls(run: Cursor) -> None:
    """Queue each call that is idempotent or had not started, else say its outcome is unknown."""
    for index, slot in enumerate(run.slots):
        if slot.status == "judging":
            _update(run, index, status="queued")
        elif slot.status == "running":
            _update(run, index, status="queued", waiting=False, crashed=slot.may_have_run)
            if slot.may_have_run and not slot.call.idempotent:
                _decline(run, index, "crashed")
    judge_calls(run)  # those that new guards apply to
    run.scoring = "not yet"


@action
def score_batch(run: Cursor) -> None:
    """Ask the detector about the finished batch."""
    run.scoring = "under way"
    run.effects.append(effects.ScoreBatch(run.operation))


@action.on(Scored)
def note_score(run: Cursor, event: Scored) -> None:
    """Take the score, clamped to one above the highest rung delivered so that none is skipped."""
    run.scoring, run.score = "done", _clamped(run, event.score)


@action
def nudge(run: Cursor) -> None:
    """Add a nudge to the repeated call's result: gentle on the first rung, stronger above it."""
    first = run.settings.loop_detection.max_repeats_before_nudge + 1
    run.rung = max(run.rung, run.score)
    run.effects.append(effects.Nudge(strong=bool(run.score > first)))


@action
def reprompt(run: Cursor) -> None:
    """Collapse the repeats, quote the last result and ask the model what happened."""
    run.rung = max(run.rung, run.score)
    run.effects.append(effects.Reprompt())


@action.on(Steer)
def queue_steering(run: Cursor, event: Steer) -> None:
    """Hold a steering message."""
    run.steering = True
    run.effects.append(effects.Enqueue("steering"))


@action.on(FollowUp)
def queue_follow_up(run: Cursor, event: FollowUp) -> None:
    """Hold a follow-up."""
    run.follow_ups += 1
    run.effects.append(effects.Enqueue("follow_up"))


@action
def deliver_steering(run: Cursor) -> None:
    """Deliver all steering, if there is any. A person's message starts the ladder again."""
    if run.steering:
        run.steering, run.rung, run.sent_back = False, 0, 0
        run.effects.append(effects.Deliver("steering"))


@action
def deliver_follow_up(run: Cursor) -> None:
    """Deliver the oldest follow-up, if there is one. The ladder starts again."""
    if run.follow_ups > 0:
        run.follow_ups, run.rung, run.sent_back = run.follow_ups - 1, 0, 0
        run.effects.append(effects.Deliver("follow_up"))


@action.on(Clear)
def clear_queues(run: Cursor, event: Clear) -> None:
    """Empty the queues that the event names."""
    if event.steering:
        run.steering = False
        run.effects.append(effects.Discard("steering"))
    if event.follow_ups:
        run.follow_ups = 0
        run.effects.append(effects.Discard("follow_up"))


@action.on(SwitchRetry)
def switch_retry(run: Cursor, event: SwitchRetry) -> None:
    """Switch retry on or off for later failures."""
    run.retry_on = event.enabled


@action
def mark_last_turn(run: Cursor) -> None:
    """Let this turn finish, and no other start."""
    run.last_turn = True


def _finish(reason: StopReason, run: Cursor) -> None:
    for index, slot in enumerate(run.slots):
        if not slot.answered and slot.status != "sharing":
            _decline(run, index, "interrupted" if slot.may_have_run else "not_started")
    _share_results(run)
    run.stop_reason = reason
    run.effects.append(effects.Finish(reason))


for _name, _reason in {
    "finish_completed": StopReason.COMPLETED,
    **{budget.action: budget.reason for budget in BUDGETS},
    "finish_tool_loop": StopReason.TOOL_LOOP_TERMINATED,
    "finish_stopped": StopReason.STOPPED,
    "finish_cancelled": StopReason.CANCELLED,
    "finish_truncated": StopReason.OUTPUT_TRUNCATED,
    "finish_refused": StopReason.REFUSED,
    "finish_error": StopReason.ERROR,
}.items():
    action.add(
        _name, partial(_finish, _reason), Word(f"Answer every open call, and end as {_reason}.")
    )


def _forget_turn(run: Cursor) -> None:
    run.reply, run.slots, run.scoring, run.score = None, (), "not yet", 0


def _clamped(run: Cursor, score: int) -> int:
    ladder = run.settings.loop_detection
    return min(score, max(run.rung, ladder.max_repeats_before_nudge) + 1) if ladder.enabled else 0


def _enter(run: Cursor, place: int) -> None:
    run.move = None
    if place != FINISHED and (phase := run.settings.phase(place)):
        counters = (getattr(run, each.counter) for each in BUDGETS)
        run.phase, run.sent_back = place, 0
        run.entered = () if phase.limits == NO_LIMITS else tuple(counters)
    run.effects.append(effects.ChangePhase(place))


def _start(run: Cursor, index: int) -> None:
    slot = run.slots[index]
    shares = _shares(run) if slot.call.spends else (None, None)
    _update(run, index, status="running")
    resumes = slot.status == "paused"
    run.effects.append(effects.StartTool(run.operation, index, slot.amended, *shares, resumes))


def _left(run: Cursor) -> tuple[int | None, float | None]:
    """The tokens and the dollars left, each if it has a budget."""
    tokens, dollars = run.settings.limits.tokens, run.settings.limits.dollars
    return (
        max(tokens - run.tokens, 0) if tokens > 0 else None,
        max(dollars - run.dollars, 0) if dollars > 0 else None,
    )


def _shares(run: Cursor) -> tuple[int | None, float | None]:
    """The sub-agents of a wave get equal shares of what is left."""
    wave, waiting = batch.current_wave(run), ("unapproved", "queued", "judging", "running")
    slots = [
        slot
        for at, slot in enumerate(run.slots)
        if slot.is_under_way or (at in wave and slot.status in waiting)
    ]
    spenders = max(sum(each.call.spends for each in slots), 1)
    tokens, dollars = _left(run)
    return (
        None if tokens is None else tokens // spenders,
        None if dollars is None else dollars / spenders,
    )


def _update(run: Cursor, index: int, **changes: Any) -> None:
    run.slots = (*run.slots[:index], evolve(run.slots[index], **changes), *run.slots[index + 1 :])


def _answer(run: Cursor, index: int, status: Status) -> None:
    """Mark a call as answered. Clearing its flags leaves fewer states to verify."""
    _update(run, index, status=status, approved=False, amended=False, waiting=False, crashed=False)


def _keep_result(run: Cursor, index: int, *, ran: bool, ok: bool) -> None:
    if index not in range(len(run.slots)):
        return
    if ran := ran or run.slots[index].crashed:
        _count_run(run, index, ok=ok)
    _answer(run, index, "done" if ran else "refused")
    run.effects.append(effects.KeepResult(index))
    _share_results(run)


def _decline(run: Cursor, index: int, cause: effects.Cause, policy: int | None = None) -> None:
    if crashed := run.slots[index].crashed:
        _count_run(run, index, ok=False)
    _answer(run, index, "done" if crashed else "refused")
    run.effects.append(effects.Decline(index, cause, policy))


def _share_results(run: Cursor) -> None:
    for index, slot in enumerate(run.slots):
        if slot.status == "sharing" and slot.source is not None and run.slots[slot.source].answered:
            _answer(run, index, "done")
            run.effects.append(effects.ShareResult(index, slot.source))


def _count_run(run: Cursor, index: int, *, ok: bool) -> None:
    if run.policies:
        tool = run.slots[index].call.tool
        others = batch.other_calls(run.slots, index, run.settings.parallel_tool_calls)
        run.policies = tuple(
            policy.after(state, tool, ok, others)
            for policy, state in zip(run.settings.policies, run.policies, strict=True)
        )
