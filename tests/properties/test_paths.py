"""The explorer's paths, through the real runtime."""

import contextlib
from itertools import cycle
from types import SimpleNamespace

import pytest
from attrs import evolve

from fsm_agent import Compaction, Limits, Usage
from fsm_agent.testing import Attempt, Move, Plan, call, play
from fsm_agent.verification.notation import write
from tests.properties.agents import AGENTS, SERVING, agent
from tests.properties.director import follow
from tests.properties.journals import checked_rows, rows_in
from tests.properties.payloads import payloads
from tests.properties.routes import MACHINE, routes
from tests.properties.stage import OffPath
from tests.properties.unreachable import LISTED, named, taken_by
from tests.runtime.props import results
from tests.runtime.test_summaries import Reader
from tests.verification.paths import complete_paths, small_search

(WAITS,) = (row for row in MACHINE.spec.rows if row.event == "call_waits")

CHECK, MAIL = Attempt(calls=(call("check"),)), Attempt(calls=(call("mail"),))
READ = Attempt(calls=(call("read", place="docs"),))
READS = tuple(Attempt(calls=(call("read", place=each),)) for each in ("docs", "src", "secret") * 3)

# The rows that only rules and phases lead to, each with a run that takes it, and its stop reason.
RULED_ROWS = {
    "Ready next spent_phase_leads_on": ((*READS[:7], Attempt("Done")), "completed"),
    "Ready next stay_iterations_spent": ((CHECK, *READS), "max_iterations"),
    "Ready next stay_tokens_spent": (
        (CHECK, evolve(READ, usage=Usage(200_000, 1))),
        "token_budget_exceeded",
    ),
    "Ready next stay_time_spent": ((CHECK, evolve(READ, delay=110)), "max_duration_exceeded"),
    "Streaming replied may_not_finish": ((Attempt("Done"),) * 6, "tool_loop_terminated"),
    "ExecutingTools ruled awaits_verdict rule_refuses": (
        (Attempt(calls=(call("edit", place="secret"), call("check"))), Attempt("Done")),
        "completed",
    ),
    "ExecutingTools ruled awaits_verdict approval_missing": (
        (MAIL, CHECK, Attempt("Done")),
        "completed",
    ),
    "ExecutingTools ruled awaits_verdict": ((CHECK, Attempt("Done")), "completed"),
    "ExecutingTools counted": (
        (Attempt(calls=(call("helper", task="Help"), call("check"))), Attempt("Done")),
        "completed",
    ),
    "ExecutingTools next move_due": (
        (Attempt(calls=(call("go_to_wrap"),)), Attempt("Done")),
        "completed",
    ),
    "ExecutingTools next finish_due": (
        (Attempt(calls=(call("check"), call("ship", place="docs"), call("mail"))),),
        "completed",
    ),
}

DOWN, DEAR = Attempt(fault="fatal"), evolve(READ, usage=Usage(100_000, 1))
LONG = tuple(
    Attempt(f"{at} " + "so " * 300, calls=(call("edit", place="docs", line=at),)) for at in range(6)
)
FLOOD = Attempt(" ".join(map(str, range(12_000))))
SLOW_SUMMARY = Plan(LONG, summaries=(Attempt("So far.", delay=10),))


def during_a_summary(action):
    return evolve(SLOW_SUMMARY, moves=(Move(action, delay=5),))


# Likewise for dollars, fallback, summaries and a sub-agent that pauses.
SERVING_ROWS = {
    "Ready next dollars_spent": (Plan((DEAR,)), "cost_budget_exceeded"),
    "Ready next stay_dollars_spent": (
        Plan((CHECK, evolve(READ, usage=Usage(30_000, 1)))),
        "cost_budget_exceeded",
    ),
    "Streaming overspent dollars_spent": (Plan((FLOOD,)), "cost_budget_exceeded"),
    "AwaitingModel failed can_fall_back": (Plan((DOWN,)), "completed"),
    "Streaming failed can_fall_back": (Plan((evolve(DOWN, text="So"),)), "completed"),
    "Streaming failed wait_outlasts_budget can_fall_back": (
        Plan((Attempt("So", fault="retry", retry_after=1_000),)),
        "completed",
    ),
    "AwaitingModel failed wait_outlasts_budget can_fall_back": (
        Plan((Attempt(fault="retry", retry_after=1_000),)),
        "completed",
    ),
    "Streaming replied reply_unusable can_fall_back": (Plan((Attempt(),) * 2), "completed"),
    "Ready next summary_due": (Plan(LONG), "completed"),
    "AwaitingModel oversized summary_wanted": (Plan(LONG), "completed"),
    "AwaitingModel oversized": (Plan(LONG), "completed"),
    "Summarizing summarized": (Plan(LONG), "completed"),
    "Summarizing failed": (Plan(LONG, summaries=(DOWN,)), "completed"),
    "Summarizing overspent dollars_spent": (Plan(LONG, summaries=(FLOOD,)), "cost_budget_exceeded"),
    "Summarizing overspent": (
        Plan(LONG, summaries=(FLOOD,), limits=Limits(tokens=10_000)),
        "token_budget_exceeded",
    ),
    "Summarizing deadline": (
        evolve(SLOW_SUMMARY, limits=Limits(seconds=5)),
        "max_duration_exceeded",
    ),
    "Summarizing steer": (during_a_summary("steer"), "completed"),
    "Summarizing follow_up": (during_a_summary("follow_up"), "completed"),
    "Summarizing clear": (during_a_summary("clear"), "completed"),
    "Summarizing switch_retry": (during_a_summary("retry_off"), "completed"),
    "Summarizing wind_down": (during_a_summary("cancel_after_turn"), "cancelled"),
    "Summarizing cancel": (during_a_summary("cancel"), "cancelled"),
    "ExecutingTools call_paused call_is_open": (
        Plan((Attempt(calls=(call("shipper", task="Ship"),)),), decisions=(None, True)),
        "completed",
    ),
}
TESTED_APART = {"Summarizing recovered", "Summarizing stop", "Summarizing hook_failed"}


