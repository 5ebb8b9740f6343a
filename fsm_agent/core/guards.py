"""The conditions that a row can name under `when`. Each docstring is shown to users."""

from functools import partial

from fsm_agent.core import batch
from fsm_agent.core.budgets import BUDGETS, Budget
from fsm_agent.core.cursor import Cursor
from fsm_agent.core.events import CallReport, Failed, Oversized, Ruled
from fsm_agent.core.phases import FINISHED
from fsm_agent.core.registry import Registry
from fsm_agent.spec.table import Word

guard = Registry[bool]()


def _is_spent(budget: Budget, run: Cursor) -> bool:
    return budget.is_spent(run.settings.limits, run)


def _is_spent_in_stay(budget: Budget, run: Cursor) -> bool:
    phase = run.settings.phase(run.phase) if run.settings.rulebooks else None
    return phase is not None and budget.is_spent_in_stay(phase.limits, run)


for _budget in BUDGETS:
    guard.add(_budget.guard, partial(_is_spent, _budget), Word(_budget.meaning))
for _budget in BUDGETS:
    _meaning = f"This stay in the phase has used up the phase's limit on {_budget.field}."
    guard.add(_budget.stay_guard, partial(_is_spent_in_stay, _budget), Word(_meaning))


@guard
def spent_phase_leads_on(run: Cursor) -> bool:
    """This stay has used up one of the phase's limits, and the phase has a `when_spent`."""
    phase = run.settings.phase(run.phase) if run.settings.rulebooks else None
    if phase is None or phase.when_spent is None:
        return False
    return any(budget.is_spent_in_stay(phase.limits, run) for budget in BUDGETS)


@guard
def move_due(run: Cursor) -> bool:
    """A call has led to a phase."""
    return run.move is not None and run.move != FINISHED


@guard
def finish_due(run: Cursor) -> bool:
    """A call has led to `$finish`."""
    return run.move == FINISHED


@guard
def may_not_finish(run: Cursor) -> bool:
    """The phase accepts no answer."""
    phase = run.settings.phase(run.phase)
    return phase is not None and not phase.may_finish


@guard
def answer_sent_back(run: Cursor) -> bool:
    """The last answer was sent back, and no call has come since."""
    return run.sent_back > 0


@guard.on(Ruled)
def awaits_verdict(run: Cursor, event: Ruled) -> bool:
    """The event is about a call that the rules were asked to judge."""
    return 0 <= event.slot < len(run.slots) and run.slots[event.slot].status == "judging"


@guard.on(Ruled)
def rule_refuses(run: Cursor, event: Ruled) -> bool:
    """A rule refuses the call, or the phase does not offer its tool."""
    return event.verdict == "refuse"


@guard.on(Ruled)
def approval_missing(run: Cursor, event: Ruled) -> bool:
    """A rule or the tool asks for a person's approval, and the call does not have it."""
    slot = run.slots[event.slot] if 0 <= event.slot < len(run.slots) else None
    if slot is None or not (event.verdict == "ask" or slot.call.approval):
        return False
    return event.anew or not slot.approved


@guard
def last_turn_over(run: Cursor) -> bool:
    """The embedder asked to end after the turn."""
    return run.last_turn


@guard.on(Failed)
def wait_outlasts_budget(run: Cursor, event: Failed) -> bool:
    """The provider asks for a wait that is longer than the time left."""
    wait, limit = event.retry_after, run.settings.limits.seconds
    return event.kind == "retry" and wait is not None and 0 < limit < run.elapsed + wait


@guard.on(Failed)
def can_retry(run: Cursor, event: Failed) -> bool:
    """Waiting may help, retry is on, and a retry is left."""
    return event.kind == "retry" and run.retry_on and run.retries < run.settings.retry.retries


@guard.on(Failed)
def context_overflowed(run: Cursor, event: Failed) -> bool:
    """The request was too long for the model."""
    return event.kind == "context_overflow"


@guard.on(Failed)
def stream_repeats(run: Cursor, event: Failed) -> bool:
    """The reply kept repeating itself, and was cut."""
    return event.kind == "repetition"


