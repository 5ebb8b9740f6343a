"""Each search catches a bug of its kind. tests/benchmarks/mutation.py measures how many in all."""

import pytest

from fsm_agent.core import actions, batch, budgets, events, guards, policies, tallies
from fsm_agent.core.guards import guard
from fsm_agent.core.machine import load_machine
from fsm_agent.core.policies import AtMost
from fsm_agent.core.settings import Settings
from fsm_agent.support.patterns import Timer
from fsm_agent.verification import verify_machine
from fsm_agent.verification.joins import TOPICS, joins
from tests.verification.mutants import seeded
from tests.verification.plans import first_finding
from tests.verification.specs import edited, row_before

FIRST_POLICY = (batch._broken_policy, "(run.settings.policies)", "(run.settings.policies[:1])")
STUCK_COUNT = (tallies.Fewer.after, "count + 1", "min(count + 1, 4)")

# For each search: the property, the function, what its source says, and what it says instead.
BUGS = {
    "last turn": [
        ("budgets", budgets.Budget.is_spent, "<= getattr", "< getattr"),
        ("forbidden_calls", batch.judge, "not slot.call.valid", "False"),
        ("host_protocol", events.LastReport.note, "run.operation += 1", "pass"),
    ],
    "last turn in a phase": [
        ("phase", guards.may_not_finish, "not phase.may_finish", "False"),
        ("phase", actions.run_tools, " if run.move is None else ()", ""),
        ("phase", events.Counted.note, "self.move", "None"),
        ("phase", events.Recovered.note, "self.move", "None"),
        ("forbidden_calls", actions.run_tools, " and not slot.call.ruled", ""),
        ("forbidden_calls", guards.approval_missing, 'event.verdict == "ask" or ', ""),
        ("forbidden_calls", guards.approval_missing, " or slot.call.approval", ""),
        ("forbidden_calls", guards.rule_refuses, 'event.verdict == "refuse"', "False"),
        ("tool_results", guards.rule_refuses, '== "refuse"', '!= "allow"'),
        ("tool_results", actions.run_tools, "slot.call.after", "()"),
        ("deadlock", actions.recover_calls, 'slot.status == "judging"', "False"),
    ],
    "ladder": [
        ("host_protocol", events.LastReport.note, "+= 1", "= 1"),
        ("ladder", actions.note_score, "_clamped(run, event.score)", "event.score"),
        ("ladder", actions.score_answer, ") + 1", ")"),
        ("ladder", events.Received.note, "run.sent_back = 0", "pass"),
    ],
    "stays": [
        ("budgets", budgets.Budget.is_spent_in_stay, "<= getattr", "< getattr"),
        ("stop_reason", actions._enter, "tuple(counters)", "()"),
    ],
    "fallback": [
        ("termination", actions.fall_back, "run.fallback + 1, 0", "1, 0"),
        ("termination", guards.can_fall_back, "run.fallback :", ":"),
    ],
    "summaries": [
        ("termination", actions.prune, '"done"', '"not yet"'),
        ("host_protocol", actions.prune, "with_summary=False", "with_summary=True"),
        ("budgets", actions._left, "dollars - run.dollars", "dollars + 1"),
    ],
    "sub-agents": [
        ("tool_results", actions.run_tools, "open_wave", "current_wave"),
        ("budgets", actions._shares, "dollars / spenders", "dollars"),
        (
            "forbidden_calls",
            actions.apply_decisions,
            " and index in (*event.approved, *event.denied)",
            "",
        ),
        ("forbidden_calls", guards.approval_missing, "event.anew or ", ""),
    ],
    "longer batches": [
        ("tool_results", batch._source, "(index - 1, before.call.same_as)", "(index - 1,)"),
    ],
    "other modes": [("tool_results", batch.wave, "parallel and ", "")],
    "sample policies": [
        ("policy", *FIRST_POLICY),
        ("policy", tallies.Succeeded.after, "return 1", "return 0"),
        ("policy", policies._meets, "other in others.earlier or ", "True or "),
        ("policy", policies.AtMost.forbids, " + company.earlier.count(self.tool)", ""),
    ],
    "sample count": [("policy", *STUCK_COUNT), ("policy", tallies.Fewer.after, "+ 1", "+ 2")],
}


