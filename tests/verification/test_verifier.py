import json
from itertools import pairwise

import pytest
from attrs import evolve

from fsm_agent.core import batch
from fsm_agent.core.budgets import Limits
from fsm_agent.core.control import Call
from fsm_agent.core.machine import load_machine
from fsm_agent.core.policies import AtMost, NeverAfter, Requires
from fsm_agent.core.rulebook import Rulebook
from fsm_agent.core.settings import LoopDetection, Retry, Settings
from fsm_agent.errors import ConfigError
from fsm_agent.verification import Bounds, play, searches, verify_machine
from fsm_agent.verification.explorer import Exploration
from tests.verification import mutants
from tests.verification.plans import PLAN
from tests.verification.specs import NO_ITERATION_GATE, edited

MACHINE = load_machine()
SMALL = Bounds(calls=1, disturbances=1)
POLICIES = [
    {"tool": "deploy", "requires": "run_tests", "reset_by": ["edit_file"]},
    {"tool": "edit_file", "never_after": "deploy"},
    {"tool": "deploy", "at_most": 1},
    {"tool": "bash", "argument": "command", "allow": ["git status"], "deny": [".*rm -rf.*"]},
]
TOOLS = [Call("deploy", approval=True), Call("edit_file", idempotent=True)]


def findings(search, machine=MACHINE):
    return list(Exploration(machine, search).findings())


def policy_searches(policies, tools=(), calls=2, **settings):
    plan = searches.plan(Settings(policies=policies, **settings), tools, Bounds(calls=calls))
    return [search for search in plan if search.name == "policy"]


def test_the_default_bounds_reach_every_row_and_find_nothing():
    ticks = []
    report = verify_machine(MACHINE, Settings(), progress=lambda *tick: ticks.append(tick))
    assert (report.ok, report.violations, report.notes) == (True, (), ())
    # Pinned, so that a change to what is explored cannot pass unseen.
    before = sorted({done: states for done, _, states in reversed(ticks)}.values())
    names = [bound.split(":")[0] for bound in report.bounds]
    assert {
        name: end - start for name, (start, end) in zip(names, pairwise(before), strict=True)
    } == {
        "last turn": 94,
        "last turn in a phase": 185,
        "ladder": 343,
        "replies": 958,
        "batches": 1139,
        "longer batches": 62,
        "other modes": 44,
        "waiting calls": 496,
        "rules": 2650,
        "added rules": 206,
        "phases": 388,
        "stays": 473,
        "fallback": 259,
        "fallback in phases": 57,
        "summaries": 194,
        "summaries in stays": 86,
        "sub-agents": 700,
        "turns": 1216,
        "long run": 756,
        "sample policies": 939,
        "sample count": 125,
        "sample twins": 111,
        "joined": 194,
    }
    assert report.states == before[-1]


def test_features_that_are_off_fail_nothing_and_are_noted(only):
    only("last turn", "long run", "longer batches", "sample policies", "phases")
    settings = Settings(
        limits=Limits(iterations=0, tokens=0, seconds=0),
        loop_detection=LoopDetection(enabled=False),
        retry=Retry(retries=0),
        parallel_tool_calls=False,
    )
    report = verify_machine(MACHINE, settings, bounds=SMALL)
    assert report.ok
    assert sum("no promise of an end" in note for note in report.notes) == 3
    assert any("Loop detection is off" in note for note in report.notes)


def test_large_numbers_are_scaled_down_and_the_bounds_say_so(only):
    only("ladder", "long run", "policy")
    settings = Settings(
        limits=Limits(iterations=10**12, tokens=10**15),
        loop_detection=LoopDetection(
            max_repeats_before_nudge=100,
            max_repeats_before_reprompt=101,
            max_repeats_before_stop=10**9,
        ),
        retry=Retry(retries=10**6),
        policies=[AtMost("send", 10**9), Requires("a", "b", [f"c{n}" for n in range(99)])],
    )
    report = verify_machine(MACHINE, settings, bounds=SMALL)
    assert report.ok
    assert report.states < 2_000
    text = "\n".join(report.bounds)
    assert "(3, 4, 7) (standing for (100, 101, 1000000000))" in text
    assert "to 50 turns and 3 retries" in text
    assert "'send runs at most 3 times' (standing for" in text


