"""Each check is shown a runtime with a bug in it."""

import asyncio
import contextlib

import pytest
from attrs import evolve

from fsm_agent import (
    Agent,
    AtMost,
    Limits,
    LoopDetection,
    NeverAfter,
    Patterns,
    Requires,
    ToolCall,
    Usage,
    events,
)
from fsm_agent.conversation import arguments
from fsm_agent.conversation.view import View
from fsm_agent.core import effects
from fsm_agent.core.budgets import Budget
from fsm_agent.core.events import Recovered
from fsm_agent.core.rulebook import Rulebook
from fsm_agent.rules import engine
from fsm_agent.runtime import handlers, host, record, state, timing
from fsm_agent.runtime.entries import Entry
from fsm_agent.runtime.handlers import model, reply, rules, tool
from fsm_agent.runtime.handlers.model import ModelCall
from fsm_agent.runtime.journal import file as journal
from fsm_agent.runtime.listeners import Listeners
from fsm_agent.testing import (
    Attempt,
    BrokenPromiseError,
    Move,
    Plan,
    ScriptedModel,
    call,
    check_promises,
    play,
)
from fsm_agent.tools import Toolbox
from fsm_agent.tools.toolbox import Prepared
from tests.properties.agents import POLICIES, RULED, Meddler, agent, edit

READ, EDIT, SHIP = (call(name, place="docs") for name in ("read", "edit", "ship"))
STUCK = Plan((Attempt(calls=(READ,)),) * 6)
BUGS = []


def turns(*calls, **rest):
    return Plan(tuple(Attempt(calls=(each,)) for each in calls), **rest)


def bug(owner, name, complaint, plan, **settings):
    """Registers a function to stand in for `owner.name`. It gets the real one first."""

    def register(wrong):
        BUGS.append(pytest.param(owner, name, wrong, complaint, plan, settings, id=wrong.__name__))

    return register


@bug(
    host.AsyncioHost,
    "_count_down",
    "termination: the run does not end",
    Plan((Attempt(fault="retry"),), limits=Limits(seconds=0)),
)
async def a_countdown_is_forgotten(real, *args):
    pass


@bug(Listeners, "publish", "termination: .* listeners were told", Plan())
def the_ending_is_told_twice(real, listeners, event):
    for _ in range(1 + isinstance(event, events.RunFinished)):
        real(listeners, event)


@bug(record.Record, "apply", "termination: .* Terminated 2 times", Plan())
def the_last_row_is_applied_twice(real, self, entry, step):
    real(self, entry, evolve(step, rows=step.rows * (1 + bool(step.control.stop_reason))))


@bug(
    journal,
    "restore",
    "budgets: .* after 2 replies",
    turns(READ, EDIT, READ, crashes=(4,), limits=Limits(iterations=2)),
)
def a_resume_resets_the_iterations(real, decoder):
    run = real(decoder)
    run.control = evolve(run.control, iterations=0)
    return run


@bug(
    ModelCall,
    "charge",
    "budgets: .* after 100 tokens",
    Plan((Attempt("Half", fault="retry", usage=Usage(99, 1)),), limits=Limits(tokens=100)),
)
def an_attempt_is_free(real, self, reported=None):
    return None


@bug(
    timing.Stopwatch,
    "__init__",
    "budgets: .* after 200 s",
    turns(READ, EDIT, tool_delays=(100,) * 2, crashes=(8,), limits=Limits(seconds=150)),
)
def a_resume_resets_the_time(real, self, elapsed, limit, on_deadline):
    real(self, 0, limit, on_deadline)


@bug(
    timing.Stopwatch,
    "__init__",
    "budgets: the run went on for 9 s",
    turns(READ, tool_delays=(9,), limits=Limits(seconds=5)),
)
def the_deadline_interrupts_nothing(real, self, elapsed, limit, on_deadline):
    real(self, elapsed, 0, on_deadline)


@bug(state.RunState, "result", "budgets: the result counts 1 replies and 0 tokens", Plan())
def the_result_leaves_out_the_usage(real, self, answer=None):
    return evolve(real(self, answer), usage=Usage())


@bug(
    record.Record,
    "_answer",
    "tool_results: request 2 .* out of place",
    Plan((Attempt(calls=(READ, EDIT)),), tool_delays=(2, 1)),
)
def results_stand_in_the_order_that_they_came(real, self, slot, result):
    real(self, len(self._results), result)


@bug(View, "add", "tool_results: request 2 .* without its result", turns(call("nothing")))
def the_model_is_not_shown_errors(real, view, message):
    if not message.is_error:
        real(view, message)