@pytest.mark.parametrize(
    ("search", "wanted", "bug"),
    [
        pytest.param(search, wanted, bug, id=f"{bug[0].__name__}: {bug[1]}")
        for search, bugs in BUGS.items()
        for wanted, *bug in bugs
    ],
)
def test_a_seeded_bug_is_found(search, wanted, bug):
    with seeded(*bug) as machine:
        assert first_finding(machine, search).property == wanted


@pytest.mark.parametrize("budget", ["tokens", "time", "dollars"])
def test_a_summary_that_goes_before_the_gate_of_a_stay_is_found(budget):
    summary = "{from: Ready, event: next, when: [summary_due], to: Summarizing, do: [summarize]}"
    machine = edited((summary, None), row_before(f"[stay_{budget}_spent]", summary))
    finding = first_finding(machine, "summaries in stays")
    assert finding.message == "a model call starts although the phase's budget is spent."


@pytest.mark.parametrize(
    "bug",
    [
        (Timer._match, "fullmatch", "match"),
        (Timer._match, "fullmatch", "search"),
        (policies.Patterns.rejects, ", re.DOTALL", ""),
        (policies.Patterns.rejects, "self.allow is not None and not", "self.allow is not None or"),
        (policies.rejected_by, "continue", "break"),
    ],
    ids=lambda bug: bug[2] or bug[1],
)
def test_a_bug_in_matching_arguments_is_found(only, bug):
    only()
    assert verify_machine(load_machine(), Settings()).ok
    with seeded(*bug) as machine:
        assert [x.property for x in verify_machine(machine, Settings()).violations] == ["policy"]


def test_a_users_policies_are_searched_together(only):
    only("policies together")
    settings = Settings(policies=[{"tool": "a", "requires": "b"}, {"tool": "a", "at_most": 7}])
    assert verify_machine(load_machine(), settings).ok
    with seeded(*FIRST_POLICY) as machine:
        (violation,) = verify_machine(machine, settings).violations
    assert violation.trace.count("call('a')") == 8


def test_a_search_that_stops_early_says_so(only):
    only("policies together")
    report = verify_machine(load_machine(), Settings(policies=[AtMost(x, 99) for x in "abc"]))
    assert report.bounds[0].endswith("as far as the nearest 5,000 states")


@pytest.mark.parametrize(("limit", "stuck"), [(5, 4), (5_000, 4_999), (10**12, 10**11)])
def test_a_count_is_followed_to_its_true_limit(only, limit, stuck):
    only()
    settings = Settings(policies=[AtMost("send", limit)])
    assert verify_machine(load_machine(), settings).ok
    with seeded(tallies.Fewer.after, "count + 1", f"min(count + 1, {stuck})") as machine:
        (violation,) = verify_machine(machine, settings).violations
    assert violation.message.endswith(f"allows call {limit + 1:,}.")


@pytest.mark.parametrize(
    "guards",
    [
        "steering_queued, follow_up_queued",
        "last_turn_over, tokens_spent, time_spent",
        "may_not_finish, steering_queued",
        "stay_tokens_spent",
    ],
)
def test_a_row_that_joins_guards_is_tried_on_every_reply(guards):
    row = (
        f"{{from: Streaming, event: replied, when: [has_calls, {guards}], to: ExecutingTools, "
        "do: [judge_calls, run_tools]}"
    )
    finding = first_finding(edited(row_before("when: [model_refused]", row)))
    assert finding.message == "a call starts from a reply that was refused."


def test_the_topics_that_the_bundled_spec_joins_and_each_topic_is_a_guards():
    joined = [each.topics for each in joins(load_machine().spec)]
    assert joined == [{"dollars", "summaries"}, {"elapsed", "fallback"}]
    assert TOPICS.keys() <= guard.words.keys()