def test_a_report_is_plain_data_and_its_traces_play_as_printed(only):
    only("last turn")
    machine = edited(NO_ITERATION_GATE)
    report = verify_machine(machine, Settings(), bounds=SMALL)
    data = json.loads(json.dumps(report.to_dict()))
    assert (data["ok"], data["states"], data["proof"]) == (False, report.states, None)
    (violation,) = data["violations"]
    assert violation["property"] == "budgets"
    assert play(violation["trace"], machine) == violation["trace"]
    assert [line for line in violation["trace"].splitlines() if line.startswith(">")] == [
        "> next",
        "> first_chunk",
        "> received(unusable=True)",
        "> replied",
    ]


@pytest.mark.parametrize(
    ("search", "raised"),
    [
        (searches.turns, {"turns": 3}),
        (searches.turns, {"retries": 2}),
        (searches.ladder, {"disturbances": 3}),
        (searches.batches, {"calls": 2}),
    ],
)
def test_each_bound_widens_its_search(search, raised):
    def states(bounds, most=0):
        exploration = Exploration(MACHINE, evolve(search(Settings(), bounds), most_states=most))
        assert not list(exploration.findings())
        return len(exploration.systems)

    small = states(SMALL)
    assert states(evolve(SMALL, **raised), small + 1) > small


@pytest.mark.parametrize("given", [{"turns": 1}, {"calls": 5}, {"retries": "2"}, {"turns": True}])
def test_bad_bounds_are_refused(given):
    with pytest.raises(ConfigError, match=f"{next(iter(given))} must be a whole number from . to"):
        Bounds(**given)


def test_the_example_policies_hold_in_every_interleaving():
    plan = policy_searches(POLICIES, TOOLS)
    assert len(plan) == 4
    assert not [finding for search in plan for finding in findings(search)]


def test_policies_of_one_shape_share_a_search():
    chain = [Requires(f"step{n + 1}", f"step{n}") for n in range(40)]
    assert len(policy_searches(chain)) == 1
    assert len(policy_searches(chain, [Call("step0", approval=True)])) == 2


def test_a_gate_that_judges_calls_one_by_one_is_caught():
    (search,) = policy_searches(POLICIES[:1])
    with mutants.seeded(batch.other_calls, "tools(wave(slots, index, parallel))", "[]") as machine:
        (finding,) = findings(search, machine)
    assert finding.property == "policy"
    assert [call.tool for call in finding.events[-2].calls] == ["deploy", "edit_file"]


@pytest.mark.parametrize(
    "policy",
    [Requires("a", "b", ["a"]), Requires("a", "b", ["b"]), NeverAfter("a", "a"), AtMost("a", 2)],
    ids=str,
)
def test_policies_that_name_a_tool_twice_hold(policy):
    (search,) = policy_searches([policy], [Call("a", idempotent=True)])
    assert not findings(search)


@pytest.mark.slow
def test_the_other_modes_find_nothing():
    other = {"parallel_tool_calls": False, "loop_detection": LoopDetection(match="arguments")}
    settings = Settings(**other)
    plan = [searches.batches(settings, Bounds()), searches.rules(settings, Bounds())]
    plan += [searches.waiting_calls(settings), *policy_searches(POLICIES, TOOLS, **other)]
    assert not [finding for search in plan for finding in findings(search)]


def test_an_agents_rulebook_changes_no_search():
    book = Rulebook.read({"phases": {"plan": {"may_finish": False}}, "rules": [{"name": "a"}]})
    assert searches.plan(Settings(rulebooks=book), (), Bounds()) == PLAN
