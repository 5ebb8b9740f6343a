"""Rules hold against any model: nothing that they forbid runs, and all else does."""

from dataclasses import replace
from functools import partial

import pytest
import yaml
from attrs import evolve
from hypothesis import Phase, given, seed, settings
from hypothesis import strategies as st

from fsm_agent import Agent
from fsm_agent.core.phases import FINISHED
from fsm_agent.core.rulebook import Rulebook
from fsm_agent.core.settings import Settings
from fsm_agent.rules import engine
from fsm_agent.rules.ledger import Count, Ledger
from fsm_agent.runtime.handlers import reply
from fsm_agent.runtime.ledgers import Ledgers
from fsm_agent.testing import ScriptedModel, check_promises
from tests import needs
from tests.rules import generated
from tests.rules.reference import Mismatch, need
from tests.rules.stories import Chapter, Step, Story

needs.module("cel_expr_python")

CODING_TOOLS = {
    "read_file": True,
    "submit_plan": False,
    "edit_file": False,
    "run_tests": True,
    "deploy": False,
}
WITH_CHILD = generated.TOOLS | {"delegate": False}


def check_coding(chapters):
    path = needs.shared("rules/coding.yaml")
    story = Story(partial(Agent.from_config, path, model=ScriptedModel([])), CODING_TOOLS)
    story.play(chapters)
    check_timeline(story.timeline)
    story.check(yaml.safe_load(path.read_text())["agent"])
    return story


def check_timeline(timeline):
    """What coding.yaml is for, in the order in which the tools really started and ended."""
    read, passed, begun = set(), set(), set()  # the last two since an edit last started or ended
    for moment, call in timeline:
        what = call.args["target"] or call.tool
        if moment == "start":
            need(what != "edit_file" or call.args["path"] in read, f"unread: {call}")
            need(call.tool != "deploy" or "run_tests" in passed, f"untested: {call}")
            need(what != "production" or "staging" in passed, f"unstaged: {call}")
            need(what != "production" or (call.asked and call.approves), f"unapproved: {call}")
            begun.add(call.id)
        elif what == "read_file" and not call.raised:
            read.add(call.args["path"])
        elif call.id in begun and not call.raised:
            passed |= set() if what == "run_tests" and "3 failed" in call.text else {what}
        if what == "edit_file":
            passed, begun = set(), set()


def check_book(book, tools, chapters):
    story = Story(partial(Agent, ScriptedModel([]), **book), tools).play(chapters)
    story.check(book)
    return story


def ends_in(story):
    """What became of the calls and the runs, so that no test passes for lack of trying."""
    calls = story.seen.values()
    return {*(x.end for x in calls), *(x.stop_reason for x in story.runs)}


def search(check, make, examples, wanted):
    reached = set()

    @settings(max_examples=examples, phases=[Phase.generate])  # shrinking would take minutes
    @given(st.randoms(use_true_random=False).map(make))
    def holds(case):
        story = check(case)
        for each in story.observations:
            check_promises(each)
        reached.update(ends_in(story))

    # Hypothesis draws on the constants in the source, so any edit changes what one seed reaches.
    for number in range(10):
        seed(number)(holds)()
        if wanted <= reached:
            break
    assert wanted <= reached


ENDS = {"result", "refused", "denied", "unknown", "unstarted", "completed", "cancelled"}


def test_the_coding_rules_hold_against_any_model():
    search(check_coding, generated.coding_case, 20, ENDS)


@pytest.mark.parametrize("tools", [generated.TOOLS, WITH_CHILD], ids=["alone", "with a sub-agent"])
def test_any_rulebook_does_what_the_reference_does(tools):
    search(
        lambda case: check_book(case[0], tools, case[1]),
        partial(generated.any_case, tools),
        30,
        ENDS,
    )


READ, EDIT = Step("read_file", {"path": "a"}, seconds=1), Step("edit_file", {"path": "a"})
PLAN, TESTS = Step("submit_plan", {}), Step("run_tests", {})
STAGE, SHIP = (Step("deploy", {"target": each}) for each in ("staging", "production"))
TESTED = [READ, PLAN, EDIT, TESTS]
BUGS = []


def bug(owner, name, complaint, *chapters):
    """Registers a function to stand in for `owner.name`. It gets the real one first."""
    chapters = [each if isinstance(each, Chapter) else Chapter([each]) for each in chapters]

    def register(wrong):
        BUGS.append(pytest.param(owner, name, wrong, complaint, chapters, id=wrong.__name__))

    return register


@bug(engine, "has_failed", "untested", [PLAN, replace(TESTS, says="3 failed"), STAGE])
def failing_tests_pass(real, facts):
    return False


@bug(engine, "_per", "unread", [READ, PLAN, Step("edit_file", {"path": "b"})])
def any_file_will_do(real, rule, facts):
    return ""


@bug(Ledger, "_count", "unstaged", [*TESTED, STAGE, EDIT, TESTS, SHIP])
def nothing_is_reset(real, ledger, count):
    real(ledger, Count(count.rule, count.per, add=count.add))


@bug(engine, "verdict", "unapproved", [*TESTED, STAGE, SHIP])
def nobody_is_asked(real, breaches):
    return real(breaches).replace("ask", "allow")


@bug(
    Ledgers,
    "lost",
    "untested",
    Chapter([[*TESTED, replace(EDIT, seconds=9)]], cancel=(1, 5)),
    [STAGE],
)
def an_edit_that_is_cut_short_never_ran(real, ledgers, slots, at_end=False):
    return []


@bug(reply, "earlier_related", "held back", [PLAN, READ, EDIT])
def a_batch_is_judged_at_once(real, books, batch):
    return [()] * len(batch)


@bug(Ledger, "restore", "held back", [READ, PLAN], [EDIT])
def a_later_run_forgets_what_was_read(real, ledger, saved):
    return ledger


@bug(Rulebook, "offers", "on offer in plan", [TESTS])
def every_tool_is_on_offer(real, book, place, tool):
    return True


@bug(Settings, "phase", "an answer in plan was taken", [READ])
def any_phase_may_finish(real, settings, place):
    return evolve(real(settings, place), may_finish=True)


@bug(engine, "_move", "ran after the finish", [*TESTED, STAGE, SHIP, EDIT])
def the_finish_is_missed(real, *args):
    return None if (move := real(*args)) == FINISHED else move


@pytest.mark.parametrize(("owner", "name", "wrong", "complaint", "chapters"), BUGS)
def test_a_seeded_bug_is_caught(monkeypatch, owner, name, wrong, complaint, chapters):
    check_coding(chapters)
    real = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **more: wrong(real, *args, **more))
    with pytest.raises(Mismatch, match=complaint):
        check_coding(chapters)