@guard.on(Failed)
def can_compact(run: Cursor, event: Failed) -> bool:
    """This request has not been compacted yet, and compaction would shorten it."""
    return event.compactable and not run.compacted


@guard
def can_fall_back(run: Cursor) -> bool:
    """A fallback model is left."""
    return bool(run.settings.fallback[run.fallback :])


@guard.on(Oversized)
def summary_wanted(run: Cursor, event: Oversized) -> bool:
    """Summaries are on, and there are old turns to sum up."""
    compaction = run.settings.compaction
    return compaction is not None and compaction.summarize and event.has_old_turns


@guard
def summary_due(run: Cursor) -> bool:
    """A summary is planned, and has neither come nor failed."""
    return run.shortening == "due"


@guard
def reply_received(run: Cursor) -> bool:
    """The current model call has its whole reply."""
    return run.reply is not None


@guard
def model_refused(run: Cursor) -> bool:
    """The model, or a filter, declined to answer."""
    return run.reply is not None and run.reply.finish == "refused"


@guard
def needs_approval(run: Cursor) -> bool:
    """A call that is valid, and that the policies allow, needs a person's approval."""
    if not any(slot.call.approval for slot in run.slots):
        return False
    return any(slot.status == "unapproved" for slot in batch.judge(run)[0])


@guard
def has_calls(run: Cursor) -> bool:
    """The reply calls tools."""
    return bool(run.slots)


@guard
def has_runnable_calls(run: Cursor) -> bool:
    """The reply has a call that is valid and that the policies allow."""
    return any(slot.status in ("unapproved", "queued") for slot in batch.judge(run)[0])


@guard
def output_cut(run: Cursor) -> bool:
    """The reply reached the output limit."""
    return run.reply is not None and run.reply.finish == "length"


@guard
def asked_to_continue(run: Cursor) -> bool:
    """The provider paused its turn, and wants the conversation sent again."""
    return run.reply is not None and run.reply.finish == "continue"


@guard
def reply_unusable(run: Cursor) -> bool:
    """The reply is empty, or has a tool call written as text that cannot be run."""
    return run.reply is not None and run.reply.unusable


@guard
def not_yet_corrected(run: Cursor) -> bool:
    """No correction has been sent since the last usable reply."""
    return not run.corrected


@guard
def answer_invalid(run: Cursor) -> bool:
    """The answer is not of the output type, or `check_output` rejects it."""
    return run.reply is not None and run.reply.invalid_answer


@guard
def steering_queued(run: Cursor) -> bool:
    """A steering message waits."""
    return run.steering


@guard
def follow_up_queued(run: Cursor) -> bool:
    """A follow-up waits."""
    return run.follow_ups > 0


@guard
def call_is_open(run: Cursor) -> bool:
    """The event is about a call that is running."""
    event, slots = run.event, run.slots
    return (
        isinstance(event, CallReport)
        and 0 <= event.slot < len(slots)
        and slots[event.slot].status == "running"
    )


@guard
def held_up_by_approval(run: Cursor) -> bool:
    """Nothing is running or being judged, and a call, or a sub-agent's, still needs approval."""
    statuses = [slot.status for slot in run.slots]
    is_held = "unapproved" in statuses or "paused" in statuses
    return is_held and "running" not in statuses and "judging" not in statuses


@guard
def all_answered(run: Cursor) -> bool:
    """Every call of the reply has its result."""
    return all(slot.answered for slot in run.slots)


@guard
def not_yet_scored(run: Cursor) -> bool:
    """The detector has not been asked about this batch."""
    return run.scoring == "not yet"


@guard
def batch_scored(run: Cursor) -> bool:
    """Every call is answered, and the batch has its score."""
    return run.scoring == "done"


@guard
def stop_due(run: Cursor) -> bool:
    """The score exceeds max_repeats_before_stop."""
    return run.score > run.settings.loop_detection.max_repeats_before_stop


@guard
def reprompt_due(run: Cursor) -> bool:
    """The score exceeds max_repeats_before_reprompt."""
    return run.score > run.settings.loop_detection.max_repeats_before_reprompt


@guard
def nudge_due(run: Cursor) -> bool:
    """The score exceeds max_repeats_before_nudge."""
    return run.score > run.settings.loop_detection.max_repeats_before_nudge