@bug(
    record.Record,
    "_follow",
    "tool_results: the result holds .* without its result",
    turns(READ, tool_delays=(9,), moves=(Move("cancel", delay=1),)),
)
def an_ending_leaves_a_call_open(real, self, effect, entry):
    if not isinstance(effect, effects.Decline):
        real(self, effect, entry)


@bug(Recovered, "note", "tool_results: .* ran 2 times", turns(EDIT, crashes=(4,)))
def every_tool_runs_again_after_a_crash(real, event, run):
    real(event, run)
    run.slots = tuple(evolve(each, call=evolve(each.call, idempotent=True)) for each in run.slots)


@bug(
    tool.ToolCallRun,
    "_execute",
    "tool_results: .* result was lost",
    turns(READ, moves=(Move("cancel", delay=1),), tool_delays=(0.5,)),
)
async def a_result_is_held_back(real, self, prepared):
    result = await real(self, prepared)
    await asyncio.sleep(9)
    return result


@bug(
    Toolbox,
    "check",
    "forbidden_calls: .* arguments are invalid",
    turns(call("read", place="nowhere")),
)
def arguments_are_not_validated(real, self, made, offered=None):
    return Prepared(self.tools[made.name], *[arguments.parse(made.arguments)] * 2)


@bug(
    reply,
    "_is_cut",
    "forbidden_calls: .* cut off",
    Plan((Attempt(calls=(ToolCall("", "check", ""),), finish="length"),)),
)
def a_cut_call_is_taken_for_whole(real, made):
    return False


@bug(
    model,
    "received",
    "forbidden_calls: .* the model refused",
    Plan((Attempt(calls=(READ,), finish="refused"),)),
)
def a_refusal_is_overlooked(real, given, *rest):
    return real(evolve(given, finish="stop"), *rest)


@bug(Toolbox, "check", "not offered", turns(READ, READ, EDIT), hooks=[Meddler()])
def a_hidden_tool_can_be_called(real, self, made, offered=None):
    return real(self, made)


@bug(host, "decided", "not approved", turns(SHIP, decisions=(False,)))
def a_denial_approves(real, operation, decisions, run):
    return real(operation, dict.fromkeys(decisions, True), run)


@bug(
    tool.ToolCallRun,
    "_amendment",
    "not approved with these arguments",
    turns(call("ship", place="src")),
    hooks=[Meddler()],
)
def changed_arguments_keep_their_approval(real, self, context):
    if entry := real(self, context):
        self._call = evolve(self._call, arguments=entry.text)
        prepared, execute = self._resources.prepared[self._call], self._execute
        self._execute = lambda _: execute(prepared)


@bug(
    tool.ToolCallRun,
    "_hook_verdict",
    "a hook had not let it through",
    turns(call("read", place="secret")),
    hooks=[Meddler()],
)
def a_hook_cannot_deny(real, *args):
    return None


@bug(
    reply,
    "rejected_by",
    "must match none",
    turns(call("edit", place="secret")),
    policies=POLICIES,
)
def patterns_are_not_tried(real, *args):
    return None


def policies_are_lost(real, self, opening):
    real(self, opening)
    self.step = lambda entry: opening.machine.step(
        evolve(opening.settings, policies=()), evolve(self.control, policies=()), entry.event
    )


for policy in (AtMost("read", 1), NeverAfter("read", "edit"), Requires("ship", "read", "edit")):
    plan = turns(READ, EDIT, SHIP, READ)
    bug(state.RunState, "__init__", f"though {policy}", plan, policies=[policy])(policies_are_lost)


@bug(Patterns, "rejects", "must match none", turns(call("edit", place="secret")), policies=POLICIES)
def patterns_reject_nothing(real, *args):
    return False


@bug(
    NeverAfter,
    "forbids",
    "though read never runs after edit",
    Plan((Attempt(calls=(READ, EDIT)),), tool_delays=(9, 9)),
    policies=[NeverAfter("read", "edit")],
)
def calls_that_run_together_are_overlooked(real, self, state, company):
    return bool(state)


@bug(
    rules.Judge,
    "answer",
    "had refused it",
    turns(call("edit", place="secret")),
    **RULED,
)
def a_refusal_is_only_reported(real, effect, verdict, **more):
    return real(effect, verdict="allow", **more)


@bug(engine, "verdict", "not approved", turns(call("mail")), **RULED)
def a_rule_asks_nobody(real, breaches):
    return "allow"