def without_waits(rows):
    """Every call here waits for a hook, also on a path that does not say so."""
    return tuple(row for row in rows if row != WAITS)


@pytest.fixture
def rows_along(tmp_path):
    turns = cycle(payloads())

    def drive(path):
        payload = next(turns)
        try:
            rows = checked_rows(follow(path, payload, tmp_path / "run.jsonl"))
        except Exception as error:
            error.add_note(f"{'; '.join(write(e.name, e) for e in path.events)}\n{payload}")
            raise
        assert WAITS in rows or not any(row.event == "tool_done" for row in rows)
        return rows

    return drive


@pytest.mark.parametrize(
    ("turns", "inputs", "count", "stride"),
    [(2, 0, 127, 1), (1, 1, 247, 1), pytest.param(2, 1, 3_397, 7, marks=pytest.mark.slow)],
)
@pytest.mark.timeout(600)
def test_paths_to_the_end_take_exactly_their_rows(rows_along, turns, inputs, count, stride):
    paths = list(complete_paths(MACHINE, small_search(turns), inputs))
    assert len(paths) == count
    for path in paths[::stride]:
        assert without_waits(rows_along(path)) == path.rows


@pytest.mark.timeout(600)
def test_every_row_and_every_reachable_pair_is_taken_but_for_those_listed(rows_along):
    explored, live = routes()
    reachable = set(map(named, explored))
    assert len(reachable) == len(explored)
    left = {named([row])[0] for row in MACHINE.spec.rows if (row,) not in explored}
    assert left == RULED_ROWS.keys() | SERVING_ROWS.keys() | TESTED_APART

    taken = set()
    for path in dict.fromkeys(r for t, r in live.items() if named(t) not in LISTED):
        rows = rows_along(path)
        planned = without_waits(path.rows)
        assert without_waits(rows)[: len(planned)] == planned
        taken |= taken_by(rows) | taken_by(without_waits(rows))
    for target, path in explored.items():
        if named(target) not in taken:
            with contextlib.suppress(OffPath):
                rows = rows_along(path)
                taken |= taken_by(rows) | taken_by(without_waits(rows))

    assert reachable - taken == LISTED
    assert not taken - reachable, "the searches miss a pair that a live run takes"


@pytest.mark.parametrize("row", RULED_ROWS)
def test_every_row_of_rules_and_phases_is_taken(row):
    attempts, reason = RULED_ROWS[row]
    observed = play(AGENTS["rules and phases"], Plan(attempts))
    assert (row,) in taken_by(checked_rows(observed))
    assert observed.result.stop_reason == reason


@pytest.mark.parametrize("row", SERVING_ROWS)
def test_every_row_of_dollars_fallback_and_summaries_is_taken(row):
    plan, reason = SERVING_ROWS[row]
    pruning = {"compaction": Compaction(at_tokens=1_000)} if row.endswith("oversized") else {}
    observed = play(agent(**SERVING | pruning), plan)
    assert (row,) in taken_by(checked_rows(observed))
    assert observed.result.stop_reason == reason


async def test_a_run_that_dies_during_a_summary_asks_for_it_again(tmp_path):
    reader, path = Reader(), tmp_path / "run.jsonl"
    whole = await reader.agent().run("Read", journal=path)
    lines = path.read_bytes().splitlines(keepends=True)
    cut = next(at for at, line in enumerate(lines) if b'"event":"summarized"' in line)
    path.write_bytes(b"".join(lines[:cut]))
    again = Reader()
    again.read += reader.read[: sum(b'"event":"replied"' in line for line in lines[:cut])]

    resumed = await again.agent().resume(path)
    assert (resumed.text, results(resumed)) == (whole.text, results(whole))
    assert again.summed[0].messages == reader.summed[0].messages
    assert ("Summarizing recovered",) in taken_by(rows_in(path.read_bytes()))


@pytest.mark.parametrize(
    ("event", "act", "reason"),
    [
        ("stop", lambda context: context.stop(), "stopped"),
        ("hook_failed", lambda _: 1 / 0, "error"),
    ],
)
def test_a_hook_can_end_a_run_before_its_summary(event, act, reason):
    def before_model_call(context):
        if not context.tools:
            act(context)

    hooks = [SimpleNamespace(before_model_call=before_model_call)]
    observed = play(agent(**SERVING, hooks=hooks), Plan(LONG))
    assert (f"Summarizing {event}",) in taken_by(checked_rows(observed))
    assert observed.result.stop_reason == reason
