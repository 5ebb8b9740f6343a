"""Broken machines: every small change to the table, and bugs seeded in the code of the core."""

import contextlib
import inspect
import re
import textwrap

from attrs import evolve

from fsm_agent.core import actions, batch, budgets, events, guards, policies
from fsm_agent.core.machine import Machine, load_machine

SPEC = load_machine().spec


def _with(index, *rows, replacing=1):
    return Machine(evolve(SPEC, rows=(*SPEC.rows[:index], *rows, *SPEC.rows[index + replacing :])))


def _name(row):
    return str(evolve(row, target=None, actions=()))


def dropped_rows():
    for index, row in enumerate(SPEC.rows):
        yield f"drop {_name(row)}", _with(index)


def dropped_guards():
    for index, row in enumerate(SPEC.rows):
        for guard in row.guards:
            rest = tuple(each for each in row.guards if each != guard)
            yield f"drop {guard} from {_name(row)}", _with(index, evolve(row, guards=rest))


def dropped_actions():
    for index, row in enumerate(SPEC.rows):
        for action in row.actions:
            rest = tuple(each for each in row.actions if each != action)
            yield f"drop {action} from {_name(row)}", _with(index, evolve(row, actions=rest))


def retargeted_rows():
    """To every other state. Reprompting has the same rows as Nudged, so it is left out."""
    for index, row in enumerate(SPEC.rows):
        for state in SPEC.states:
            if state not in (row.target or row.source, "Reprompting"):
                yield f"send {_name(row)} to {state}", _with(index, evolve(row, target=state))


def swapped_rows():
    """Each row with the next of its state and event. Order among other rows decides nothing."""
    for index, row in enumerate(SPEC.rows):
        for later, other in enumerate(SPEC.rows[index + 1 :], index + 1):
            if (other.source, other.event) == (row.source, row.event):
                swapped = (other, *SPEC.rows[index + 1 : later], row)
                name = f"swap {_name(row)} with the next"
                yield name, _with(index, *swapped, replacing=len(swapped))
                break


# Where, what the source says, and what it says instead.
BUGS = [
    (budgets.Budget, "is_spent", "<= getattr", "< getattr"),
    (budgets.Budget, "is_spent", "0 < getattr", "getattr"),
    (budgets.Budget, "is_spent", "self.counter", '"iterations"'),
    (budgets.Budget, "is_spent", "self.field", '"tokens"'),
    (guards, "can_retry", "run.retries <", "run.retries <="),
    (guards, "can_retry", " and run.retry_on", ""),
    (guards, "can_retry", 'event.kind == "retry" and ', ""),
    (guards, "can_compact", " and not run.compacted", ""),
    (guards, "can_compact", "event.compactable and ", ""),
    (guards, "call_is_open", '== "running"', '!= "done"'),
    (guards, "held_up_by_approval", ' and "running" not in statuses', ""),
    (guards, "all_answered", "all(", "any("),
    (guards, "stop_due", "run.score >", "run.score >="),
    (guards, "reprompt_due", "run.score >", "run.score >="),
    (guards, "nudge_due", "run.score >", "run.score >="),
    (actions, "call_model", '"not yet", 0', '"not yet", run.score'),
    (actions, "call_model", "_tokens_left(run)", "None"),
    (actions, "back_off", "run.retries += 1", "pass"),
    (actions, "back_off", "run.retries += 1", "run.retries, run.elapsed = run.retries + 1, 0"),
    (actions, "compact", "run.compacted = True", "pass"),
    (actions, "compact", "run.compacted = True", "run.compacted, run.tokens = True, 0"),
    (actions, "correct", "run.corrected = True", "pass"),
    (actions, "judge_calls", "_decline(run, each.slot, each.cause, each.policy)", "pass"),
    (actions, "apply_decisions", " and index in event.approved", ""),
    (actions, "apply_decisions", "approved=True", "approved=False"),
    (actions, "run_tools", "batch.current_wave(run)", "range(len(run.slots))"),
    (actions, "run_tools", '== "queued"', 'in ("queued", "unapproved")'),
    (actions, "_keep_result", "run.effects.append(effects.KeepResult(index))", "pass"),
    (actions, "_keep_result", " or run.slots[index].crashed", ""),
    (actions, "record_result", 'ok=event.outcome == "ok"', "ok=True"),
    (actions, "_keep_result", "    _share_results(run)", ""),
    (actions, "judge_again", "event.rejected_by is not None", "False"),
    (actions, "judge_again", "amended=True", "amended=False"),
    (actions, "recover_calls", "not slot.call.idempotent", "False"),
    (actions, "recover_calls", "not slot.call.idempotent", "True"),
    (actions, "recover_calls", 'run.scoring = "not yet"', "pass"),
    (actions, "recover_calls", "crashed=slot.may_have_run", "crashed=True"),
    (actions, "note_waiting", "event.waiting", "True"),
    (actions, "note_score", "_clamped(run, event.score)", "event.score"),
    (actions, "note_score", " if ladder.enabled else 0", ""),
    (actions, "nudge", "run.rung = max(run.rung, run.score)", "pass"),
    (actions, "nudge", "run.score > first", "run.score >= first"),
    (actions, "reprompt", "run.rung = max(run.rung, run.score)", "pass"),
    (actions, "queue_follow_up", "+= 1", "= 1"),
    (actions, "deliver_steering", "False, 0", "False, run.rung"),
    (actions, "deliver_follow_up", "run.follow_ups - 1, 0", "0, 0"),
    (actions, "deliver_follow_up", "run.rung = run", "run.iterations = run"),
    (actions, "clear_queues", "run.steering = False", "pass"),
    (actions, "switch_retry", "event.enabled", "False"),
    (actions, "_share_of_tokens", "left // spenders", "left"),
    (actions, "_tokens_left", "budget - run.tokens", "budget"),
    (actions, "_decline", "_count_run(run, index, ok=False)", "pass"),
    (batch, "judge", "not slot.call.valid", "False"),
    (batch, "wave", "parallel and ", ""),
    (batch, "other_calls", "tools(wave(slots, index, parallel))", "[]"),
    (batch, "_source", "call.idempotent and ", ""),
    (batch, "_broken_policy", "call.rejected_by is not None", "False"),
    (policies.Requires, "forbids", "not state or ", ""),
    (policies.Requires, "after", " and not set(self.reset_by) & set(company.beside)", ""),
    (policies.Requires, "after", "0 if tool in self.reset_by else state", "state"),
    (policies.NeverAfter, "forbids", " or _meets(self.never_after, self.tool, company)", ""),
    (policies.NeverAfter, "after", "tool == self.never_after", "ok and tool == self.never_after"),
    (policies.AtMost, "forbids", " + company.earlier.count(self.tool)", ""),
    (policies.AtMost, "forbids", ">=", ">"),
    (events.Received, "note", "run.iterations += 1", "pass"),
    (events.LastReport, "note", "run.operation += 1", "pass"),
]


def seeded_bugs():
    for bug in BUGS:
        with seeded(*bug) as machine:
            yield f"{bug[1]}: {bug[2].strip()} => {bug[3]}", machine


@contextlib.contextmanager
def seeded(owner, name, old, new):
    """A machine whose function `name` has `new` in its source, where it really has `old`."""
    function = getattr(owner, name)
    source = re.sub(r"\A@.*\n", "", textwrap.dedent(inspect.getsource(function)))
    assert old in source, f"{name} no longer has {old!r}"
    scope = {}
    exec(source.replace(old, new, 1), function.__globals__, scope)
    original, function.__code__ = function.__code__, scope[name].__code__
    try:
        yield load_machine()
    finally:
        function.__code__ = original