@bug(Rulebook, "offers", "the phase work does not offer", turns(SHIP), **RULED)
def a_phase_offers_every_tool(real, book, place, name):
    return True


@bug(record.Record, "identities", "already succeeded", turns(READ, *[call("mail")] * 2), **RULED)
def no_two_calls_are_the_same(real, self, made, changes):
    return made.id, made.id


@bug(
    Budget,
    "is_spent_in_stay",
    "budgets: .* after 7 replies .* in the phase work",
    turns(*[READ, EDIT] * 4),
    loop_detection=LoopDetection(enabled=False),
    **RULED,
)
def a_stay_has_no_end(real, *args):
    return False


@bug(View, "replace", "not shown the nudge", Plan((Attempt("Done"),) * 6), **RULED)
def an_answer_that_is_sent_back_gets_no_nudge(real, *args):
    pass


@bug(record.Record, "_climb", "ladder: a reprompt came with no strong nudge", STUCK)
def the_strong_nudge_is_gentle(real, self, rung, strong=False):
    real(self, rung)


@bug(record.Record, "_climb", "ladder: a stop came with no reprompt", STUCK)
def the_reprompt_is_dropped(real, self, rung, strong=False):
    if rung != "reprompt":
        real(self, rung, strong)


@bug(View, "replace", "ladder: the model was not shown the nudge", STUCK)
def a_nudge_stays_in_the_record(real, *args):
    pass


@bug(host.AsyncioHost, "start", "finality: a model call started", Plan())
def the_ending_calls_the_model(real, self, effect):
    if isinstance(effect, effects.Finish):
        self.settle = lambda: asyncio.sleep(0)  # the real one would still hold the call back
        job = handlers.start(effects.CallModel(0, None), self.work)
        asyncio.get_running_loop().call_later(9, asyncio.create_task, job)
    real(self, effect)


@bug(
    host.AsyncioHost,
    "shut_down",
    "finality: a task outlived",
    turns(READ, tool_delays=(9,), moves=(Move("cancel", delay=1),)),
)
async def work_is_not_cancelled(real, self):
    self.stopwatch.stop()


@bug(journal.Journal, "close", "finality: the journal changed", Plan())
def closing_writes_to_the_journal(real, self):
    with contextlib.suppress(ValueError):
        self._write(b"\n")
    real(self)


@bug(host.AsyncioHost, "write", "finality: the result has messages", turns(READ))
def the_journal_gets_another_result(real, self, entry, step):
    if entry.event.name == "tool_done":
        entry = Entry(entry.event, evolve(entry.message, content="Other."))
    real(self, entry, step)


@pytest.mark.parametrize(("owner", "name", "wrong", "complaint", "plan", "settings"), BUGS)
def test_a_seeded_bug_is_caught(monkeypatch, owner, name, wrong, complaint, plan, settings):
    check_promises(play(agent(**settings), plan))
    real = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **named: wrong(real, *args, **named))
    with pytest.raises(BrokenPromiseError, match=complaint):
        check_promises(play(agent(**settings), plan))


def test_a_result_that_a_hook_gives_counts_for_the_policies():
    plan = turns(call("edit", place="broken"), READ)
    observed = play(agent(hooks=[Meddler()], policies=[Requires("read", "edit")]), plan)
    assert [each.name for each in observed.executions] == ["read"]
    check_promises(observed)


@pytest.mark.parametrize("decisions", [(True, False), (False, True)])
def test_a_sub_agents_call_is_not_taken_for_the_parents_that_has_its_id(decisions):
    same = evolve(EDIT, id="same")
    asks = [{"name": "asks", "tool": "edit", "otherwise": "ask"}]
    refuses = [{"name": "after", "tool": "edit", "requires": "helper"}]
    plan = Plan((Attempt(calls=(call("helper", task="Help"), same)),), decisions=decisions)
    for book, runs in ((asks, decisions[1]), (refuses, True)):
        child = Agent(ScriptedModel([same, "Helped."]), tools=[edit]).as_tool("helper")
        observed = play(agent(tools=[child, edit], rules=book), plan)
        check_promises(observed)
        assert (same in observed.executions) == runs


def test_budgets_are_also_held_to_the_amounts_in_the_journal():
    observed = play(agent(), Plan((Attempt(calls=(READ,), usage=Usage(20, 5)),)))
    check_promises(observed)
    journal = observed.journal.replace(b'"tokens":25', b'"tokens":500000')
    with pytest.raises(BrokenPromiseError, match=r"budgets: .* max_token_budget spent: 500000"):
        check_promises(evolve(observed, journal=journal))
